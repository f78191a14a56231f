"""Builds a manifest again from its `manifest.json`, which may be a stranger's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmark_builder.builds.building import BENCHMARKS, SEQUENCES, rebuild_benchmark
from benchmark_builder.builds.context import BuildContext
from benchmark_builder.builds.own.building import ROOT, rebuild_own
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few
from benchmark_builder.core.folders import MANIFESTS, PathLike, data_folder
from benchmark_builder.exchange.imports.importing import import_again
from benchmark_builder.exchange.rebuilding.differences import changed_sources, other_behaviour, reasons
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.image_folders import local_inputs
from benchmark_builder.manifest.metadata import IMPORTED_FROM_FILE, SOURCES_FILE, Metadata, read_metadata_file
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.miniatures import miniature_sources


def rebuild(
    file: Path,
    sources: PathLike | None,
    out: PathLike | None,
    settings: Mapping[str, Any],
    overwrite: bool,
    cluster: Cluster | None,
) -> Manifest:
    """Build the manifest that `file` describes, and return it. The other arguments are those of `build`.

    A result with another fingerprint is kept, and a `CvbError` says why it differs.
    """
    original = read_metadata_file(file)
    folder = _destination(file, original, out, overwrite)
    root = None if sources is None else Sources.at(sources).root
    inputs = local_inputs(file.parent)
    if "sources" in original.recipe:
        root = root or _root_of_recipe(file, original, inputs)
        manifest = rebuild_own(file, original, settings, root, inputs, folder, overwrite, cluster)
    elif original.origin == "user":
        if settings:
            raise CvbError(f"{original.name} is an imported table, which is taken as it is. Leave out --set.")
        table = _table(original, root, inputs)
        manifest = import_again(original, table, root or inputs.get(SOURCES_FILE), folder, overwrite)
    elif original.origin == "release":
        raise CvbError(
            f"{original.name} is the authors' release, which has no recipe to build. Convert it again with "
            f"`cvb import FOLDER` or `cvb download`, and expect the fingerprint {original.fingerprint[:16]}."
        )
    elif original.protocol in BENCHMARKS:
        context = BuildContext(_sources(original, root, inputs), cluster=cluster, known_files=inputs)
        manifest = rebuild_benchmark(file, original, settings, context, folder, overwrite)
    else:
        raise CvbError(f"{file} is of a benchmark that this cvb does not ship. Upgrade cvb.")
    _compare(file, original, manifest, settings)
    return manifest


def _destination(file: Path, original: Metadata, out: PathLike | None, overwrite: bool) -> Path:
    """Return the folder of the new manifest. It is the original's only if the user asks for that."""
    if out is not None:
        folder = Path(out).expanduser()
    elif not original.name.isprintable() or original.name[:1] in ("", ".") or set(original.name) & set("/\\:"):
        raise CvbError(f"{file} has the name {original.name!r}, which is no folder's name. Choose one with --out.")
    else:
        folder = MANIFESTS / original.name
        if folder.exists():
            folder = MANIFESTS / f"{original.name}-rebuilt"
    if folder.resolve() == file.parent.resolve() and not (overwrite and out is not None):
        raise CvbError(f"{folder} holds the original. Choose another --out, or name it with --out and --overwrite.")
    return folder


def _sources(original: Metadata, root: Path | None, inputs: Mapping[str, Path]) -> Sources:
    """Return the user's sources folder `root`, else the folder that the original was built from, else cvb's own."""
    if root is None and original.origin == "sample":
        return Sources.at(miniature_sources())
    root = root or inputs.get(SOURCES_FILE)
    if root is None or root.resolve() == data_folder().resolve():
        return Sources.at(None)
    return Sources.at(root)


def _root_of_recipe(file: Path, original: Metadata, inputs: Mapping[str, Path]) -> Path:
    """Return the folder that the paths in the recipe started from."""
    if original.protocol in SEQUENCES:
        return _sources(original, None, inputs).root
    if ROOT not in inputs:
        raise CvbError(
            f"{file} was built from {a_few(original.sources)}. Name the folder that their paths start from with "
            "--sources."
        )
    return inputs[ROOT]


def _table(original: Metadata, root: Path | None, inputs: Mapping[str, Path]) -> Path:
    """Return the table that `original` was imported from. Of several files with its name, an unchanged one is taken."""
    if not original.sources:
        raise CvbError(f"{original.name} was imported from a stream, so there is no file to read again.")
    name = Path(next(iter(original.sources))).name
    candidates = [inputs.get(IMPORTED_FROM_FILE), Path(name)]
    if root is not None:
        candidates.insert(0, root / name)
    tables = [path for path in candidates if path is not None and path.is_file()]
    if not tables:
        raise CvbError(
            f"{original.name} was imported from {name}. Put that file into the working directory, or into the folder "
            "that --sources names."
        )
    return min(tables, key=lambda table: checksum(table) not in original.sources.values())


def _compare(file: Path, original: Metadata, manifest: Manifest, settings: Mapping[str, Any]) -> None:
    """Say that the new manifest is the same as the original, or raise a `CvbError` with the reasons why it is not."""
    if manifest.fingerprint != original.fingerprint:
        lines = [
            f"The new manifest in {manifest.path} is not the same as {file}: its fingerprint is "
            f"{manifest.fingerprint[:16]}, and not {original.fingerprint[:16]}. Scores on the two do not compare.",
            *reasons(original, manifest.info, list(settings)),
        ]
        raise CvbError("\n  ".join(lines))
    log.info(f"The new manifest has the same fingerprint as {file}.")
    for note in (*changed_sources(original, manifest.info), *other_behaviour(original, manifest.info)):
        log.warning(note)
