"""A user's recipe as `manifest.json` records it, and the way back from there to a recipe that can be built."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from benchmark_builder.builds.own.mistakes import Key, written
from benchmark_builder.builds.own.recipe import TASK_KEYS, OwnRecipe
from benchmark_builder.builds.own.sources.hub import is_on_hub
from benchmark_builder.builds.own.state import OwnBuild
from benchmark_builder.builds.recipes import SHIPPED, refuse_unasked_download
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.settings import read_toml
from benchmark_builder.manifest.metadata import Metadata

_MODEL = ("tasks", "model")


def public_recipe(build: OwnBuild) -> dict[str, Any]:
    """Return the resolved recipe for `manifest.json`, without unused settings and without local folders."""
    recipe = msgspec.to_builtins(build.recipe)
    for key, table in _local_paths(recipe, build):
        table[key[-1]] = _name_of(table[key[-1]])
    if isinstance(recipe.get("exclude"), list):
        recipe["exclude"] = [_name_of(name) if Path(str(name)).is_absolute() else name for name in recipe["exclude"]]
    tasks = recipe["tasks"]
    needed, optional = TASK_KEYS[tasks["by"]]
    recipe["tasks"] = {key: tasks[key] for key in ("by", "order", "min_questions", *needed, *optional) if key in tasks}
    if build.recipe.kind == "vqa":
        del recipe["episodes"]
    return recipe


def paths_of(build: OwnBuild) -> tuple[dict[str, str], dict[str, Path]]:
    """Return the recipe's paths by their keys: those within the recipe's folder, and those outside it.

    The former are relative, and go into `manifest.json`. The latter describe this machine.
    """
    inside: dict[str, str] = {}
    outside: dict[str, Path] = {}
    root = Path(os.path.normpath(build.root.absolute()))
    for key, table in _local_paths(msgspec.to_builtins(build.recipe), build):
        path = Path(os.path.normpath(build.path(table[key[-1]]).absolute()))
        is_typed_relative = not Path(os.path.expanduser(table[key[-1]])).is_absolute()  # noqa: PTH111
        if is_typed_relative and path.is_relative_to(root):
            inside[written(key)] = path.relative_to(root).as_posix()
        else:
            outside[written(key)] = path
    return inside, outside


def with_paths(file: Path, original: Metadata, inputs: Mapping[str, Path]) -> dict[str, Any]:
    """Return the recorded recipe with its whole paths. `inputs` has those outside the recipe's folder that exist."""
    recipe = msgspec.to_builtins(original.recipe)
    paths = original.options.paths | {key: str(path) for key, path in inputs.items()}
    try:
        for key, table in _path_keys(recipe):
            table[key[-1]] = paths.get(written(key), table[key[-1]])
    except (TypeError, AttributeError, KeyError):
        raise CvbError(f"{file} is damaged: its recipe does not have the form of a recipe.") from None
    return recipe


def refuse_downloads(file: Path, recipe: OwnRecipe, root: Path, changes: Mapping[Key, Any]) -> None:
    """Raise a `CvbError` if the recipe names a data set or a model on the hub that the user has not named too."""
    for number, source in enumerate(recipe.sources):
        key: Key = ("sources", number, "path")
        if is_on_hub(source.path) and key not in changes:
            refuse_unasked_download(file, written(key), source.path)
    model = recipe.tasks.model
    is_default_model = model == read_toml(SHIPPED / "own-defaults.toml")["tasks"]["model"]
    if not is_default_model and _MODEL not in changes and not os.path.isdir(root / model):  # noqa: PTH112
        refuse_unasked_download(file, written(_MODEL), model)


def _name_of(path: str) -> str:
    return PureWindowsPath(path).name or "."


def _path_keys(recipe: dict[str, Any]) -> Iterator[tuple[Key, dict[Any, Any]]]:
    """Yield each key of the recipe that may have a path as its value, with the table that holds the key."""
    keys: list[tuple[Key, dict[Any, Any]]] = [(("exclude",), recipe)]
    keys += [(("tasks", "answers"), recipe["tasks"]), (_MODEL, recipe["tasks"])]
    for number, source in enumerate(recipe["sources"]):
        keys += [(("sources", number, "path"), source), (("sources", number, "images"), source)]
        keys.append((("sources", number, "references", "path"), source.get("references", {})))
    for key, table in keys:
        value = table.get(key[-1])
        if value and isinstance(value, str):
            yield key, table


def _local_paths(recipe: dict[str, Any], build: OwnBuild) -> Iterator[tuple[Key, dict[Any, Any]]]:
    """Yield those of the `_path_keys` that name nothing on the hub."""
    for key, table in _path_keys(recipe):
        value = table[key[-1]]
        is_hub_model = key == _MODEL and not build.path(value).is_dir()
        if not is_on_hub(value) and not is_hub_model:
            yield key, table
