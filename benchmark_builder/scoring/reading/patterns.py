"""`--pattern`: predictions in one file per task and stage, which their paths name."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmark_builder.core.errors import CvbError

_FIELD = re.compile(r"\{(.*?)\}")


def matching_files(given: Sequence[Path], pattern: str) -> dict[Path, dict[str, Any]]:
    """Each file that fits the pattern, with its `task` and `stage` as its path spells them.

    `given` are such files, or folders to find them in. Without any, the pattern starts at the working folder.
    """
    path = Path(pattern).expanduser().as_posix()
    fields = [name.strip().lower() for name in _FIELD.findall(path)]
    if not fields or not set(fields) <= {"task", "stage"}:
        raise CvbError(
            f"--pattern takes {{task}}, {{stage}} or both, as in results/{{task}}/{{stage}}.jsonl: {pattern}"
        )
    literals = _FIELD.split(path)[::2]
    wildcard = "*".join(glob.escape(part).replace("[*]", "*") for part in literals)
    regex = "(?:^|/)" + "([^/]+)".join(re.escape(part).replace(r"\*", "[^/]*") for part in literals) + "$"

    files = {}
    for file in (file for one in given or [Path()] for file in _files(one, wildcard, pattern)):
        if not (match := re.search(regex, file.as_posix()) or re.search(regex, file.absolute().as_posix())):
            raise CvbError(f"{file} does not fit the pattern {pattern}.")
        values = dict(zip(fields, match.groups(), strict=True))
        if list(match.groups()) == [values[name] for name in fields]:  # a field that stands twice has one value
            files[file] = values
    if not files:
        raise CvbError(f"No file fits the pattern {pattern}.")
    return files


def _files(given: Path, wildcard: str, pattern: str) -> list[Path]:
    """A file itself; or the files in a folder that fit, whether the pattern starts there or at the working folder."""
    if given.is_file():
        return [given]
    for root in (given, Path()):
        found = (root / name for name in glob.glob(wildcard, root_dir=root))  # noqa: PTH207
        if files := [one for one in found if one.is_file() and _is_within(one, given)]:
            return sorted(files)
    raise CvbError(
        f"No file under {given} fits the pattern {pattern}." if given.exists() else f"{given} does not exist."
    )


def _is_within(file: Path, folder: Path) -> bool:
    return folder == Path() or file.absolute().is_relative_to(folder.absolute())
