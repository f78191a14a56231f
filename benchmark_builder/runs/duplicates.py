"""What a run did about the training rows whose image is, or is a near-duplicate of, one of its test images."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import msgspec

from benchmark_builder.core import limits
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError, counted
from benchmark_builder.runs.files import LEFT_OUT_FILE

_KEPT_MARK = "(duplicates kept)"  # in the label of a run that was told to keep those rows

RowKey = tuple[str, str, str]  # a row's split, task and question_id


class DuplicateCheck(msgspec.Struct, frozen=True, kw_only=True):
    """This is the outcome of a run's check for duplicates. The default is that of a manifest that needs no check."""

    train_rows: int = 0  # on duplicates of test images, whether the run left them out or kept them
    val_rows: int = 0  # likewise
    digest: str = ""  # of the rows that were left out; "" if none was
    unchecked_images: int = 0  # the images that could not be compared, since they had no readable file
    queries_like_support: int = 0  # the test queries whose image has a duplicate in their episode's support
    covers_val: bool = False  # whether `train_rows` also counts the duplicates of validation images

    @property
    def images_in_words(self) -> str:
        """Return the name of the images whose duplicates the check has looked for."""
        return "test or validation images" if self.covers_val else "test images"

    @property
    def rows_in_words(self) -> str:
        """Return a text such as "3 training rows and 1 validation row", or "" if the check found no row."""
        counts = {"training row": self.train_rows, "validation row": self.val_rows}
        return " and ".join(counted(count, noun) for noun, count in counts.items() if count)

    @property
    def rows_note(self) -> str:
        """Return the sentence on the rows that were left out or kept, or "" if the check found no row."""
        if not self.rows_in_words:
            return ""
        rows = f"{self.rows_in_words} on {self.images_in_words} or their near-duplicates"
        if self.digest:
            return f"Training left out {rows}."
        return f"Training kept {rows}, so the score may be too high."

    @property
    def other_notes(self) -> list[str]:
        """Return the sentences on the images that were not compared, and on the duplicates within episodes."""
        notes = []
        if self.unchecked_images:
            images = counted(self.unchecked_images, "image")
            notes.append(f"Training could not check {images} for near-duplicates, for lack of a readable file.")
        if self.queries_like_support:
            queries = counted(self.queries_like_support, "query row")
            notes.append(
                f"The episodes have {queries} whose image, or a near-duplicate of it, is in the same episode's "
                "support. The episodes are the benchmark, so they are unchanged."
            )
        return notes

    @property
    def notes(self) -> list[str]:
        """Return all the sentences that a reader of the run's score needs."""
        return [note for note in (self.rows_note, *self.other_notes) if note]


def with_kept_mark(label: str) -> str:
    """Return the label of a run that was told to keep the duplicates."""
    return label if _KEPT_MARK in label else f"{label} {_KEPT_MARK}"


def digest_of(rows: Collection[RowKey]) -> str:
    """Return a short hash of the rows, which does not depend on their order; or "" for no rows."""
    if not rows:
        return ""
    return hashlib.sha256(msgspec.json.encode(sorted(rows))).hexdigest()[:16]


def write_left_out(folder: Path, rows: Collection[RowKey]) -> None:
    """List the rows that the run in `folder` leaves out. A run that leaves out no row has no such file."""
    if rows:
        lines = [{"split": split, "task": task, "question_id": row_id} for split, task, row_id in sorted(rows)]
        with new_file(folder / LEFT_OUT_FILE) as draft:
            draft.write_bytes(msgspec.json.Encoder().encode_lines(lines))


class _Line(msgspec.Struct):
    split: str
    task: str
    question_id: str


def read_left_out(folder: Path, digest: str) -> frozenset[RowKey] | None:
    """Return the rows that the run in `folder` left out, or None if its list is lost or does not have the `digest`."""
    if not digest:
        return frozenset()
    try:
        lines = msgspec.json.Decoder(_Line).decode_lines(limits.read_within(folder / LEFT_OUT_FILE, limits.DESCRIPTION))
    except (CvbError, OSError, ValueError):
        return None
    rows = frozenset((line.split, line.task, line.question_id) for line in lines)
    return rows if digest_of(rows) == digest else None
