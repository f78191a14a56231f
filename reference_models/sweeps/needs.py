"""Finds what the runs of a sweep need before they can train: images, features, and pretrained models."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

import benchmark_builder as cvb
from reference_models import features
from reference_models.data.duplicates import warning_of
from reference_models.devices.runtime import log
from reference_models.features import FeatureSettings, backbone, grid, siglip
from reference_models.features.store import is_complete, read_image_checksums
from reference_models.runs.duplicates import check_new_run, covers_validation
from reference_models.runs.inputs import images_of_training, tasks_seen
from reference_models.runs.suitability import check_options, check_rules
from reference_models.sweeps.planning import Run

_KEEP_KEY = "--set keep_duplicates=true"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


def feature_settings(run: Run) -> FeatureSettings | None:
    """Return the settings of the features that the run reads, or None if the run opens the images itself."""
    return run.request.setup.model_class.feature_settings(run.settings)


def stores_to_extract(runs: Sequence[Run]) -> dict[Path, tuple[cvb.Manifest, FeatureSettings]]:
    """Return the manifest and settings of each unfinished feature store that the runs read, by the store's folder."""
    stores = {}
    for run in runs:
        settings = feature_settings(run)
        if settings is not None:
            stores[features.store_folder(run.manifest, settings)] = (run.manifest, settings)
    return {folder: store for folder, store in stores.items() if not is_complete(folder)}


def obstacles(runs: Sequence[Run], skip_missing: bool) -> list[str]:
    """Return a message for each thing that the runs lack, and that a sweep cannot get by itself."""
    stores = stores_to_extract(runs).values()
    needing_images: list[tuple[cvb.Manifest, list[str] | None]] = []
    needing_images += [(manifest, None) for manifest, settings in stores if settings.detector != features.OWN]
    opening_images = {_rows_key(run): run for run in runs if feature_settings(run) is None}
    needing_images += [(run.manifest, images_of_training(run.record, run.manifest)) for run in opening_images.values()]
    messages = _unsuitable(runs)
    if not skip_missing:
        messages += _missing_image_messages(needing_images)
    for manifest, settings in stores:
        if settings.detector == features.OWN:
            messages.append(f"{manifest.path} has no features of your own. Bring them in with `cvb features --from`.")
        if settings.word_vectors and not Path(settings.word_vectors).is_file():
            messages.append(f"There is no file {settings.word_vectors}, for features.word_vectors.")
    return list(dict.fromkeys(messages))


def _unsuitable(runs: Sequence[Run]) -> list[str]:
    """Return the refusals of the new runs that could not be scored, or that would not see the whole question."""
    new_runs = {
        (_rows_key(run), run.record.split, run.record.method, run.record.model): run
        for run in runs
        if not run.has_begun
    }
    messages: list[str] = []
    for run in new_runs.values():
        try:
            check_rules(run.manifest, run.record.split, run.record.order, has_begun=False)
            check_options(run.request.setup, run.manifest)
        except cvb.CvbError as error:
            messages.append(str(error))
    return messages


def check_duplicates(runs: Sequence[Run]) -> None:
    """Look for the new runs' duplicates of test images before any run starts, so that no worker has to search.

    Each distinct warning is given once. A task that would lose all its training rows is a `CvbError`.
    """
    new_runs = {
        (_rows_key(run), run.record.keep_duplicates, covers_validation(run.record)): run
        for run in runs
        if not run.has_begun
    }
    warnings = []
    for run in new_runs.values():
        settings = feature_settings(run)
        stored_checksums = None
        if settings is not None:
            stored_checksums = read_image_checksums(features.store_folder(run.manifest, settings))
        check = check_new_run(run.record, run.manifest, stored_checksums, _KEEP_KEY).check
        if check.notes:
            warnings.append(f"{run.manifest.name}: {warning_of(check, _KEEP_KEY)}")
    for warning in dict.fromkeys(warnings):
        log.warning(warning)


def _rows_key(run: Run) -> tuple[Path, frozenset[str], bool]:
    """Return a key that is the same for the runs that read the same rows of the same manifest."""
    return run.manifest.path.resolve(), frozenset(run.record.order), tasks_seen(run.record) is None


def _missing_image_messages(needs: Sequence[tuple[cvb.Manifest, list[str] | None]]) -> list[str]:
    """Return a message for each manifest that lacks images. Only the first message gives the whole error.

    Each manifest comes with the paths of the images that are needed, or with None for all its images.
    """
    by_path = {manifest.path.resolve(): manifest for manifest, _ in needs}
    needed: dict[Path, set[str]] = {folder: set() for folder in by_path}
    for manifest, image_paths in needs:
        paths = manifest.images.paths() if image_paths is None else image_paths
        needed[manifest.path.resolve()].update(path for path in paths if isinstance(path, str) and path)
    messages: list[str] = []
    for folder, manifest in by_path.items():
        try:
            manifest.images.require(sorted(needed[folder]), can_skip=True)
        except cvb.CvbError as error:
            if messages:
                messages.append(f"{manifest.path} lacks images too: see `cvb images {manifest.path}`.")
            else:
                messages.append(f"{manifest.path}: {error}")
    return messages


def models_to_download(runs: Sequence[Run]) -> list[str]:
    """Return the pretrained models that the runs load, and that are neither a folder nor in the hub's cache."""
    names = []
    for _, store in stores_to_extract(runs).values():
        names += [_encoder_name(store.detector), store.attributes]
    for run in runs:
        settings = run.record.settings
        setup = run.request.setup
        if (setup.model or setup.method).parent:  # a model of the user's may mean anything by these names
            model_settings = settings.get("model", {})
            names += [model_settings.get(key) for key in ("name", "text_encoder", "words")]
        if has_replay_model(run):
            names.append(settings["replay"]["language_model"])
        if feature_settings(run) is None and "backbone" in settings.get("features", {}):
            names.append(_encoder_name(run.settings.features.for_store().detector))
    return [name for name in dict.fromkeys(names) if name and not _is_at_hand(name)]


def has_replay_model(run: Run) -> bool:
    """Return whether the run's method trains a language model to replay with."""
    method = run.request.setup.method.parent
    return method == "lamol-m" or (method == "sgp" and not run.settings.sgp.stored_qa)


def local_folder(name: str) -> Path | None:
    """Return the folder with a pretrained model's `config.json`: the user's, the one in the hub's cache, or None."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # no name that the hub could have
        return None
    return Path(config).parent if isinstance(config, str) else None


def _is_at_hand(name: str) -> bool:
    """Return whether the pretrained model's weights are on this machine."""
    folder = local_folder(name)
    return folder is not None and any((folder / file).exists() for file in _WEIGHTS)


def _encoder_name(detector: str) -> str:
    """Return the name of the pretrained model behind a store's `detector`, or "" if there is none."""
    name = detector.removeprefix(siglip.PREFIX).removeprefix(backbone.PREFIX)
    if name in (grid.NAME, features.OWN):
        return ""
    is_timm_name = detector.startswith(backbone.PREFIX) and "/" not in name and not Path(name).is_dir()
    return f"timm/{name}" if is_timm_name else name
