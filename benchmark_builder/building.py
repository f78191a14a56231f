"""Builds a benchmark: resolves its recipe, runs its pipeline and writes the manifest."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder import recipes
from benchmark_builder.clove import function, scene
from benchmark_builder.clove.recipe import FunctionRecipe, SceneRecipe
from benchmark_builder.errors import CvbError, unknown
from benchmark_builder.folders import MANIFESTS, PathLike
from benchmark_builder.job import Job
from benchmark_builder.manifest.metadata import Origin
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.writing import Content, check_destination, write_manifest
from benchmark_builder.sample import is_miniature, miniature_sources
from benchmark_builder.sources.folder import Sources

BENCHMARKS: dict[str, tuple[type, Callable[[Any, Job], Content]]] = {
    "clove-scene": (SceneRecipe, scene.build),
    "clove-function": (FunctionRecipe, function.build),
}


def build(
    name: str,
    *,
    sources: PathLike | None = None,
    sample: bool = False,
    out: PathLike | None = None,
    seed: int | None = None,
    tasks: str | Sequence[str] | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Manifest:
    """Build the benchmark `name` into `out`, by default `manifests/NAME`.

    `sources` is a folder that is only read. Without it, cvb downloads what it lacks into its own data folder; with
    `sample` it draws miniature sources. `recipe` is a TOML file of changes to the shipped recipe, and `settings`
    holds more, as in `{"sizes.train": 5000}`.
    """
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    if sample and sources is not None:
        raise CvbError("--sample brings its own sources. Pass either it or --sources.")
    sample = sample or is_miniature(Sources.at(sources).root)
    form, pipeline = BENCHMARKS[name]
    recipe_file = None if recipe is None else Path(recipe)
    changes = {**(settings or {}), **({} if seed is None else {"seed": seed})}
    resolved: Any = recipes.resolve(name, form, recipe_file, changes, sample)

    origin: Origin = "sample" if sample else "rebuilt"
    name = f"{name}-sample" if sample else name
    out = MANIFESTS / name if out is None else Path(out).expanduser()
    check_destination(out, name, origin)

    job = Job(Sources.at(miniature_sources() if sample and sources is None else sources), tasks, recipe_file)
    content = pipeline(resolved, job)
    content.rows["image_path"] = [job.sources.locate(path) for path in content.rows["image_path"].tolist()]
    return write_manifest(
        out,
        name,
        origin,
        content,
        checksums=job.sources.checksums,
        recipe=job.without_paths(msgspec.to_builtins(resolved)),
        sources=job.sources.root,
    )
