"""The authors' releases. Each is a module with `files` and `read`."""

from pathlib import Path

from benchmark_builder.errors import unknown
from benchmark_builder.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.writing import check_destination, write_manifest
from benchmark_builder.sharing import clove_release, vqg_release
from benchmark_builder.sources.folder import Sources

RELEASES = {"clove-scene": clove_release, "clove-function": clove_release, "vqg23": vqg_release}


def convert(benchmark: str, sources: Sources, out: PathLike | None, overwrite: bool) -> Manifest:
    """The manifest's name and default folder differ from a rebuild's, so that both can be there."""
    if benchmark not in RELEASES:
        raise unknown("release", benchmark, RELEASES)
    name = f"{benchmark}-release"
    out = MANIFESTS / name if out is None else Path(out).expanduser()
    check_destination(out, name, "release", overwrite)
    sources.require(RELEASES[benchmark].files(benchmark))
    content = RELEASES[benchmark].read(benchmark, sources)
    return write_manifest(out, name, "release", content, checksums=sources.checksums, overwrite=overwrite)
