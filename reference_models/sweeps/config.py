"""Reads a sweep file, applies the command line's changes to it, and lists the runs that it stands for."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

import msgspec

import benchmark_builder as cvb
from benchmark_builder import CvbError
from benchmark_builder.core.settings import read_toml
from benchmark_builder.core.user_code import is_reference
from benchmark_builder.runs.record import InSweep
from benchmark_builder.runs.settings import dotted
from reference_models.runs.folder import without_paths
from reference_models.training.dashboards import check_dashboards

SHIPPED = Path(str(files("reference_models.presets"))) / "sweeps"

_MOST_RUNS = 100_000
_SMALL_SHARE = 0.125  # of a GPU

_Seed = Annotated[int, msgspec.Meta(ge=0)]


class _Grid(msgspec.Struct, forbid_unknown_fields=True):
    """A grid of a sweep file. Each list of values is an axis, and the grid has a run for each combination."""

    manifest: str | list[str]
    method: str | list[str]
    model: str | list[str] | None = None
    order: str | list[str] | None = None
    seed: _Seed | list[_Seed] = 0
    preset: str = "paper"
    split: str = "test"
    label: str | None = None
    gpus: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    cpus: Annotated[int, msgspec.Meta(ge=1)] = 1
    settings: dict[str, Any] = {}
    stage_zero: bool = False
    shuffle_images: bool = False
    keep_duplicates: bool = False
    log: str | list[str] = []  # no axis: every run writes to all


class _Report(msgspec.Struct, forbid_unknown_fields=True):
    """The table `[report]` of a sweep file."""

    over: str | list[str] = []  # the settings to draw curves over


class Select(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The table `[select]` of a sweep file."""

    metric: str = ""  # by default, the manifest's main metric
    seeds: _Seed | list[_Seed] = []  # of the runs on validation; by default, those of the runs on test

    @property
    def seed_list(self) -> list[int]:
        return _axis(self.seeds)


@dataclass(frozen=True)
class Overrides:
    """The changes that the command line makes to a sweep file."""

    manifests: Sequence[str] = ()
    keys: Mapping[str, Any] = field(default_factory=dict)  # of a grid, such as `preset` and `seed`
    settings: Mapping[str, Any] = field(default_factory=dict)  # of a run, such as `training.steps`
    select: Mapping[str, Any] = field(default_factory=dict)  # the keys of `[select]`

    @classmethod
    def of(cls, manifests: Sequence[str], preset: str | None, changes: Mapping[str, Any]) -> "Overrides":
        """Return the overrides of `--manifest`, `--preset` and `--set`. A name without a dot is a key of the file."""
        keys = {}
        settings = {}
        select = {}
        allowed = [key for key in _Grid.__struct_fields__ if key not in ("manifest", "label", "settings")]
        for name, value in dotted(changes):
            if name in ("select.metric", "select.seeds"):
                select[name.removeprefix("select.")] = _value_of_key(name, value)
            elif "." in name:
                settings[name.removeprefix("settings.")] = value
            elif name in allowed:
                keys[name] = _value_of_key(name, value)
            else:
                raise CvbError(f"--set takes a setting such as training.steps, or {', '.join(allowed)}; not {name}.")
        if preset is not None:
            keys["preset"] = preset
        try:
            msgspec.convert({"manifest": "", "method": ""} | keys, _Grid)
            msgspec.convert(select, Select)
        except msgspec.ValidationError as error:
            raise CvbError(f"--set: {error}.".replace("`$.", "`")) from None
        return cls(manifests, keys, settings, select)


@dataclass(frozen=True)
class Cell:
    """A cell of a grid describes one run of a sweep."""

    manifest: str
    method: str
    model: str | None
    order: str | None
    seed: int
    preset: str
    name: str  # how its label begins
    settings: dict[str, Any]
    named: list[str]  # the settings that its label goes on to show
    implied: list[str]  # the settings that a label from the file stands for
    gpus: float
    cpus: int
    stage_zero: bool
    shuffle_images: bool
    log: list[str]
    keep_duplicates: bool = False
    split: str = "test"
    in_sweep: InSweep | None = None  # for the run's record, once the run has been planned
    may_diverge: bool = False  # as a setting that is only tried may, without stopping the sweep

    @property
    def label(self) -> str:
        shown_settings = [without_paths(f"{key}={self.settings[key]}") for key in self.named]
        return " ".join([self.name, *shown_settings])


@dataclass(frozen=True)
class Sweep:
    """A sweep file that has been read, with a cell for each run."""

    file: Path
    cells: list[Cell]
    over: list[str]  # the settings to draw curves over
    select: Select | None  # None if neither the file nor the command line has such keys


