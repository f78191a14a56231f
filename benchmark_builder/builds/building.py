"""Builds a benchmark: resolves its recipe, runs its pipeline and writes the manifest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.builds import recipes
from benchmark_builder.builds.clove import function, scene
from benchmark_builder.builds.clove.recipe import FunctionRecipe, SceneRecipe
from benchmark_builder.builds.context import BuildContext, choose_sources
from benchmark_builder.builds.own.building import build_own, build_shipped
from benchmark_builder.builds.vqacl import pipeline as vqacl
from benchmark_builder.builds.vqacl.recipe import VqaclRecipe
from benchmark_builder.builds.vqg import pipelines
from benchmark_builder.builds.vqg.recipe import Visual7wRecipe, Vqg16Recipe, Vqg23Recipe
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, unknown
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.manifest.metadata import Kind, Metadata, Origin
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.writing import Content, write_manifest
from benchmark_builder.sources.miniatures import is_miniature


@dataclass(frozen=True)
class Benchmark:
    """A shipped benchmark. Its name in `BENCHMARKS` is also that of its recipe's file and of its protocol."""

    kind: Kind
    recipe_type: type[recipes.ShippedRecipe]
    pipeline: Callable[[Any, BuildContext], Content]  # takes a `recipe_type`


BENCHMARKS = {
    "clove-scene": Benchmark("answering", SceneRecipe, scene.build),
    "clove-function": Benchmark("answering", FunctionRecipe, function.build),
    "vqacl": Benchmark("answering", VqaclRecipe, vqacl.build),
    "vqg23": Benchmark("asking", Vqg23Recipe, pipelines.vqg23),
    "vqg16": Benchmark("asking", Vqg16Recipe, pipelines.vqg16),
    "visual7w": Benchmark("asking", Visual7wRecipe, pipelines.visual7w),
}
# These have no pipeline of their own. Their recipes have the keys of a user's recipe.
SEQUENCES = ("ucit", "mllm-cl", "coin")


def build_recipe(
    name: str,
    sources: PathLike | None,
    sample: bool,
    out: PathLike | None,
    seed: int | None,
    tasks: str | Sequence[str] | None,
    recipe: PathLike | None,
    settings: Mapping[str, Any],
    overwrite: bool,
    cluster: Cluster | None,
) -> Manifest:
    """Build a shipped benchmark, or a user's recipe. The arguments are those of the public `build`."""
    changes = dict(settings)
    if seed is not None:
        changes["seed"] = seed
    if name.lower().endswith(".toml"):
        if sample or recipe is not None:
            raise CvbError(f"--sample and --recipe are for the shipped benchmarks. Change {name} itself, or use --set.")
        return build_own(Path(name).expanduser(), changes, sources, out, tasks, overwrite, cluster)
    if name not in (*BENCHMARKS, *SEQUENCES):
        own_data = "For your own data, name a recipe that ends in .toml. `cvb new TABLE` writes one."
        raise CvbError(f"{unknown('benchmark', name, [*BENCHMARKS, *SEQUENCES])} {own_data}")
    recipe_file = None if recipe is None else Path(recipe)
    context = BuildContext(choose_sources(sources, sample), tasks, recipe_file, cluster)
    if name in SEQUENCES:
        return build_shipped(name, context, changes, out, overwrite)
    sample = is_miniature(context.sources.root)
    resolved = recipes.resolve(name, BENCHMARKS[name].recipe_type, context.recipe_file, changes, sample)
    return _run(name, resolved, context, out, overwrite)


def rebuild_benchmark(
    file: Path, original: Metadata, settings: Mapping[str, Any], context: BuildContext, out: Path, overwrite: bool
) -> Manifest:
    """Build one of the `BENCHMARKS` with the recipe and the tasks of `original`, which was read from `file`."""
    name = original.protocol
    resolved = recipes.recorded(name, BENCHMARKS[name].recipe_type, file, original.recipe, settings)
    context.wanted_tasks = [task.name for task in original.tasks]
    return _run(name, resolved, context, out, overwrite)


def _run(
    name: str, resolved: recipes.ShippedRecipe, context: BuildContext, out: PathLike | None, overwrite: bool
) -> Manifest:
    """Run the pipeline of the benchmark `name`, and write its manifest."""
    sample = is_miniature(context.sources.root)
    origin: Origin = "sample" if sample else "rebuilt"
    manifest_name = f"{name}-sample" if sample else name
    out = MANIFESTS / manifest_name if out is None else Path(out).expanduser()
    check_destination(out, manifest_name, origin, overwrite)

    content = BENCHMARKS[name].pipeline(resolved, context)
    content = replace(content, protocol=name, overlap=context.copies.overlap(content.rows["image_id"]))
    if content.overlap.duplicates == "unchecked":
        log.info(content.overlap.duplicates_note)
    codes, paths = content.rows["image_path"].factorize()
    content.rows["image_path"] = paths.map(context.sources.locate).take(codes)
    return write_manifest(
        out,
        manifest_name,
        origin,
        content,
        checksums=context.sources.checksums,
        recipe=context.without_paths(msgspec.to_builtins(resolved)),
        sources=context.sources.root,
        overwrite=overwrite,
        other_inputs={path.name: path for path in context.files_read if path.parent != recipes.SHIPPED},
    )
