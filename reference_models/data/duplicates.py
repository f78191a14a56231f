"""Finds the rows that would show a model its test images, in a manifest whose build could not remove them."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import pandas as pd

from benchmark_builder import CvbError, Manifest, __version__
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import a_few, counted
from benchmark_builder.runs.duplicates import DuplicateCheck, RowKey, digest_of
from reference_models.storage.image_checksums import MISSING, image_checksums
from reference_models.storage.json_files import read_json, write_json

# In the manifest's folder, because all workers of a sweep share that folder, and may not share a cache.
_SEARCH_FILE = "features/.duplicates.json"
_COLUMNS = ["task", "question_id", "image_id", "image_path"]


@dataclass(frozen=True)
class DuplicateRows:
    """This holds the outcome of a check, and the rows that training must leave out."""

    check: DuplicateCheck = field(default_factory=DuplicateCheck)
    left_out: frozenset[RowKey] = frozenset()


class _Search(msgspec.Struct, frozen=True):
    """This is a finished search for near-duplicates. An image is known by its checksum."""

    key: str = ""  # tells which images were searched
    first_of_group: dict[str, str] = {}  # only for the images that have a near-duplicate
    unreadable: list[str] = []
    paths: int = 0  # how many of the manifest's images had a file


def needs_check(manifest: Manifest) -> bool:
    """Return whether training must look for near-duplicates, and warn if images have been replaced since the build.

    Training need not look if the build was told to keep them, or has removed them from the images as they are now.
    """
    replaced = _replaced_images(manifest)
    if replaced:
        log.warning(
            f"{manifest.name} was built with other files for {counted(len(replaced), 'image')}: {a_few(replaced)}. "
            "Scores on these files do not compare with the benchmark's. Restore the files, or build the manifest again."
        )
    if manifest.overlap.duplicates == "removed":
        return bool(replaced)
    return manifest.overlap.duplicates == "unchecked"


def _replaced_images(manifest: Manifest) -> list[str]:
    """Return the paths whose file does not have the `image_sha256` of its rows. An absent file does not count."""
    recorded: dict[str, str] = {}
    for split in ("train", "val", "test"):
        if "image_sha256" in manifest.columns(split):
            rows = manifest.table(split, columns=["image_path", "image_sha256"]).dropna()
            recorded.update(zip(rows["image_path"], rows["image_sha256"], strict=True))
    checksums = image_checksums(manifest, recorded)
    return [path for path, start in checksums.items() if not recorded[path].startswith(start)]


def find_duplicate_rows(
    manifest: Manifest,
    splits: Sequence[str],
    *,
    keep: bool = False,
    covers_val: bool = False,
    trained_tasks: Sequence[str] | None = None,
    tested_tasks: Sequence[str] | None = None,
    stored_checksums: Mapping[str, str] | None = None,
) -> DuplicateRows:
    """Return the rows of `splits` whose image is a test image, or a near-duplicate of one.

    With `covers_val`, the training rows on validation images or their near-duplicates are among them. With `keep`, the
    rows are only counted. None stands for all tasks. `stored_checksums` are those of a feature store, by path, and
    stand in for the files that are gone. An image without a readable file is compared by its checksum, path and id
    alone.
    """
    if not needs_check(manifest):
        return DuplicateRows()
    candidates = pd.concat([_rows(manifest, split, trained_tasks) for split in splits], ignore_index=True)
    tested = _rows(manifest, "test", tested_tasks)
    if covers_val:
        tested = pd.concat([tested, _rows(manifest, "val", tested_tasks)], ignore_index=True)
    if tested.empty or (candidates.empty and not manifest.has_table("episodes")):
        return DuplicateRows()
    images = _images(manifest, stored_checksums or {})
    candidates = candidates.join(images, on="image_path")
    tested = tested.join(images, on="image_path")

    test_rows = tested[tested["split"] == "test"]
    is_duplicate = _is_duplicate(manifest, candidates, test_rows)
    if covers_val:
        is_like_val = _is_duplicate(manifest, candidates, tested[tested["split"] == "val"])
        is_duplicate |= is_like_val & (candidates["split"] == "train")
    duplicates = candidates[is_duplicate]
    keys = frozenset(zip(duplicates["split"], duplicates["task"], duplicates["question_id"], strict=True))
    left_out: frozenset[RowKey] = frozenset() if keep else keys
    used = pd.concat([candidates, tested])
    check = DuplicateCheck(
        train_rows=int((duplicates["split"] == "train").sum()),
        val_rows=int((duplicates["split"] == "val").sum()),
        digest=digest_of(left_out),
        unchecked_images=used.loc[~used["is_compared"], "image_path"].nunique(),
        queries_like_support=_count_queries_like_support(manifest, test_rows),
        covers_val=covers_val,
    )
    return DuplicateRows(check, left_out)


def refuse_emptied_tasks(
    manifest: Manifest,
    left_out: frozenset[RowKey],
    tasks: Sequence[str] | None,
    way_to_keep: str,
    covers_val: bool = False,
) -> None:
    """Raise a `CvbError` if one of the tasks (by default, of all) has no training row besides those `left_out`."""
    left_out_counts = pd.Series([task for split, task, _ in left_out if split == "train"], dtype="str").value_counts()
    emptied = [
        task.name
        for task in manifest.info.tasks
        if (tasks is None or task.name in tasks) and left_out_counts.get(task.name, -1) == task.rows.get("train")
    ]
    if emptied:
        fewer_tasks = "leave that task out of the order, " if manifest.kind == "answering" else ""
        splits = "test or validation" if covers_val else "test"
        raise CvbError(
            f"Every training row of {a_few(emptied)} in {manifest.name} is on a {splits} image or a near-duplicate of "
            "one, so nothing is left to train on. Split the rows anew with a recipe that has splits.shares (`cvb new` "
            f"writes one), {fewer_tasks}or pass {way_to_keep} to train on the {splits} images knowingly."
        )


def warning_of(check: DuplicateCheck, way_to_keep: str) -> str:
    """Return the one warning that training gives about the check, or "" if there is nothing to say."""
    sentences = check.other_notes
    rows = f"{check.rows_in_words} on {check.images_in_words} or their near-duplicates"
    if check.digest:
        sentences.insert(0, f"Leaving out {rows}. To keep them, as the authors' protocols do, pass {way_to_keep}.")
    elif check.rows_in_words:
        sentences.insert(0, f"Keeping {rows}, which is the effect of passing {way_to_keep}.")
    return " ".join(sentences)


def _shares_images_on_purpose(manifest: Manifest) -> bool:
    """Return whether the manifest's recipe has `shared_images = true`."""
    return manifest.info.is_from_own_recipe and bool(manifest.info.recipe.get("splits", {}).get("shared_images"))


