"""Turns a file or folder on disk into a manifest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from benchmark_builder.errors import CvbError, unknown
from benchmark_builder.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.metadata import Kind
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.writing import write_manifest
from benchmark_builder.sharing.releases import RELEASES, convert
from benchmark_builder.sharing.user_table import read_user_table
from benchmark_builder.sources.folder import Sources
from benchmark_builder.tables import STANDARD_INPUT, bare_name


def import_manifest(
    path: PathLike,
    out: PathLike | None = None,
    *,
    kind: Kind = "answering",
    benchmark: str | None = None,
    overwrite: bool = False,
    sources: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Manifest:
    """Import an authors' release from a zip or folder, or your own table of references.

    `benchmark` chooses where the zip or folder holds several. A table needs `question_id`, and `answer` or `answers`;
    with `kind="asking"`, `question` or `questions`. Its manifest is named after `out`, by default after the file.
    `sources` is the folder with the images, and with VQACL's category map. `settings` change VQACL's recipe.
    `columns` gives a table's names for ours, as in `{"answer": "gt"}`.
    """
    if kind not in get_args(Kind):
        raise unknown("kind", kind, get_args(Kind))
    path = Path(path).expanduser()
    root = None if sources is None else Sources.at(sources).root
    if path.is_dir() or path.suffix.lower() == ".zip" or benchmark == "vqacl":
        if columns:
            raise CvbError("--column is for a table. A release is taken as it is.")
        release = Sources.within(path)
        return convert(benchmark or _recognise(release, out), release, out, overwrite, root, settings)
    if settings:
        raise CvbError("--set is for VQACL's partition. A table is taken as it is.")
    if path.suffix.lower() in (".npy", ".pkl"):
        raise CvbError(f"{path} is a pickle, which cvb never loads. CLOVE's release also comes as CLOVE-json.zip.")
    if path == STANDARD_INPUT and out is None:
        raise CvbError("Standard input has no name. Name the manifest's folder with --out.")
    out = MANIFESTS / bare_name(path) if out is None else Path(out).expanduser()
    name = out.resolve().name
    check_destination(out, name, "user", overwrite)
    content = read_user_table(path, kind, columns)
    checksums = {path.name: checksum(path)} if path.is_file() else {}
    if root is None and any((path.parent / one).is_file() for one in content.rows["image_path"].dropna().head(100)):
        root = path.parent
    return write_manifest(out, name, "user", content, checksums=checksums, sources=root, overwrite=overwrite)


def _recognise(sources: Sources, out: PathLike | None) -> str:
    """The benchmark whose release `sources` holds. If there are several, the name of `out` may choose."""
    found = [name for name, release in RELEASES.items() if any(map(sources.find, release.files(name)))]
    if not found:
        examples = ", ".join(Path(next(iter(release.files(name)))).name for name, release in RELEASES.items())
        raise CvbError(f"{sources.only} holds no release that cvb knows: it has no file such as {examples}.")
    found = [name for name in found if name.removeprefix("clove-") in Path(out or "").name] or found
    if len(found) > 1:
        raise CvbError(f"{sources.only} holds {' and '.join(found)}. Choose one with --benchmark.")
    return found[0]
