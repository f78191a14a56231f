"""Fetches a prebuilt manifest: an authors' release, or one that `cvb publish` wrote."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmark_builder.core import limits
from benchmark_builder.core.atomic import new_folder
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.folders import MANIFESTS, PathLike, cache_folder
from benchmark_builder.exchange.fetching.images import fetch_images
from benchmark_builder.exchange.publishing.index import INDEX_FILE, read_index
from benchmark_builder.exchange.publishing.sites import Site, site_at
from benchmark_builder.exchange.releases.converting import DOWNLOADABLE, convert
from benchmark_builder.manifest.fingerprint import checksum
from benchmark_builder.manifest.metadata import LOCAL_FILES
from benchmark_builder.manifest.reading import Manifest, load
from benchmark_builder.manifest.replacing import after_replacing, check_destination, check_replacement
from benchmark_builder.manifest.verifying import require_valid
from benchmark_builder.manifest.writing import own_files
from benchmark_builder.sources.downloads.resumable import download as fetch
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import released_episodes


def download(
    name: str, *, url: str | None = None, out: PathLike | None = None, photos: bool = False, overwrite: bool = False
) -> Manifest:
    """Fetch the authors' release of a benchmark, or with `url` the manifest published there under `name`.

    With `photos`, `fetch_images` then gets its images.
    """
    if url is not None:
        manifest = _published(name, site_at(url), out, overwrite)
    elif (benchmark := name.removesuffix("-release")) in DOWNLOADABLE:
        downloads = Sources.at(None)
        if benchmark == "vqg23":  # in one go, so that the episodes are there even if a split fails its checksum
            downloads.require([*DOWNLOADABLE[benchmark].files(benchmark), *released_episodes.files(benchmark)])
        manifest = convert(benchmark, downloads, out, overwrite)
    elif benchmark == "vqacl":
        raise CvbError(
            "VQACL's partition is on Google Drive: get Partition_Q through https://github.com/zhangxi1997/VQACL, "
            "and pass it to `cvb import`. Or run `cvb build vqacl`."
        )
    else:
        raise CvbError(f"{unknown('release', name, DOWNLOADABLE)} Others come from `cvb build`, or from --from URL.")
    if photos:
        log.info(f"The manifest is in {manifest.path}. Its images come next.")
        fetch_images(manifest)
    return load(manifest.path)


def _published(name: str, site: Site, out: PathLike | None, overwrite: bool) -> Manifest:
    """Download the manifest `name` from a published folder, verify it, and move it to `out`."""
    base, get = site.base, partial(fetch, headers=site.headers, if_refused=site.remedy)
    with tempfile.TemporaryDirectory() as scratch:
        get(site.address(INDEX_FILE), path := Path(scratch) / INDEX_FILE, max_bytes=limits.DESCRIPTION)
        entries = read_index(path.read_bytes(), site.address(INDEX_FILE)).manifests
    if name not in entries:
        raise CvbError(f"{base} has no manifest {name!r}. It has: {', '.join(entries) or 'none'}.")
    entry, out = entries[name], MANIFESTS / name if out is None else Path(out).expanduser()
    check_destination(out, name, entry.origin, overwrite, entry.fingerprint)

    # Parts wait in the cache, so that a broken download resumes and leaves nothing at the target.
    waiting = cache_folder() / "downloads" / entry.files["manifest.json"]
    log.info(f"Downloading {name}, {entry.size / 1e6:.1f} MB.")
    for file, expected in entry.files.items():
        get(site.address(name, file), waiting / file, partial(_has_checksum, expected), entry.size)
    try:
        arrived = load(waiting)
        if (arrived.name, arrived.fingerprint) != (name, entry.fingerprint):
            raise CvbError(f"The index at {base} does not describe the manifest that is there.")
        require_valid(arrived, f"{base}/{name}")
        with new_folder(out, own_files) as draft:
            old = check_replacement(out, arrived, overwrite)
            for file in own_files(waiting):
                if file in entry.files and file not in LOCAL_FILES:
                    shutil.copyfile(waiting / file, draft / file)
            if old is not None and old.fingerprint == arrived.fingerprint:
                for note in LOCAL_FILES:
                    if (out / note).exists():
                        shutil.copyfile(out / note, draft / note)
    finally:
        shutil.rmtree(waiting, ignore_errors=True)
    after_replacing(out, old, arrived._metadata)
    return load(out)


def _has_checksum(expected: str, path: Path) -> bool:
    return checksum(path) == expected
