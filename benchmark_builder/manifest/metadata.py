"""The types of `manifest.json`, and its reader and writer."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from benchmark_builder.core import limits
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.places import PLACES_FILE
from benchmark_builder.manifest import migration
from benchmark_builder.questions.funnel import Funnel
from benchmark_builder.questions.overlap import Overlap
from benchmark_builder.questions.prompts import Wording, wording_of, wording_with_columns

FORMAT_VERSION = 2  # the highest that this cvb reads; a manifest is written with the lowest that can hold it
VQA_RULES = ("textvqa", "vqa", "vqacl", "exact")  # which count votes, and are the only rules of format 1
BOX_RULES = ("box", "coin-grounding")
METADATA_FILE = "manifest.json"
IMAGES_FOLDER = "photos"  # laid out like the sources; stored manifests have this name
FEATURES_FOLDER = "features"  # which `reference_models` fills

# These describe one machine, so they are neither checksummed nor published.
SOURCES_FILE = ".sources"
IMPORTED_FROM_FILE = ".imported_from"
ADDED_FOLDERS_FILE = ".image_sources.json"
ABSENT_FILE = ".absent_images.json"
LOCAL_FILES = (SOURCES_FILE, IMPORTED_FROM_FILE, PLACES_FILE, ADDED_FOLDERS_FILE, ABSENT_FILE)
SITE_FILE = ".image_site.json"  # is local too, but a download writes it anew and does not keep the old file

Kind = Literal["answering", "asking"]
Origin = Literal["rebuilt", "release", "sample", "user"]


class Card(msgspec.Struct, frozen=True):
    """What the author of a recipe says about the benchmark. Each field is plain text, and may be empty."""

    description: str = ""
    licence: str = ""
    citation: str = ""


class Task(msgspec.Struct, frozen=True):
    name: str
    letter: str
    rows: dict[str, int]  # per split
    unique_share: dict[str, float] = {}


class Scoring(msgspec.Struct, frozen=True):
    """How a benchmark's answers are scored, unless the user says otherwise."""

    accuracy: str = "textvqa"  # a rule's name. Only scoring checks it, so a manifest of a later cvb opens.
    is_chosen: bool = False  # whether a user or a recipe has named `accuracy`, which otherwise is only the default
    tasks: dict[str, str] = {}  # the tasks that have a rule of their own
    six_tasks: list[str] = []  # VQACL's paper averages over these

    def tasks_under(self, rules: Collection[str], tasks: Iterable[str]) -> list[str]:
        """Return those of the tasks that one of these rules scores."""
        return [task for task in tasks if self.tasks.get(task, self.accuracy) in rules]


