"""Task lists as users write them: letters (`oarls`), names, or for names with commas a JSON list."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from benchmark_builder.core.errors import CvbError, unknown


def parse_tasks(given: str | Sequence[str], letters: Mapping[str, str]) -> list[str]:
    """Task names in the order given. `letters` maps each known name to its letter, or to "" if it has none."""
    spellings = {letter: name for name, letter in letters.items() if letter}
    spellings |= {name.casefold(): name for name in letters} | {name: name for name in letters}

    def find(word: str) -> str | None:
        return spellings.get(word.strip(), spellings.get(word.strip().casefold()))

    words = _words(given, letters) if isinstance(given, str) and find(given) is None else _listed(given)
    tasks = []
    for word in words:
        if (task := find(word)) is None:
            hint = ", ".join(f"{letter}={name}" for name, letter in letters.items() if letter)
            raise CvbError(f"{unknown('task', word, letters)}" + (f" Letters: {hint}." if hint else ""))
        if task in tasks:
            raise CvbError(f"The task list {given!r} names {task} twice.")
        tasks.append(task)
    if not tasks:
        raise CvbError("The task list is empty.")
    return tasks


def format_tasks(tasks: Sequence[str], letters: Mapping[str, str]) -> str:
    """The shortest text that `parse_tasks` reads back as `tasks`."""
    spellings = [",".join(tasks)]
    if all(letters[task] for task in tasks):
        spellings.insert(0, "".join(letters[task] for task in tasks))
    for text in spellings:
        with suppress(CvbError):
            if parse_tasks(text, letters) == list(tasks):
                return text
    return json.dumps(list(tasks), ensure_ascii=False)


def _listed(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _words(text: str, letters: Mapping[str, str]) -> list[str]:
    text = text.strip()
    if set(text.casefold()) <= set(letters.values()):
        return list(text)
    with suppress(ValueError, RecursionError):
        listed = json.loads(text)
        if isinstance(listed, list) and all(isinstance(word, str) for word in listed):
            return listed
    # A list that went through a CSV file keeps its brackets and quotes.
    words = re.split(r"[,;]" if re.search(r"[,;]", text) else r"\s+", text.strip("[]()"))
    return [word.strip(" '\"") for word in words if word.strip()]
