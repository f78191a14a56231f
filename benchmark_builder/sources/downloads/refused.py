"""Keeps the downloads that failed their checksum, where no command looks unless the user names the folder.

The checksums come from third parties and may be wrong, and a file may have taken hours to fetch.
"""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import data_folder
from benchmark_builder.sources.catalogue import Download, catalogue

_DIGITS = 12  # of a checksum, in a folder's name


class KeptFile(msgspec.Struct, frozen=True):
    """What is noted about a refused file."""

    checksum: str
    size: int
    version: str  # the server's ETag or date for it, or ""


class RefusedDownload(CvbError):
    """`item` arrived with another checksum than the catalogue's. `failures` are those of its other addresses."""

    def __init__(self, item: Download, failures: Sequence[str] = ()) -> None:
        self.item = item
        kind = "SHA-256" if item.sha256 else "git blob id"
        expected_size = f" ({item.size:,} bytes)" if item.size else ""
        lines = [
            f"{item.name} is refused: it does not have the checksum that it should.",
            f"  expected {kind} {item.checksum}{expected_size}",
        ]
        for address, kept in kept_files(item).items():
            lines.append(f"  received {kind} {kept.checksum} ({kept.size:,} bytes) from {address}")
            lines.append(f"  kept as {_kept_path(item, kept.checksum)}")
        super().__init__("\n".join([*lines, *failures]))


def keep(item: Download, address: str, file: Path, checksum: str, version: str) -> None:
    """Move the `file` that `address` gave for `item` out of the way, and note its `checksum` and `version`."""
    record = kept_files(item) | {address: KeptFile(checksum, file.stat().st_size, version)}
    with new_file(_record(item)) as draft:
        draft.write_bytes(msgspec.json.encode(record))
    kept = _kept_path(item, checksum)
    kept.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(file, kept)


def kept_files(item: Download) -> dict[str, KeptFile]:
    """Return the refused copies of `item` that are still on disk, by the address that gave them."""
    if not _record(item).exists():
        return {}
    try:
        record = msgspec.json.decode(_record(item).read_bytes(), type=dict[str, KeptFile])
    except ValueError:
        raise CvbError(f"{_record(item)} is damaged. Delete it.") from None
    return {address: kept for address, kept in record.items() if _kept_path(item, kept.checksum).exists()}


def at_every_address(item: Download) -> bool:
    """Return whether each address of `item` has given a file that is still kept, and that still fails the checksum."""
    kept = kept_files(item)
    if not set(item.addresses()).issubset(kept):
        return False
    return all(file.checksum != item.checksum for file in kept.values())


def restore_if_right(item: Download, target: Path) -> None:
    """Move a kept copy to `target`, if the catalogue has since been corrected to that copy's checksum."""
    if any(kept.checksum == item.checksum for kept in kept_files(item).values()):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(_kept_path(item, item.checksum), target)


def sources_path(refusals: Sequence[RefusedDownload]) -> Path:
    """Return the path at which `sources_folder` makes its folder. Nothing is written.

    The name depends on the files' checksums, so that a user who trusts the folder trusts no file that is refused later.
    """
    kept_paths = sorted(str(file) for file in _first_files(refusals))
    identity = hashlib.sha256(" ".join(kept_paths).encode()).hexdigest()[:_DIGITS]
    return _root() / f"sources-{identity}"


def sources_folder(refusals: Sequence[RefusedDownload]) -> Path:
    """Make a folder for `--sources`, of links to these refused files and to all that cvb's data folder has."""
    folder = sources_path(refusals)
    links = {folder / dataset / "downloaded": data_folder() / dataset for dataset in catalogue()}
    links |= {folder / file.parent.name / file.name: file for file in _first_files(refusals)}
    for link, target in links.items():
        if target.exists() and not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()), target.is_dir())
    return folder


def explained(refusals: Sequence[RefusedDownload], remedy: str) -> str:
    """Return the message for these refusals. `remedy` completes the sentence "If you trust what was kept, ..."."""
    advice = [
        "cvb's checksums are not the publishers' own, and may be wrong. --sources takes a file that you trust.",
        f"If you trust what was kept, {remedy}",
        "A kept file is downloaded again only if it changes on the server, or if you delete it.",
    ]
    messages = [str(refusal) for refusal in refusals]
    return "\n".join(messages + advice)


def _first_files(refusals: Sequence[RefusedDownload]) -> list[Path]:
    """Return the path of the first kept copy of each refused download."""
    files = []
    for refusal in refusals:
        first = next(iter(kept_files(refusal.item).values()))
        files.append(_kept_path(refusal.item, first.checksum))
    return files


def _root() -> Path:
    return data_folder().absolute() / "refused"


def _record(item: Download) -> Path:
    return _root() / f"{item.dataset}-{item.name}.addresses"


def _kept_path(item: Download, checksum: str) -> Path:
    return _root() / checksum[:_DIGITS] / item.dataset / item.name
