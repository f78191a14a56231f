"""Says why a manifest that was built again differs from the original."""

from collections.abc import Sequence

from benchmark_builder.core.errors import a_few
from benchmark_builder.manifest.metadata import Metadata
from benchmark_builder.questions.schema import IMAGE_CHECKSUMS

_IMAGE_STEPS = ("duplicates", "images")


def reasons(original: Metadata, new: Metadata, changed_keys: Sequence[str]) -> list[str]:
    """Return sentences on what differs between the two builds. `changed_keys` are those of `--set`."""
    causes = changed_sources(original, new)
    if changed_keys:
        causes.append(f"--set has changed {a_few(changed_keys)}.")
    if _has_other_images(original, new, has_same_sources=not causes):
        causes.append("Other images are at hand than for the original. Name the original's with --sources.")
    if original.cvb_version != new.cvb_version:
        causes.append(f"cvb {original.cvb_version} made the original, and this is cvb {new.cvb_version}.")
    if not causes:
        causes.append(
            "The source files are the same. So the images differ, or another release of cvb made the original, with "
            "other steps or with options that it did not record."
        )
    old_rows = _row_count(original)
    new_rows = _row_count(new)
    if old_rows != new_rows:
        causes.append(f"The original has {old_rows:,} questions, and the new manifest has {new_rows:,}.")
    return causes


def changed_sources(original: Metadata, new: Metadata) -> list[str]:
    """Return sentences on the source files that differ. A file that has only been renamed does not differ."""
    lacking = [name for name, checksum in original.sources.items() if checksum not in new.sources.values()]
    added = [name for name, checksum in new.sources.items() if checksum not in original.sources.values()]
    names_by_finding = {
        "These sources have another checksum": [name for name in lacking if name in new.sources],
        "Only the original has read": [name for name in lacking if name not in new.sources],
        "Only the new manifest has read": [name for name in added if name not in original.sources],
    }
    return [f"{finding}: {a_few(names)}." for finding, names in names_by_finding.items() if names]


def other_behaviour(original: Metadata, new: Metadata) -> list[str]:
    """Return sentences on what differs although the fingerprint, which does not cover it, is the same."""
    notes = []
    if (original.scoring.accuracy, original.scoring.tasks) != (new.scoring.accuracy, new.scoring.tasks):
        notes.append("The new manifest has other rules of scoring than the original.")
    if original.prompting != new.prompting:
        notes.append("The new manifest has other prompts than the original.")
    return notes


def _has_other_images(original: Metadata, new: Metadata, has_same_sources: bool) -> bool:
    """Return whether the two builds are known to have seen different image files."""
    absent_counts = {original.overlap.absent_images, new.overlap.absent_images}
    if None not in absent_counts and len(absent_counts) > 1 and (has_same_sources or 0 in absent_counts):
        return True
    checksums_file = f"{IMAGE_CHECKSUMS}.parquet"
    has_other_checksums = original.files.get(checksums_file) != new.files.get(checksums_file)
    return has_same_sources and (has_other_checksums or _dropped_for_images(original) != _dropped_for_images(new))


def _dropped_for_images(metadata: Metadata) -> int:
    return sum(drop.rows for drop in metadata.funnel.dropped if drop.step in _IMAGE_STEPS)


def _row_count(metadata: Metadata) -> int:
    return sum(sum(task.rows.values()) for task in metadata.tasks)
