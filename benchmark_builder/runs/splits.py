"""Chooses the runs' predictions on one split. A sweep's folder may hold both validation runs and test runs."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import a_few, counted
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.naming import listing, with_seeds
from benchmark_builder.runs.reading import read_fields, read_origin, read_record
from benchmark_builder.runs.record import Record

_MOST_COMMANDS = 12  # in a message


def without_validation(files: Sequence[Path]) -> list[Path]:
    """Return the files without those of validation runs, and say so. If no file is on test, return them all."""
    if not any(own_split(file) == "test" for file in files):
        return list(files)
    _announce_passed_over([file for file in files if own_split(file) == "val"])
    return [file for file in files if own_split(file) != "val"]


def on_split(files: Sequence[Path], split: str) -> tuple[list[Path], list[Path]]:
    """Return the files to score on the split, and the files of the runs that have no predictions there.

    A run that was made on another split gives the file that `cvb predict` has added. Such a run is passed over if the
    same training is among the runs on this split. So is a validation run beside test runs, if the split is test.
    """
    trainings = [_training(read_origin(file)) for file in files if _stated_split(file) == split]
    chosen: list[Path] = []
    lacking: list[Path] = []
    passed_over: list[Path] = []
    for file in files:
        stated_split = _stated_split(file)
        added = added_file(file.parent, split) if file.name == PREDICTIONS_FILE else None
        if stated_split == split or (stated_split is None and added is None):
            chosen.append(file)
        elif (stated_split, split) == ("val", "test") and trainings:
            passed_over.append(file)
        elif _training(read_origin(file)) in trainings:
            continue
        elif added:
            chosen.append(added)
        else:
            lacking.append(file)
    _announce_passed_over(passed_over)
    return chosen, lacking


def added_file(folder: Path, split: str) -> Path | None:
    """Return the file that `cvb predict --split` has added to a run, for its last stage and its own manifest."""
    for file in sorted(folder.glob(f"predictions-*-{split}.jsonl")):
        if "=" not in file.name and read_origin(file) != Record():
            return file
    return None


def own_split(file: Path) -> str:
    """Return the split that a file is scored on if the user names no split."""
    if file.name == PREDICTIONS_FILE:
        return read_origin(file).split
    if re.match("predictions-.+-val[-.]", file.name) and read_record(file.parent).split == "val":
        return "val"
    return "test"


def how_to_predict(files: Sequence[Path], split: str) -> str:
    """Return the message for runs that have no predictions on the split, with the commands that add them."""
    names = with_seeds((file, read_origin(file)) for file in files)
    commands = [shlex.join(["cvb", "predict", str(file.parent), "--split", split]) for file in files]
    if len(commands) > _MOST_COMMANDS:
        commands[_MOST_COMMANDS:] = [f"and likewise for {len(commands) - _MOST_COMMANDS:,} more"]
    return (
        f"The {split} split has no predictions of {counted(len(files), 'run')}, made on another split: "
        f"{a_few(names, 20)}. To add them, run:{listing(commands)}"
    )


def _stated_split(file: Path) -> str | None:
    """Return the split of a run's own predictions. It is None for other files, and if a user's record names none."""
    if file.name != PREDICTIONS_FILE or not file.with_name(RUN_FILE).exists():
        return None
    record = read_record(file.parent)
    return record.split if record.fingerprint or "split" in read_fields(file.parent) else None


def _training(record: Record) -> dict[str, object]:
    """Return what tells a run's training from another, whichever split the run was scored on."""
    identity = msgspec.structs.replace(record, split="").identity()
    return identity if record.method else identity | {"label": record.label}


def _announce_passed_over(files: Sequence[Path]) -> None:
    if files:
        log.info(f"Passed over {counted(len(files), 'validation run')}. For those, pass --split val.")