def _rows(manifest: Manifest, split: str, tasks: Sequence[str] | None) -> pd.DataFrame:
    """Return the ids, paths and `split` of those rows of a split that have an image."""
    rows = manifest.table(split, tasks=tasks, columns=_COLUMNS)
    return rows[rows["image_path"].fillna("") != ""].assign(split=split)


def _is_duplicate(manifest: Manifest, rows: pd.DataFrame, tested: pd.DataFrame) -> pd.Series:
    """Return whether each row's image is a duplicate of a tested row's, unless the recipe shares it on purpose."""
    is_duplicate = _is_among(rows, tested, "group")
    if _shares_images_on_purpose(manifest):
        is_duplicate &= ~_is_among(rows, tested, "content")
    return is_duplicate


def _is_among(rows: pd.DataFrame, tested: pd.DataFrame, column: str) -> pd.Series:
    """Return whether each row has a tested row's value in `column`; or its `image_id`, if either was not compared.

    Where both files were compared, the id does not count, since a user's tasks may each number their own images.
    """
    tested_ids = tested.loc[tested["image_id"].fillna("") != "", "image_id"]
    uncompared_ids = tested_ids[~tested["is_compared"]]
    has_same_id = rows["image_id"].isin(uncompared_ids) | (rows["image_id"].isin(tested_ids) & ~rows["is_compared"])
    return rows[column].isin(tested[column]) | has_same_id


def _count_queries_like_support(manifest: Manifest, tested: pd.DataFrame) -> int:
    """Return the number of test queries whose image is in the same `group` as an image of their episode's support."""
    if not manifest.has_table("episodes"):
        return 0
    key = ["task", "question_id"]
    members = manifest.table("episodes", columns=["episode", "role", *key]).merge(tested[[*key, "group"]], on=key)
    support = members.loc[members["role"] == "support", ["episode", "group"]].drop_duplicates()
    return len(members[members["role"] == "query"].merge(support, on=["episode", "group"]))


def _images(manifest: Manifest, stored_checksums: Mapping[str, str]) -> pd.DataFrame:
    """Return a table of all the manifest's images, by path.

    Identical images have the same `content`, and near-duplicates have the same `group`. `is_compared` says whether the
    search has seen the image's pixels.
    """
    paths = manifest.images.paths()
    present = image_checksums(manifest, paths)
    checksums = {path: checksum for path, checksum in stored_checksums.items() if checksum != MISSING} | present
    search = _stored_search(manifest)
    searched = set(checksums.values())
    if search.key != _key(searched):
        searched = set(present.values())
    if search.key != _key(searched):
        search = _search(manifest, present)
    unreadable = set(search.unreadable)

    rows = []
    for path in paths:
        content = checksums.get(path)
        if content is None or content in unreadable:  # two empty files do not show the same thing
            content = f"path {path.removeprefix('./')}"
        rows.append((content, search.first_of_group.get(content, content), content in searched))
    return pd.DataFrame(rows, index=paths, columns=["content", "group", "is_compared"])


def _key(checksums: set[str]) -> str:
    return hashlib.sha256(msgspec.json.encode([__version__, sorted(checksums)])).hexdigest()


def _stored_search(manifest: Manifest) -> _Search:
    """Return the manifest's last search, or an empty search if its file is absent or damaged."""
    try:
        return read_json(manifest.path / _SEARCH_FILE, _Search)
    except (CvbError, OSError):
        return _Search()


def _search(manifest: Manifest, checksums: Mapping[str, str]) -> _Search:
    """Search the images that have these checksums, by path.

    The result is kept in the manifest's folder, unless that has a search of more images, whose files are now gone.
    """
    files = {checksum: manifest.images.file(path) for path, checksum in checksums.items()}
    if not files:
        return _Search()
    from benchmark_builder.images.duplicates import duplicate_groups, find_duplicates  # needs SciPy, which loads slowly

    log.info(f"Comparing {counted(len(files), 'image')} to find near-duplicates. Later runs reuse the result.")
    duplicates = find_duplicates(files)
    first_of_group = {checksum: group[0] for group in duplicate_groups(duplicates.pairs) for checksum in group}
    search = _Search(_key(set(files)), first_of_group, duplicates.unreadable, len(checksums))
    if search.paths >= _stored_search(manifest).paths:
        with suppress(CvbError, OSError):  # the folder may be read-only, and the machine's cache has the search too
            write_json(manifest.path / _SEARCH_FILE, search)
    return search
