"""What the models see of an image: regions, OCR tokens and a predicted scene graph."""

import hashlib
from pathlib import Path

import msgspec
from filelock import FileLock

from benchmark_builder import Cluster, CvbError, Manifest
from reference_models.features.extracting import extract, reopen
from reference_models.features.settings import FeatureSettings
from reference_models.features.store import Features, is_complete
from reference_models.missing_images import image_paths_of
from reference_models.runtime import log

OWN = "own"

__all__ = ["OWN", "FeatureSettings", "Features", "has_own", "prepare"]


def prepare(
    manifest: Manifest,
    settings: FeatureSettings,
    skip_missing: bool,
    own: Path | None = None,
    cluster: Cluster | None = None,
) -> Features:
    """Open these features, after extracting whatever is missing."""
    folder = store_folder(manifest, settings)
    was_complete = is_complete(folder)
    if own is not None or not was_complete:
        if settings.detector == OWN and own is None:
            raise CvbError(f"{manifest.name} has no features of your own. Bring them in with `cvb features --from`.")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if own is not None and is_complete(folder):
                raise CvbError(f"{folder} holds your earlier features, which runs may depend on. Delete it first.")
            if not is_complete(folder):
                extract(manifest, settings, folder, skip_missing, own, cluster)
    if settings.detector == OWN and own is None:
        log.info("Using the features that `cvb features --from` brought in.")
    features = Features(folder, verify=True)
    if moved := set(image_paths_of(manifest)) - features.row_of.keys():  # a fingerprint does not cover paths
        raise CvbError(f"{folder} knows no {min(moved)}: the images have moved since. Delete it, to extract anew.")
    if features.skipped and was_complete and settings.detector != OWN:
        features = _with_returned_images(features, manifest, settings)
    if features.skipped and was_complete:
        log.warning(
            f"{folder} was made with --skip-missing, and {len(features.skipped):,} images are blank in it, such as "
            f"{features.skipped[0]}."
        )
    return features


def _with_returned_images(features: Features, manifest: Manifest, settings: FeatureSettings) -> Features:
    """The store, after extracting any skipped images that can now be read."""
    try:
        returned = len(features.skipped) - len(manifest.unusable_images(features.skipped))
    except CvbError:  # the sources' folder is gone, which a finished store does not need
        return features
    if not returned:
        return features
    log.warning(
        f"{returned:,} skipped images are back, and are added to {features.folder}. Earlier runs saw them blank."
    )
    with FileLock(features.folder / ".lock"):
        reopen(Features(features.folder))
        extract(manifest, settings, features.folder, True, None, None)
    return Features(features.folder)


def has_own(manifest: Manifest) -> bool:
    return is_complete(_own_folder(manifest))


def _own_folder(manifest: Manifest) -> Path:
    return manifest.path / "features" / f"{OWN}-{manifest.fingerprint[:12]}"


def store_folder(manifest: Manifest, settings: FeatureSettings) -> Path:
    if settings.detector == OWN:
        return _own_folder(manifest)
    identity = msgspec.json.encode([manifest.fingerprint, settings.identity()])
    name = Path(settings.detector.rpartition(":")[2]).name
    return manifest.path / "features" / f"{name}-{hashlib.sha256(identity).hexdigest()[:12]}"
