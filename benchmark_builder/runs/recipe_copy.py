"""Keeps the recipe of a run's manifest in the run's folder, so that `cvb build` can make the manifest again."""

from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.places import Place, Places, read_places, without_home, write_places
from benchmark_builder.manifest.image_folders import local_inputs
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.runs.files import RECIPE_COPY


def keep_recipe(run: Path, manifest: Manifest) -> None:
    """Copy the manifest's `manifest.json` into the run's folder, with the places of its sources."""
    file = run / RECIPE_COPY
    paths = {key: Place.of(path, file.parent) for key, path in local_inputs(manifest.path).items()}
    if paths:
        write_places(file.parent, Places(paths, read_places(manifest.path).images))
    with new_file(file) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(_without_home(manifest.metadata))) + b"\n")


def _without_home(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_home(item) for item in value]
    return without_home(value) if isinstance(value, str) else value
