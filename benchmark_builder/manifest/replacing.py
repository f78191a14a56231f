"""What may be replaced by a new manifest, and the warning when something is."""

import json
from contextlib import suppress
from pathlib import Path

from benchmark_builder import limits
from benchmark_builder.console import log
from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.folders import RUN_FILE, RUNS
from benchmark_builder.manifest.metadata import METADATA_FILE, Metadata, Origin, read_metadata


def check_destination(
    out: Path, name: str, origin: Origin, overwrite: bool, fingerprint: str | None = None
) -> Metadata | None:
    """Refuse an `out` that holds anything but an earlier manifest of this name, origin and, if given, fingerprint.

    With `overwrite`, any manifest may be replaced. Returns the metadata of the one that is there.
    """
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return None
    if not (out / METADATA_FILE).is_file():
        raise CvbError(f"{out} exists and is not a manifest. Choose a new or empty folder for --out.")
    old = read_metadata(out)
    if not overwrite and (old.name, old.origin, old.fingerprint) != (name, origin, fingerprint or old.fingerprint):
        raise CvbError(
            f"{out} holds another manifest: {old.name}, {old.origin}, fingerprint {old.fingerprint[:16]}. "
            "Choose another --out, or pass --overwrite."
        )
    return old


def warn_if_replaced(out: Path, old: Metadata | None, fingerprint: str) -> None:
    """Name the fingerprint that `out` had, if it had another, and the runs under `runs/` that were trained on it."""
    if old is None or old.fingerprint == fingerprint:
        return
    runs = [file.parent for file in sorted(RUNS.rglob(RUN_FILE)) if _fingerprint_of(file) == old.fingerprint]
    log.warning(
        f"Replaced a different manifest in {out}, with the fingerprint {old.fingerprint[:16]}. Scores on the two do "
        "not compare." + f" The old one is needed by {counted(len(runs), 'run')}: {a_few(runs)}." * bool(runs)
    )


def _fingerprint_of(run_file: Path) -> str | None:
    with suppress(CvbError, OSError, ValueError, TypeError, KeyError, RecursionError):  # it may be another tool's
        return json.loads(limits.read_within(run_file, limits.DESCRIPTION))["fingerprint"]
    return None