def read_sweep(file: Path, overrides: Overrides) -> Sweep:
    """Read a sweep file, or the shipped sweep of that name.

    The keys at the top of the file hold for every `[[grid]]`. In a file without a `[[grid]]`, they are the only grid.
    The overrides' `settings` are not applied here, because only a run's model and method know which of them it has.
    """
    file = _found(file)
    top = read_toml(file)
    try:
        report = msgspec.convert({"report": top.pop("report", {})}, dict[str, _Report])["report"]
        select = _select(top.pop("select", None), overrides)
        grid_tables = msgspec.convert(top.pop("grid", [{}]), list[dict[str, Any]])
        if overrides.manifests:
            top.setdefault("manifest", list(overrides.manifests))
        cells = _cells_of_grids(top, grid_tables, overrides)
    except (msgspec.ValidationError, CvbError) as error:
        reason = str(error).rstrip(".")
        message = f"{file}: {reason}.".replace("`$.", "`").replace("`$[...]", "`report")
        if isinstance(error, msgspec.ValidationError) and "`$" not in str(error):
            message += f" The keys are {', '.join(_Grid.__struct_fields__)}, [[grid]], [report] and [select]."
        raise CvbError(message) from None
    if not cells:
        raise CvbError(f"{file} has no runs.")
    return Sweep(file, cells, _axis(report.over), select)


def _select(table: Any, overrides: Overrides) -> Select | None:
    """Return the file's table `[select]` with the command line's changes, or None if there is neither."""
    if table is None and not overrides.select:
        return None
    try:
        select = msgspec.convert({} if table is None else table, Select)
    except msgspec.ValidationError as error:
        raise CvbError(f"[select] takes the keys metric and seeds. {error}") from None
    return msgspec.structs.replace(select, **overrides.select)


def _cells_of_grids(top: dict[str, Any], grid_tables: list[dict[str, Any]], overrides: Overrides) -> list[Cell]:
    """Return the cells of all grids. `top` has the keys at the top of the file, and each table a grid's own keys."""
    shared = _dotted(top.get("settings", {}))
    grids = [msgspec.convert(top | table | dict(overrides.keys), _Grid) for table in grid_tables]
    manifests_of_grids = _manifests_of_grids(grids, overrides.manifests)

    axes_of_grids: list[list[list[Any]]] = []
    for grid, manifests in zip(grids, manifests_of_grids, strict=True):
        if manifests is not None:
            axes_of_grids.append(_axes(grid, manifests, shared))
    _check_sizes(axes_of_grids)

    cells: list[Cell] = []
    for grid, table, manifests in zip(grids, grid_tables, manifests_of_grids, strict=True):
        if manifests is not None:
            file_keys = top | table
            overruled = {key for key, value in overrides.keys.items() if value != file_keys.get(key)}
            has_own_model = "model" not in overrides.keys and grid.model != top.get("model")
            cells += _cells(grid, manifests, shared, overruled, has_own_model)
    return cells


def _found(file: Path) -> Path:
    """Return the file if it exists, or else the file of the shipped sweep with that name."""
    if file.is_file():
        return file
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if str(file) not in shipped:
        raise CvbError(f"There is no file {file}, and it is none of the shipped sweeps: {', '.join(shipped)}.")
    return shipped[str(file)]


def _manifests_of_grids(grids: Sequence[_Grid], requested: Sequence[str]) -> list[list[str] | None]:
    """Return each grid's manifests, or None for a grid that is left out. `requested` are those of `--manifest`.

    A requested manifest takes the grids that name its benchmark, since their orders and methods are for that benchmark.
    If no grid names its benchmark, it takes all grids.
    """
    if not requested:
        return [_axis(grid.manifest) for grid in grids]
    benchmarks_of_grids = [set(map(_benchmark, _axis(grid.manifest))) for grid in grids]
    named_benchmarks = set().union(*benchmarks_of_grids)
    benchmark_of = {manifest: _benchmark(manifest) for manifest in requested}
    unnamed_benchmarks = set(benchmark_of.values()) - named_benchmarks

    manifests_of_grids: list[list[str] | None] = []
    for grid_benchmarks in benchmarks_of_grids:
        accepted = grid_benchmarks | unnamed_benchmarks
        manifests = [manifest for manifest in requested if benchmark_of[manifest] in accepted]
        manifests_of_grids.append(manifests or None)
    return manifests_of_grids


def _benchmark(manifest: str) -> str:
    """Return the benchmark whose protocol the manifest declares, or else the manifest's name.

    For a manifest that does not exist yet, the name of its folder tells the benchmark.
    """
    try:
        loaded = cvb.load(manifest)
    except CvbError:
        return Path(manifest).name.removesuffix("-sample").removesuffix("-release")
    return loaded.protocol or loaded.name