class Prompting(msgspec.Struct, frozen=True):
    """How a benchmark's questions become prompts. It is no part of the fingerprint."""

    whole_prompts: list[str] = []  # the tasks whose questions reach a model unchanged
    detects_wording: bool = False  # whether the other questions are searched for their own instruction and options
    max_new_tokens: dict[str, int] = {}  # the tasks for which the benchmark sets a limit on an answer's length
    detects_in_columns: bool = False  # whether that search also takes account of a row's `choices` and `hint`
    caption_tasks: list[str] = []  # whose bare questions ask for a sentence
    box_tasks: list[str] = []  # whose bare questions ask for a box

    def for_rules(self, scoring: Scoring, tasks: Iterable[str]) -> "Prompting":
        """Return this prompting with a request for a sentence or a box in those of the tasks whose rule needs one."""
        open_tasks = [task for task in tasks if task not in self.whole_prompts]
        return msgspec.structs.replace(
            self,
            caption_tasks=scoring.tasks_under(["caption"], open_tasks),
            box_tasks=scoring.tasks_under(BOX_RULES, open_tasks),
        )

    def wording(self, task: str, question: str, choices: Sequence[str] = (), hint: str = "") -> Wording:
        """Return what this question of the task holds besides the question itself."""
        if task in self.whole_prompts:
            return "whole"
        wording: Wording = "bare"
        if self.detects_in_columns:
            wording = wording_with_columns(question, choices, hint)
        elif self.detects_wording:
            wording = wording_of(question)
        if wording == "bare" and task in self.caption_tasks:
            return "caption"
        if wording == "bare" and task in self.box_tasks:
            return "box"
        return wording


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """What building the manifest again needs, besides its recipe. It is no part of the fingerprint."""

    paths: dict[str, str] = {}  # by their keys, the paths of a user's recipe that lie within the recipe's folder
    columns: dict[str, str] | None = None  # of an import; None if an earlier cvb has not recorded them
    whole_prompts: bool | None = None  # of an import


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `manifest.json`."""

    format_version: int = 1
    name: str
    kind: Kind
    origin: Origin
    protocol: str = ""  # the benchmark whose way of training and scoring applies; no part of the fingerprint
    fingerprint: str
    cvb_version: str
    tasks: list[Task]
    recipe: dict[str, Any]
    options: Options = msgspec.field(default_factory=Options)
    sources: dict[str, str]  # SHA-256 of each source file that was read
    funnel: Funnel
    statistics: dict[str, Any] = {}
    scoring: Scoring = msgspec.field(default_factory=Scoring)
    prompting: Prompting = msgspec.field(default_factory=Prompting)
    warnings: list[str]
    card: Card = msgspec.field(default_factory=Card)
    overlap: Overlap = msgspec.field(default_factory=Overlap)
    files: dict[str, str]  # SHA-256 of the manifest's other files

    @property
    def is_from_own_recipe(self) -> bool:
        """Whether cvb built the manifest from a user's recipe. Other manifests of the origin "user" are imports."""
        return self.origin == "user" and "sources" in self.recipe


class _Header(msgspec.Struct):
    """The fields that say how the rest of `manifest.json` is read."""

    format_version: int
    protocol: str | None = None


def is_plain_name(name: str) -> bool:
    """Return whether `name` is safe as a file name on any system, and as a segment of a URL."""
    return re.fullmatch(r"\w[\w.+-]*", name) is not None


def read_metadata(folder: Path) -> Metadata:
    """Read the `manifest.json` in `folder`. A damaged file, or one of a newer format, raises `CvbError`.

    A file of an earlier cvb is migrated in memory. It is never rewritten, because a published copy has its checksum.
    """
    return read_metadata_file(folder / METADATA_FILE)


def read_metadata_file(path: Path) -> Metadata:
    """Read a `manifest.json` that may have another name, as `read_metadata` does."""
    data = limits.read_within(path, limits.DESCRIPTION)
    try:
        header = msgspec.json.decode(data, type=_Header)
        version = header.format_version
        if version > FORMAT_VERSION:
            raise CvbError(f"{path} has format version {version}; this cvb reads up to {FORMAT_VERSION}. Upgrade cvb.")
        metadata = msgspec.json.decode(data, type=Metadata)
    except (ValueError, RecursionError) as error:
        raise CvbError(f"{path} is not a cvb manifest, or is damaged: {error}.") from None
    unsafe_names = [name for name in metadata.files if not is_plain_name(name)]
    if unsafe_names:
        raise CvbError(f"{path} lists {unsafe_names[0]!r}, which is not a file of its own folder.")
    if header.protocol is None:
        return _migrated(metadata)
    return metadata


def write_metadata(folder: Path, metadata: Metadata) -> None:
    (folder / METADATA_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(metadata)) + b"\n")


def _migrated(metadata: Metadata) -> Metadata:
    """Return the metadata that cvb would write today for a manifest from before protocols were declared."""
    return msgspec.structs.replace(
        metadata,
        protocol=migration.protocol(metadata.name, metadata.origin),
        recipe=migration.recipe(metadata.recipe),
        statistics=migration.statistics(metadata.statistics),
    )
