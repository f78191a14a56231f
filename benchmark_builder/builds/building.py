"""Builds a benchmark: resolves its recipe, runs its pipeline and writes the manifest."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.builds import recipes
from benchmark_builder.builds.clove import function, scene
from benchmark_builder.builds.clove.recipe import FunctionRecipe, SceneRecipe
from benchmark_builder.builds.context import BuildContext, choose_sources
from benchmark_builder.builds.vqacl import pipeline as vqacl
from benchmark_builder.builds.vqacl.recipe import VqaclRecipe
from benchmark_builder.builds.vqg import pipelines
from benchmark_builder.builds.vqg.recipe import Visual7wRecipe, Vqg16Recipe, Vqg23Recipe
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.errors import unknown
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.metadata import Origin
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.writing import Content, write_manifest
from benchmark_builder.sources.miniatures import is_miniature

BENCHMARKS: dict[str, tuple[type, Callable[[Any, BuildContext], Content]]] = {
    "clove-scene": (SceneRecipe, scene.build),
    "clove-function": (FunctionRecipe, function.build),
    "vqacl": (VqaclRecipe, vqacl.build),
    "vqg23": (Vqg23Recipe, pipelines.vqg23),
    "vqg16": (Vqg16Recipe, pipelines.vqg16),
    "visual7w": (Visual7wRecipe, pipelines.visual7w),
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
    overwrite: bool = False,
    cluster: Cluster | None = None,
) -> Manifest:
    """Build the benchmark `name` into `out`, by default `manifests/NAME`.

    `sources` is a folder that is only read. Without it, cvb downloads what it lacks into its own data folder; with
    `sample` it draws miniature sources. `recipe` is a TOML file of changes to the shipped recipe, and `settings`
    holds more changes, as in `{"sizes.train": 5000}`. A `cluster` classifies the images in parallel.
    """
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    recipe_file = None if recipe is None else Path(recipe)
    context = BuildContext(choose_sources(sources, sample), tasks, recipe_file, cluster)
    sample = is_miniature(context.sources.root)
    recipe_type, pipeline = BENCHMARKS[name]
    changes = dict(settings or {})
    if seed is not None:
        changes["seed"] = seed
    resolved: Any = recipes.resolve(name, recipe_type, context.recipe_file, changes, sample)

    origin: Origin = "sample" if sample else "rebuilt"
    if sample:
        name = f"{name}-sample"
    out = MANIFESTS / name if out is None else Path(out).expanduser()
    check_destination(out, name, origin, overwrite)

    content = pipeline(resolved, context)
    codes, paths = content.rows["image_path"].factorize()
    content.rows["image_path"] = paths.map(context.sources.locate).take(codes)
    return write_manifest(
        out,
        name,
        origin,
        content,
        checksums=context.sources.checksums,
        recipe=context.without_paths(msgspec.to_builtins(resolved)),
        sources=context.sources.root,
        overwrite=overwrite,
    )
