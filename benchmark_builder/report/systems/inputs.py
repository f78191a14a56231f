"""Finds the manifests and the predictions files among a report's paths."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.core.folders import MANIFESTS, RUN_FILE
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.report.systems.later_predictions import later_record
from benchmark_builder.report.systems.left_out import LeftOut, Reason
from benchmark_builder.runs.files import PREDICTIONS_FILE
from benchmark_builder.runs.naming import with_seeds
from benchmark_builder.runs.reading import in_table_order, read_origin, read_record, search
from benchmark_builder.runs.splits import how_to_predict, on_split, own_split, without_validation


def find_inputs(
    paths: Iterable[Path], has_pattern: bool, split: str | None = None
) -> tuple[list[Path], list[Path], list[LeftOut]]:
    """Return the manifest folders, the predictions files and the runs without a result, at or under `paths`.

    The files are those on the `split`. Without a split, validation runs count only if nothing is on test. A run that a
    sweep has replaced counts only if a path names that run. A run brings along what `cvb predict` has added for its
    questions. With a pattern, a folder is one system's files.
    """
    manifests: list[Path] = []
    files: dict[Path, Path] = {}  # by their resolved paths
    unfinished: list[Path] = []
    searched_folders: set[Path] = set()
    named_files: set[Path] = set()
    for path in paths:
        if not path.exists() and (MANIFESTS / path).exists():
            path = MANIFESTS / path
        unfinished_before = len(unfinished)
        input_paths = [path] if has_pattern else in_table_order(list(search(path, unfinished)))
        if not input_paths and len(unfinished) == unfinished_before:
            problem = f"holds no manifest and no {PREDICTIONS_FILE}" if path.exists() else "does not exist"
            raise CvbError(f"{path} {problem}.")
        for input_path in input_paths:
            if (input_path / METADATA_FILE).exists():
                manifests.append(input_path)
                continue
            files.setdefault(input_path.resolve(), input_path)
            if path in (input_path, input_path.parent):
                named_files.add(input_path.resolve())
            if path.is_dir() and not has_pattern and input_path.with_name(RUN_FILE).exists():
                searched_folders.add(input_path.parent.resolve())

    failed = [file for file in files.values() if read_origin(file).failure]
    left_out = _without_result(failed, unfinished)
    predictions = [file for file in files.values() if file not in failed]
    replaced = [file for file in predictions if file.resolve() not in named_files and read_origin(file).is_replaced]
    left_out += [LeftOut(file, read_origin(file), Reason.REPLACED) for file in replaced]
    predictions = [file for file in predictions if file not in replaced]
    if split is None:
        predictions = without_validation(predictions)
        if any(own_split(file) == "test" for file in predictions):
            left_out = [run for run in left_out if run.record.split != "val"]
    else:
        predictions, lacking = on_split(predictions, split)
        if lacking and not predictions:
            raise CvbError(how_to_predict(lacking, split))
        left_out = [run for run in left_out if run.record.split == split or not predictions]
        left_out += [LeftOut(file, read_origin(file), Reason.UNPREDICTED) for file in lacking]
    return list(dict.fromkeys(manifests)), _with_later_files(predictions, searched_folders, split), left_out


def _with_later_files(files: Sequence[Path], searched_folders: Collection[Path], split: str | None) -> list[Path]:
    """Return the files. A file in one of the `searched_folders` is followed by its run's later files on the split."""
    predictions: list[Path] = []
    other_files: list[Path] = []
    for file in files:
        predictions.append(file)
        if file.parent.resolve() in searched_folders:
            for later_file in sorted(file.parent.glob("predictions-*.jsonl")):
                record = later_record(later_file, split)
                if record and split in (None, record.split):
                    predictions.append(later_file)
                elif not record:
                    other_files.append(later_file)
    distinct = {file.resolve(): file for file in predictions}
    unnamed = [file for file in dict.fromkeys(other_files) if file.resolve() not in distinct]
    if unnamed:
        file_names = list(dict.fromkeys(file.name for file in unnamed))
        run_names = with_seeds((file.parent, read_record(file.parent)) for file in unnamed)
        log.info(
            f"Left out {a_few(file_names, 3)} of {a_few(run_names, 3)}: another split, stage or manifest than the "
            "run's, or a repeat of it. Name a file to report it."
        )
    return list(distinct.values())


def _without_result(failed_files: Sequence[Path], unfinished_folders: Sequence[Path]) -> list[LeftOut]:
    """Return the runs of these files and folders, each with the reason why it is left out."""
    left_out = [LeftOut(file, read_origin(file), Reason.FAILED) for file in failed_files]
    for folder in dict.fromkeys(unfinished_folders):
        record = read_record(folder)
        reason = Reason.FAILED if record.failure else Reason.UNFINISHED
        left_out.append(LeftOut(folder, record, reason))
    return left_out
