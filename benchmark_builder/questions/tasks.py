"""Task lists as users write them: letters (`oarls`), names, or for names with commas a JSON list."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from benchmark_builder.core.errors import CvbError, unknown


def parse_tasks(task_list: str | Sequence[str], letters: Mapping[str, str]) -> list[str]:
    """Return the names of the tasks in a user's `task_list`, in the user's order.

    `letters` maps each known name to its letter, or to "" if the task has no letter.
    """
    spellings = {letter: name for name, letter in letters.items() if letter}
    spellings |= {name.casefold(): name for name in letters}
    spellings |= {name: name for name in letters}

    def find_task(word: str) -> str | None:
        word = word.strip()
        if word in spellings:
            return spellings[word]
        return spellings.get(word.casefold())

    if isinstance(task_list, str) and find_task(task_list) is None:
        words = _words(task_list, letters)
    else:
        words = _listed(task_list)
    tasks = []
    for word in words:
        task = find_task(word)
        if task is None:
            raise _unknown_task(word, letters)
        if task in tasks:
            raise CvbError(f"The task list {task_list!r} names {task} twice.")
        tasks.append(task)
    if not tasks:
        raise CvbError("The task list is empty.")
    return tasks


def format_tasks(tasks: Sequence[str], letters: Mapping[str, str]) -> str:
    """Return the shortest text that `parse_tasks` reads back as `tasks`."""
    spellings = [",".join(tasks)]
    if all(letters[task] for task in tasks):
        spellings.insert(0, "".join(letters[task] for task in tasks))
    for text in spellings:
        with suppress(CvbError):
            if parse_tasks(text, letters) == list(tasks):
                return text
    return json.dumps(list(tasks), ensure_ascii=False)


def _unknown_task(word: str, letters: Mapping[str, str]) -> CvbError:
    message = str(unknown("task", word, letters))
    legend = ", ".join(f"{letter}={name}" for name, letter in letters.items() if letter)
    if legend:
        message += f" Letters: {legend}."
    return CvbError(message)


def _listed(task_list: str | Sequence[str]) -> list[str]:
    return [task_list] if isinstance(task_list, str) else list(task_list)


def _words(text: str, letters: Mapping[str, str]) -> list[str]:
    """Split the text of a task list into letters or names."""
    text = text.strip()
    if set(text.casefold()) <= set(letters.values()):
        return list(text)
    with suppress(ValueError, RecursionError):
        listed = json.loads(text)
        if isinstance(listed, list) and all(isinstance(word, str) for word in listed):
            return listed
    separator = r"[,;]" if re.search(r"[,;]", text) else r"\s+"
    # A list that went through a CSV file keeps its brackets and quotes.
    words = re.split(separator, text.strip("[]()"))
    return [word.strip(" '\"") for word in words if word.strip()]
