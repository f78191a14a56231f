"""Finds runs and manifests under a folder, and reads what a run says of itself."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core import limits
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import RUN_FILE
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.scoring.reading.predictions import PREDICTIONS_FILE
from benchmark_builder.tables import STANDARD_INPUT

SHUFFLED = "-test-shuffled.jsonl"  # how `cvb predict --shuffle-images` ends the name of a run's control
_STAGE_FOLDER = re.compile(r"stage-[0-9]+")

# These settings only spare memory, so runs that differ in them are of one system. `reference_models` lets the same
# settings change.
_MEMORY_SETTINGS = (
    "training.accumulation",
    "training.eval_batch_size",
    "model.gradient_checkpointing",
    "replay.batch_size",
    "features.batch_size",
    "meta.at_once",
    "adaptation.at_once",
)


class Cost(msgspec.Struct):
    training_seconds: float | None = None
    stored_bytes: int | None = None
    trained_parameters: int | None = None


class RunInfo(msgspec.Struct):
    """This holds what comparisons and reports need of `run.json`."""

    label: str | None = None
    manifest: str | None = None
    fingerprint: str | None = None
    method: str = ""
    model: str = "univqa"
    preset: str = ""
    seed: int | None = None
    order: list[str] = []
    split: str = "test"
    limit: int = 0  # of `cvb eval`, whose digests then cover only the images of those questions
    skipped_images: str = ""  # their number and a digest
    images: dict[str, str] = {}  # by split, a digest of the image files of the run's tasks
    revisions: dict[str, str] = {}  # of each pretrained model
    failure: str = ""  # why the run has no predictions, and will have none if it is resumed
    settings: dict[str, Any] = {}
    overrides: list[str] | None = None  # the settings that are not the preset's; None if the run did not record them
    code: dict[str, dict[str, Any]] = {}
    environment: dict[str, Any] = {}
    cost: Cost = msgspec.field(default_factory=Cost)

    def __post_init__(self) -> None:
        """Take the settings that only spare memory out of the label, where a sweep or an earlier cvb has put them."""
        if self.label is not None:
            names = "|".join(map(re.escape, self.memory_settings()))
            self.label = re.sub(rf" (?:{names})=\S*", "", self.label)

    def memory_settings(self) -> tuple[str, ...]:
        """Return the dotted names of the settings that only spare memory."""
        if self.method == "vlm":
            return (*_MEMORY_SETTINGS, "model.batch_size")
        return _MEMORY_SETTINGS

    def system(self) -> str | None:
        """Return a text that is the same for the seeds, orders and folds of one system, or None without a label."""
        deciding = dict(self.settings)
        for dotted_name in self.memory_settings():
            section, key = dotted_name.split(".")
            if isinstance(deciding.get(section), dict):
                deciding[section] = {name: value for name, value in deciding[section].items() if name != key}
        settings = msgspec.json.encode(deciding, order="sorted").decode()
        settings = re.sub(r'"novel_group":"[^"]*"', "", settings)
        hashes = [source.get("sha256") for source in self.code.values()]
        if self.label is None:
            return None
        return repr([self.method, self.model, settings, hashes])


def read_info(predictions: Path) -> RunInfo:
    """Return the record of the run whose predictions or control this file is. Any other file has an empty record."""
    is_own = predictions.name == PREDICTIONS_FILE or predictions.name.endswith(SHUFFLED)
    return read_run(predictions.parent) if is_own else RunInfo()


def read_origin(predictions: Path) -> RunInfo:
    """Return the record of the run that made this file on its own manifest, in training or by `cvb predict`.

    Any other file has an empty record. The record's `split` is the run's for the run's own predictions, and "test" for
    those of `cvb predict`.
    """
    folder = predictions.parent
    if predictions.name == PREDICTIONS_FILE:
        if _STAGE_FOLDER.fullmatch(folder.absolute().name) and not (folder / RUN_FILE).exists():
            return read_run(folder.absolute().parent)
        return read_run(folder)
    if not predictions.name.startswith("predictions-"):
        return RunInfo()
    info = read_run(folder)
    # After another manifest's name, `cvb predict` writes its fingerprint.
    manifest = re.escape(Path(info.manifest or "").name)
    if re.fullmatch(rf"predictions-{manifest}-(?:train|val|test)(?!-[0-9a-f]{{8}}-)(?:-.*)?\.jsonl", predictions.name):
        return msgspec.structs.replace(info, split="test")
    return RunInfo()


def read_run(folder: Path) -> RunInfo:
    """Return the record of the run in this folder. A folder without a run has an empty record."""
    file = folder / RUN_FILE
    if not file.exists():
        return RunInfo()
    try:
        return msgspec.json.decode(limits.read_within(file, limits.DESCRIPTION), type=RunInfo)
    except (ValueError, RecursionError) as error:
        raise CvbError(f"{file} is damaged: {error}.") from None


def search(path: Path, unfinished: list[Path]) -> Iterator[Path]:
    """Yield the manifests and predictions files at or under `path`. Add runs without predictions to `unfinished`."""
    if path.is_file() or path.is_fifo() or path == STANDARD_INPUT or (path / METADATA_FILE).exists():
        yield path
    elif (path / PREDICTIONS_FILE).exists():
        yield path / PREDICTIONS_FILE
    elif (path / RUN_FILE).exists():
        unfinished.append(path)
    elif path.is_dir():
        for folder in sorted(path.glob("[!.]*/")):
            yield from search(folder, unfinished)
