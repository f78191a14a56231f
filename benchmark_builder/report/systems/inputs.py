"""Finds the manifests and the predictions files among a report's paths."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.core.folders import MANIFESTS, RUN_FILE
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.report.systems.later_predictions import later_info
from benchmark_builder.report.systems.left_out import LeftOut, Reason
from benchmark_builder.scoring.reading.predictions import PREDICTIONS_FILE
from benchmark_builder.scoring.reading.run_folders import read_origin, read_run, search


def find_inputs(paths: Iterable[Path], has_pattern: bool) -> tuple[list[Path], list[Path], list[LeftOut]]:
    """The manifest folders, the predictions files and the runs without a result, at or under `paths`.

    A run brings along what `cvb predict` has added for its questions. With a pattern, a folder is one system's files.
    """
    manifests: list[Path] = []
    predictions: list[Path] = []
    unfinished: list[Path] = []
    others: list[Path] = []
    for given in paths:
        path = given if given.exists() or not (MANIFESTS / given).exists() else MANIFESTS / given
        known = len(unfinished)
        found = [path] if has_pattern else _by_label(list(search(path, unfinished)))
        if not found and len(unfinished) == known:
            problem = f"holds no manifest and no {PREDICTIONS_FILE}" if path.exists() else "does not exist"
            raise CvbError(f"{path} {problem}.")
        for one in found:
            if (one / METADATA_FILE).exists():
                manifests.append(one)
                continue
            predictions.append(one)
            if path.is_dir() and not has_pattern and one.with_name(RUN_FILE).exists():
                for file in sorted(one.parent.glob("predictions-*.jsonl")):
                    (predictions if later_info(file) else others).append(file)
    failed = [file for file in predictions if read_origin(file).failure]
    left_out = [LeftOut(file, read_origin(file), Reason.FAILED) for file in failed]
    for folder in dict.fromkeys(unfinished):
        info = read_run(folder)
        left_out.append(LeftOut(folder, info, Reason.FAILED if info.failure else Reason.UNFINISHED))
    distinct = {one.resolve(): one for one in predictions if one not in failed}
    if unnamed := [file for file in others if file.resolve() not in distinct]:
        log.info(
            f"Left out {a_few(unnamed, 3)}: another split, stage or manifest than the run's, or a repeat of it. "
            "Name a file to report it."
        )
    return list(dict.fromkeys(manifests)), list(distinct.values()), left_out


def _by_label(found: Sequence[Path]) -> list[Path]:
    """The paths, with the runs of each folder in the order of their labels. Numbers count by their size."""
    folders = list(dict.fromkeys(path.parent.parent for path in found))

    def key(path: Path) -> tuple[int, list[str | float]]:
        parts = re.split(
            r"([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)", (read_origin(path).label or path.parent.name).casefold()
        )
        return folders.index(path.parent.parent), [float(part) if at % 2 else part for at, part in enumerate(parts)]

    return sorted(found, key=key)
