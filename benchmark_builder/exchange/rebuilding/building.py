"""The public function `build`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmark_builder.builds.building import BENCHMARKS, SEQUENCES, build_recipe
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import RUN_FILE, PathLike
from benchmark_builder.exchange.rebuilding.rebuilding import rebuild
from benchmark_builder.manifest.metadata import METADATA_FILE
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.runs.files import RECIPE_COPY


def build(
    name: PathLike,
    *,
    sources: PathLike | None = None,
    sample: bool = False,
    out: PathLike | None = None,
    seed: int | None = None,
    tasks: str | Sequence[str] | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    cluster: Cluster | None = None,
) -> Manifest:
    """Build the benchmark `name` into `out`, by default `manifests/NAME`.

    `name` is a shipped benchmark, or the path of your own recipe, which ends in `.toml`. The paths in such a recipe
    start from `sources`, or else from the recipe's folder.

    `name` may also be a `manifest.json`, a manifest's folder or a run's folder. That manifest is then built again,
    and a result with another fingerprint raises a `CvbError` that says why.

    `sources` is a folder that is only read. Without it, cvb downloads what it lacks into its own data folder; with
    `sample` it draws miniature sources. cvb does not download the `SEQUENCES`, and says where they are.
    `recipe` is a TOML file of changes to the shipped recipe, and `settings`
    holds more changes, as in `{"sizes.train": 5000}`. A `cluster` classifies the images in parallel.
    """
    name = os.fspath(name)
    file = _recorded_file(name)
    if file is None:
        return build_recipe(name, sources, sample, out, seed, tasks, recipe, settings or {}, overwrite, cluster)
    if sample or seed is not None or tasks is not None or recipe is not None:
        raise CvbError(f"{file} has its own recipe, seed and tasks. Leave out --sample, --recipe, --seed and --tasks.")
    return rebuild(file, sources, out, settings or {}, overwrite, cluster)


def _recorded_file(name: str) -> Path | None:
    """Return the `manifest.json`, or a run's copy of it, that `name` stands for. For a recipe, return None."""
    if name in (*BENCHMARKS, *SEQUENCES) or name.lower().endswith(".toml"):
        return None
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (a name may begin with ~)
    for file in (path / METADATA_FILE, path / RECIPE_COPY):
        if file.is_file():
            return file
    if (path / RUN_FILE).is_file():
        raise CvbError(f"The run in {path} has no copy of its manifest's recipe. Name the manifest's {METADATA_FILE}.")
    if path.suffix.lower() != ".json":
        return None
    if not path.is_file():
        raise CvbError(f"There is no file {path}.")
    return path