def _axes(grid: _Grid, manifests: list[str], shared: dict[str, Any]) -> list[list[Any]]:
    """Return the values of a grid's manifest, method, model, order and seed, and then of each of its settings."""
    settings = shared | _dotted(grid.settings)
    return [_axis(value) for value in (manifests, grid.method, grid.model, grid.order, grid.seed, *settings.values())]


def _check_sizes(axes_of_grids: list[list[list[Any]]]) -> None:
    """Raise a `CvbError` if a grid has no runs, or if all grids together have too many."""
    sizes = [prod(map(len, axes)) for axes in axes_of_grids]
    if 0 in sizes:
        raise CvbError("a grid has an empty list")
    if sum(sizes) > _MOST_RUNS:
        raise CvbError(f"the grids have {sum(sizes):,} runs, and a sweep may have {_MOST_RUNS:,}")


def _cells(
    grid: _Grid, manifests: list[str], shared: dict[str, Any], overruled: set[str], has_own_model: bool
) -> Iterator[Cell]:
    """Yield a cell for each run of a grid.

    `shared` are the settings at the top of the file, and `overruled` are the keys that `--set` changed. A run's label
    shows whatever is not the same throughout the file. A label that the file gives stands for the grid's own keys.
    """
    settings = shared | _dotted(grid.settings)
    varied_keys = [key for key, value in settings.items() if len(_axis(value)) > 1]
    unshared_keys = [key for key, value in settings.items() if key in varied_keys or shared.get(key) != value]
    shows_method = not grid.label or len(_axis(grid.method)) > 1 or "method" in overruled
    if len(_axis(grid.model)) > 1:
        shows_model = True
    elif grid.label:
        shows_model = "model" in overruled
    else:
        shows_model = has_own_model

    for manifest, method, model, order, seed, *values in product(*_axes(grid, manifests, shared)):
        method_name = _as_typed(method)
        words: list[str] = []
        if shows_method:
            words.append(_short(method_name))
        if grid.label:
            words.append(grid.label)
        if model and shows_model:
            words.append(without_paths(f"model={_short(model)}"))
        yield Cell(
            manifest=manifest,
            method=method_name,
            model=model,
            order=order,
            seed=seed,
            preset=grid.preset.strip().lower(),
            name=" ".join(words),
            settings=dict(zip(settings, values, strict=True)),
            named=varied_keys if grid.label else unshared_keys,
            implied=unshared_keys if grid.label else [],
            gpus=_gpus(grid, method_name, model),
            cpus=grid.cpus,
            stage_zero=grid.stage_zero,
            shuffle_images=grid.shuffle_images,
            log=check_dashboards(grid.log),
            keep_duplicates=grid.keep_duplicates,
            split=grid.split.strip().lower(),
        )


def _gpus(grid: _Grid, method: str, model: str | None) -> float:
    """Return a run's share of a GPU. The default is a whole card, unless the model is cvb's own in a small size."""
    if grid.gpus is not None:
        return grid.gpus
    model_name = (model or "univqa").lower()
    is_cvb_model = not is_reference(method) and method != "vlm" and model_name in ("univqa", "siglip")
    is_small = grid.preset.strip().lower() in ("small", "tiny")
    return _SMALL_SHARE if is_cvb_model and is_small else 1


def _value_of_key(name: str, value: Any) -> Any:
    """Return the value that `--set` gives to a key of the file. A list of seeds or methods needs no brackets."""
    if not isinstance(value, str):
        return value
    if name in ("seed", "method", "select.seeds") and "," in value and not value.startswith("["):
        return _parsed(f"[{value}]")
    return _parsed(value)


def _parsed(text: str) -> Any:
    """Return a value from the command line as TOML reads it. The shell may have removed the quotes around its words."""
    has_quotes = "'" in text or '"' in text
    if text.startswith("[") and text.endswith("]") and not has_quotes:
        return [_parsed(word.strip()) for word in text[1:-1].split(",") if word.strip()]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"true": True, "false": False}.get(text.lower(), text)


def _as_typed(name: str) -> str:
    """Return a shipped name in lower case, since it may be typed in any case. A class's reference keeps its case."""
    return name.strip() if is_reference(name) else name.strip().lower()


def _short(name: str) -> str:
    """Return the `Class` of a reference such as `file.py:Class`. A name without a colon stays whole."""
    return name.rpartition(":")[2].strip()


def _axis(value: Any) -> list[Any]:
    """Return the value as a list. A single value is an axis with one entry."""
    return value if isinstance(value, list) else [value]


def _dotted(table: Any) -> dict[str, Any]:
    """Return a table of settings by their dotted names, such as `training.steps`."""
    if not isinstance(table, Mapping):
        raise CvbError("`settings` must be a table")
    return dict(dotted(table))
