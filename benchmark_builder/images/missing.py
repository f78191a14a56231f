"""The one message with which every command stops for missing or unreadable images."""

from collections.abc import Sequence

from benchmark_builder.core.errors import CvbError, counted

_EXAMPLES = 5
SKIP_ADVICE = "If only some are lacking, --skip-missing goes on without them."
BUILD_WITHOUT_IMAGES = (
    "Or build from the annotations alone, with --set scenes.classifier=objects, which gives other scenes. "
    "`cvb images MANIFEST` then fetches the images."
)


def missing_images_error(image_paths: Sequence[str], folders: Sequence[object], remedies: Sequence[str]) -> CvbError:
    """Return an error with the number of images, a few of their paths, the `folders` searched, and the `remedies`."""
    verb = "is" if len(image_paths) == 1 else "are"
    lines = [f"{counted(len(image_paths), 'image')} {verb} missing or unreadable:"]
    lines += [f"  {path}" for path in image_paths[:_EXAMPLES]]
    if len(image_paths) > _EXAMPLES:
        lines.append(f"  and {len(image_paths) - _EXAMPLES:,} more")
    searched = ", ".join(str(folder) for folder in folders)
    lines.append(f"Looked in {searched}.")
    return CvbError("\n".join([*lines, *remedies]))
