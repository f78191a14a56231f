"""Builds the manifest of a user's recipe, or of a shipped recipe with the same keys."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pandas as pd
from msgspec.structs import replace

from benchmark_builder.builds.context import BuildContext
from benchmark_builder.builds.own.balancing import balance
from benchmark_builder.builds.own.episodes import episode_tables
from benchmark_builder.builds.own.excluding import exclude
from benchmark_builder.builds.own.mistakes import Mistake, about
from benchmark_builder.builds.own.recipe import OwnScoring
from benchmark_builder.builds.own.recipe_file import RecipeFile
from benchmark_builder.builds.own.recorded import paths_of, public_recipe, refuse_downloads, with_paths
from benchmark_builder.builds.own.sources.image_files import ImageFiles, locate_images
from benchmark_builder.builds.own.sources.question_ids import with_question_ids
from benchmark_builder.builds.own.sources.reading import read_sources
from benchmark_builder.builds.own.splitting import check_splits, split
from benchmark_builder.builds.own.state import OwnBuild
from benchmark_builder.builds.own.task_settings import choose_prompting, choose_scoring, named_rules
from benchmark_builder.builds.own.tasks import ANSWER_KEY, assign_tasks, choose_tasks, named_tasks
from benchmark_builder.builds.user_tables.boxes import with_whole_boxes
from benchmark_builder.builds.user_tables.images import save_embedded
from benchmark_builder.builds.user_tables.reading import first_letters, reference_warnings
from benchmark_builder.core.cluster import Cluster
from benchmark_builder.core.errors import a_few, counted
from benchmark_builder.core.folders import MANIFESTS, PathLike
from benchmark_builder.images.checksums import file_checksums
from benchmark_builder.images.opening import unreadable
from benchmark_builder.manifest.metadata import IMAGES_FOLDER, VQA_RULES, Card, Metadata, Options, Origin
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.manifest.replacing import check_destination
from benchmark_builder.manifest.writing import Content, write_manifest
from benchmark_builder.questions.schema import COLUMNS, EPISODE_TABLES
from benchmark_builder.questions.tasks import parse_tasks
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.miniatures import is_miniature
from benchmark_builder.steps.duplicates import Copies, find_copies
from benchmark_builder.steps.ordering import sort_questions
from benchmark_builder.steps.overlap import with_sharing
from benchmark_builder.steps.tasks import keep_tasks
from benchmark_builder.tables import cells

ROOT = ".root"  # among a manifest's places, the folder that its recipe's paths start from

_RULES_OF_VOTES = set(VQA_RULES) - {"exact"}  # a full score takes four references that agree


def build_own(
    path: Path,
    settings: Mapping[str, Any],
    sources: PathLike | None,
    out: PathLike | None,
    wanted_tasks: str | Sequence[str] | None,
    overwrite: bool,
    cluster: Cluster | None,
) -> Manifest:
    """Build the recipe at `path`. The other arguments are those of `build`."""
    file = RecipeFile.of(path, settings)
    with file.located():
        recipe, fallbacks = file.read()
        root = path.parent if sources is None else Sources.at(sources).root
        out = MANIFESTS / recipe.name if out is None else Path(out).expanduser()
        build = OwnBuild(recipe, fallbacks, root, out, cluster)
        return _run(build, recipe.name, "user", wanted_tasks, overwrite, imported_from=path)


def build_shipped(
    name: str, context: BuildContext, settings: Mapping[str, Any], out: PathLike | None, overwrite: bool
) -> Manifest:
    """Build the shipped recipe `name`, which has the keys of a user's recipe and converts its authors' release.

    Each of its sources has one task, so only the files of the tasks that are asked for must be there.
    """
    root = context.sources.root
    sample = is_miniature(root)
    file = RecipeFile.shipped(name, context.recipe_file, settings, sample)
    with file.located():
        recipe, fallbacks = file.read()
        source_tasks = [str(source.constants.get("task", "")) for source in recipe.sources]
        all_tasks = list(dict.fromkeys(filter(None, source_tasks)))
        order = named_tasks(recipe.tasks.order, all_tasks, ("tasks", "order")) or all_tasks
        tasks = list(context.tasks(first_letters(order)))
        manifest_name = f"{recipe.name}-sample" if sample else recipe.name
        out = MANIFESTS / manifest_name if out is None else Path(out).expanduser()
        build = OwnBuild(recipe, fallbacks, root, out, context.cluster)
        build.unread_sources = {number for number, task in enumerate(source_tasks) if task not in tasks}
        rules = {task: rule for task, rule in named_rules(all_tasks, build).items() if task in tasks}
        build.recipe = replace(
            recipe,
            tasks=replace(recipe.tasks, order=tasks),
            scoring=replace(recipe.scoring or OwnScoring(), tasks=rules),
        )
        return _run(build, manifest_name, "sample" if sample else "release", None, overwrite, protocol=name)


def rebuild_own(
    path: Path,
    original: Metadata,
    settings: Mapping[str, Any],
    root: Path,
    inputs: Mapping[str, Path],
    out: Path,
    overwrite: bool,
    cluster: Cluster | None,
) -> Manifest:
    """Build the recipe and the tasks of `original`, which was read from `path`.

    The recipe's paths start from `root`, except for those in `inputs`.
    """
    file = RecipeFile.of(path, settings)
    with file.located():
        recipe, fallbacks = file.read_resolved(with_paths(path, original, inputs))
        refuse_downloads(path, recipe, root, file.changes)
        build = OwnBuild(recipe, fallbacks, root, out, cluster)
        tasks = [task.name for task in original.tasks]
        if original.origin == "user":
            return _run(build, original.name, "user", tasks, overwrite)
        source_tasks = [source.constants.get("task") for source in recipe.sources]
        build.unread_sources = {number for number, task in enumerate(source_tasks) if task not in recipe.tasks.order}
        return _run(build, original.name, original.origin, None, overwrite, protocol=original.protocol)


def _run(
    build: OwnBuild,
    name: str,
    origin: Origin,
    wanted_tasks: str | Sequence[str] | None,
    overwrite: bool,
    *,
    protocol: str = "",
    imported_from: Path | None = None,
) -> Manifest:
    """Read the sources, run the steps, and write the manifest `name`."""
    out = build.out
    check_destination(out, name, origin, overwrite)
    with TemporaryDirectory() as scratch:
        rows, images = locate_images(read_sources(build), build, Path(scratch))
        content = _content(rows, images, wanted_tasks, build)
    inner_paths, outer_paths = paths_of(build)
    manifest = write_manifest(
        out,
        name,
        origin,
        dataclasses.replace(content, protocol=protocol),
        checksums=build.checksums(),
        recipe=public_recipe(build),
        sources=images.root,
        imported_from=imported_from,
        overwrite=overwrite,
        options=Options(paths=inner_paths),
        other_inputs=outer_paths | {ROOT: build.root},
    )
    used_paths = build.embedded.keys() & set(content.rows["image_path"].dropna())
    save_embedded({image_path: build.embedded[image_path] for image_path in used_paths}, out / IMAGES_FOLDER)
    return manifest


def _content(
    rows: pd.DataFrame, images: ImageFiles, wanted_tasks: str | Sequence[str] | None, build: OwnBuild
) -> Content:
    """Run the recipe's steps on the sources' rows."""
    all_rows = with_question_ids(rows, build.descriptive)
    rows = all_rows.assign(**{ANSWER_KEY: all_rows["answer"].map(cells.keyword)})
    if build.recipe.images.skip_missing:
        rows = _with_usable_images(rows, images, build)
    rows, tasks = assign_tasks(rows, images, build)
    rules = named_rules(tasks, build)
    with about("exclude"):
        rows = exclude(rows, all_rows, build)
    rows, tasks = choose_tasks(rows, tasks, build)
    copies = find_copies(images.by_id(rows)) if build.recipe.duplicates.enabled else Copies()
    rows = split(rows, tasks, copies, build)
    rows = balance(rows, tasks, build)
    letters = first_letters(tasks)
    if wanted_tasks is not None:
        wanted = parse_tasks(wanted_tasks, letters)
        letters = {task: letter for task, letter in letters.items() if task in wanted}
        rows = keep_tasks(rows, letters, build.funnel)
    check_splits(rows, list(letters), build)
    rows = sort_questions(rows, letters, allow_repeats=build.recipe.tasks.own_ids)
    tables = episode_tables(rows, build)

    recipe = build.recipe
    rows = _with_checksums(rows, images, build)
    overlap = copies.overlap(rows["image_id"])
    if recipe.splits.shared_images:
        overlap = with_sharing(overlap, rows)
    scoring = choose_scoring(rows, rules, build)
    rows = with_whole_boxes(rows, scoring)
    voted_tasks = [task for task in letters if scoring.tasks.get(task, scoring.accuracy) in _RULES_OF_VOTES]
    votes = rows.loc[rows["task"].isin(voted_tasks), "answers"] if recipe.kind == "vqa" else []
    build.warnings += reference_warnings(votes, build.blank_references)
    counts = {
        split: tables[name]["episode"].nunique() if name in tables else 0 for split, name in EPISODE_TABLES.items()
    }
    return Content(
        recipe.manifest_kind,
        rows[[name for name in (*COLUMNS.names, *build.descriptive, "split") if name in rows]],
        letters,
        build.funnel,
        tables,
        build.warnings,
        statistics={"episodes": counts} if tables else {},
        scoring=scoring,
        descriptive=sorted(build.descriptive),
        card=Card(**msgspec.structs.asdict(recipe.card)),
        overlap=overlap,
        prompting=choose_prompting(rows, build).for_rules(scoring, letters),
    )


def _with_usable_images(rows: pd.DataFrame, images: ImageFiles, build: OwnBuild) -> pd.DataFrame:
    usable = images.by_path.keys() - set(unreadable(images.by_path))
    if not usable:
        raise Mistake(("images", "skip_missing"), "No image was found. Name their folder in the source's `images`.")
    is_kept = rows["image_path"].isna() | rows["image_path"].isin(list(usable))
    return build.funnel.keep(rows, is_kept, "images", "image is missing or unreadable")


def _with_checksums(rows: pd.DataFrame, images: ImageFiles, build: OwnBuild) -> pd.DataFrame:
    """Add `image_sha256` if any image is present, and warn of those that are not."""
    files = images.by_id(rows)
    missing = sorted(set(rows.loc[rows["image_path"].notna(), "image_id"]) - files.keys())
    if missing:
        remedy = "Name their folder in the source's `images`, or drop their questions with --skip-missing."
        problem = f"{counted(len(missing), 'image')} could not be found: {a_few(missing, 3)}."
        build.warnings.append(f"{problem} {build.recipe.images.where or remedy}")
    if not files:
        return rows
    checksums = rows["image_id"].map(file_checksums(files)).astype("str")
    return rows.assign(image_sha256=checksums.where(rows["image_path"].notna()))
