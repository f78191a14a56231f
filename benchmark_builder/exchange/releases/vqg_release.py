"""Reads the authors' release of VQG-23. Written from descriptions; only the episodes were tested on real files."""

import re
from pathlib import PureWindowsPath

import msgspec
import pandas as pd

from benchmark_builder.builds import recipes
from benchmark_builder.builds.vqg.recipe import Vqg23Recipe
from benchmark_builder.builds.vqg.statistics import breakdown, variety
from benchmark_builder.core.errors import CvbError
from benchmark_builder.manifest.writing import Content
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.schema import single_answer_lists
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import released_episodes
from benchmark_builder.sources.records import Record, read_whole, text_table

_SPLIT_FILES = {f"fsvqg/VQG-23/proposed_{split}_splits.json": split for split in ("train", "test")}
_IMAGE_NAME = re.compile(r"(?:COCO_(?P<split>[a-z]+\d+)_|(?P<v7w>v7w_))?(?P<number>\d+)(?:\.(?i:jpe?g))?")


class _Question(Record):
    image_id: str | int
    question: str
    answer: str | int
    dataset: str
    category: str = msgspec.field(name="Category")

    def __post_init__(self) -> None:
        self.dataset = self.dataset.lower()
        if self.dataset not in ("vqa", "vgenome", "vg", "visual_genome", "v7w", "visual7w"):
            raise ValueError(f"`dataset` is {self.dataset!r}, and not vqa or vgenome")


def files(benchmark: str) -> dict[str, str]:
    """Return the split of each file of the release, by the file's path."""
    return _SPLIT_FILES


def read(benchmark: str, sources: Sources) -> Content:
    """Return the release as a manifest's content, with its episodes if `sources` has or can download them."""
    parts = [
        _rows(read_whole(sources, path, dict[str, _Question])).assign(split=split)
        for path, split in _SPLIT_FILES.items()
    ]
    rows = pd.concat(parts, ignore_index=True)
    tables: dict[str, pd.DataFrame] = {}
    warnings: list[str] = []
    episode_counts = {"test": 0, "val": 0}
    if sources.only is None or any(sources.find(path) for path in released_episodes.files(benchmark)):
        members = released_episodes.read(sources, benchmark, all_runs=sources.only is None)
        tables["episodes"] = released_episodes.with_tasks(members, rows[rows["split"] == "test"])
        episode_counts["test"] = tables["episodes"]["episode"].nunique()
    else:
        warnings.append("No proposed_run*.json came with the splits, so there are no episodes.")
    paper = msgspec.to_builtins(recipes.resolve(benchmark, Vqg23Recipe, None, {}, False).paper)
    tasks = rows.sort_values(["split", "task"], ascending=[False, True])["task"].unique()  # those of training first
    return Content(
        "asking",
        rows.assign(answers=single_answer_lists(rows)),
        dict.fromkeys(tasks, ""),
        Funnel({"VQG-23": len(rows)}),
        tables,
        warnings,
        breakdown(rows) | {"kept": variety(rows), "episodes": episode_counts, "paper": paper},
    )


def _rows(records: dict[str, _Question]) -> pd.DataFrame:
    images = [_image(record) for record in records.values()]
    return text_table(
        question_id=list(records),
        image_id=[image_id for image_id, _ in images],
        image_path=[path for _, path in images],
        task=[record.category.lower().replace("_", " ") for record in records.values()],
        question=[record.question for record in records.values()],
        answer=[str(record.answer) for record in records.values()],
        source=["vqa" if record.dataset == "vqa" else "visual_genome" for record in records.values()],
    )


def _image(record: _Question) -> tuple[str, str]:
    """Return the `image_id` and `image_path` of a record. The record's `dataset` decides whose image a bare number is.

    A name need not tell which folder has the file; a search by name finds the file in any folder. A bare number of
    COCO's is more likely one of VQA's training images, so it gets their folder.
    """
    name = PureWindowsPath(str(record.image_id).strip()).name
    match = _IMAGE_NAME.fullmatch(name)
    if not match:
        raise CvbError(
            f"The image {record.image_id!r} has a name that cvb does not expect. Report this as a bug of cvb."
        )
    number = int(match["number"])
    if match["split"] or (record.dataset == "vqa" and not match["v7w"]):
        split = match["split"] or "train2014"
        return f"coco:{number}", f"coco/{split}/COCO_{split}_{number:012}.jpg"
    return f"vg:{number}", f"visual_genome/VG_100K/{number}.jpg"
