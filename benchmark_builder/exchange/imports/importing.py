"""Turns a file or folder on disk into a manifest."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, counted, unknown
from benchmark_builder.core.files import SourceFile
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.exchange.imports.table_images import save_embedded
from benchmark_builder.exchange.imports.user_table import read_user_table
from benchmark_builder.exchange.releases.converting import RELEASES, convert
from benchmark_builder.images.checksums import checksum_table, file_checksums
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.image_folders import build_folder
from benchmark_builder.manifest.metadata import IMAGES_FOLDER, Kind
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.writing import write_manifest
from benchmark_builder.questions.schema import IMAGE_CHECKSUMS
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

    `benchmark` chooses where the zip or folder holds several. A table needs `answer` or `answers`;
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
    return _import_table(path, out, kind, columns, root, overwrite)


def _import_table(
    path: Path, out: Path, kind: Kind, columns: Mapping[str, str] | None, root: Path | None, overwrite: bool
) -> Manifest:
    """Write the manifest of a user's table. `root` is the folder that its image paths start from, if that was given."""
    name = out.resolve().name
    old = check_destination(out, name, "user", overwrite)
    if old is not None and path.resolve() in [(out / file).resolve() for file in old.files]:
        raise CvbError(f"{path} is the input of this command, and would be replaced with {out}. Choose another --out.")
    table = read_user_table(path, kind, columns)
    content = table.content

    embedded = table.images.embedded
    named = [one for one in dict.fromkeys(table.images.paths) if one is not None and one not in embedded]
    files = _image_files(named, root or path.parent)
    if files and root is None:
        root = path.parent
    if len(files) < len(named):
        log.info(
            f"Found {len(files):,} of {counted(len(named), 'image file')} under {(root or path.parent).resolve()}. "
            "The fingerprint knows the others by their paths alone. --sources names another folder."
        )
    is_earlier_import = old is not None and not overwrite and _lacks_only_checksums(load(out), root)
    if (named or embedded) and not is_earlier_import:
        checksums = file_checksums(files) | {one: sha256(image).hexdigest() for one, image in embedded.items()}
        content = replace(content, tables={IMAGE_CHECKSUMS: checksum_table(content.rows, checksums)})

    manifest = write_manifest(
        out,
        name,
        "user",
        content,
        checksums={path.name: checksum(path)} if path.is_file() else {},
        recipe={} if table.has_ids else {"question_ids": "row numbers"},
        sources=root,
        imported_from=path if path.is_file() else None,
        overwrite=overwrite,
    )
    save_embedded(table.images, out / IMAGES_FOLDER)
    return manifest


def _image_files(image_paths: list[str], folder: Path) -> dict[str, SourceFile]:
    """The files of those images that `folder` has, loose or zipped."""
    sources = Sources(folder, by_name=False)
    return {path: file for path in image_paths if (file := sources.find(path)) is not None}


def _lacks_only_checksums(old: Manifest, root: Path | None) -> bool:
    """Whether `old` has its images in `root`, and is from before their checksums were part of the fingerprint.

    Importing its table again then gives the fingerprint that its runs have.
    """
    return not old._has(IMAGE_CHECKSUMS) and build_folder(old.path) == (root and root.resolve())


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
