"""A sweep file with the command line's changes to it, and the runs that it stands for."""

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
from benchmark_builder import CvbError, read_toml
from reference_models.plugins.components import is_reference
from reference_models.presets import dotted
from reference_models.runs.record import without_paths
from reference_models.training.dashboards import check_dashboards

SHIPPED = Path(str(files("reference_models.presets"))) / "sweeps"

_MOST_RUNS = 100_000
_SMALL_SHARE = 0.125  # of a GPU

_Seed = Annotated[int, msgspec.Meta(ge=0)]


class _Grid(msgspec.Struct, forbid_unknown_fields=True):
    """A list is an axis."""

    manifest: str | list[str]
    method: str | list[str]
    model: str | list[str] | None = None
    order: str | list[str] | None = None
    seed: _Seed | list[_Seed] = 0
    preset: str = "paper"
    label: str | None = None
    gpus: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    cpus: Annotated[int, msgspec.Meta(ge=1)] = 1
    settings: dict[str, Any] = {}
    stage_zero: bool = False
    shuffle_images: bool = False
    log: str | list[str] = []  # no axis: every run writes to all


class _Report(msgspec.Struct, forbid_unknown_fields=True):
    """The table `[report]`."""

    over: str | list[str] = []  # the settings to draw curves over


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a sweep file."""

    manifests: Sequence[str] = ()
    keys: Mapping[str, Any] = field(default_factory=dict)  # of a grid, such as `preset` and `seed`
    settings: Mapping[str, Any] = field(default_factory=dict)  # of a run, such as `training.updates`

    @classmethod
    def of(cls, manifests: Sequence[str], preset: str | None, changes: Mapping[str, Any]) -> "Overrides":
        """From `--manifest`, `--preset` and `--set`. A name without a dot is a key of the file."""
        keys = {}
        settings = {}
        allowed = [key for key in _Grid.__struct_fields__ if key not in ("manifest", "label", "settings")]
        for name, value in dotted(changes):
            if "." in name:
                settings[name.removeprefix("settings.")] = value
            elif name in ("seed", "method") and isinstance(value, str) and "," in value:
                keys[name] = _parsed(value if value.startswith("[") else f"[{value}]")
            elif name in allowed:
                keys[name] = _parsed(value) if isinstance(value, str) else value
            else:
                raise CvbError(f"--set takes a setting such as training.updates, or {', '.join(allowed)}; not {name}.")
        if preset is not None:
            keys["preset"] = preset
        try:
            msgspec.convert({"manifest": "", "method": ""} | keys, _Grid)
        except msgspec.ValidationError as error:
            raise CvbError(f"--set: {error}.".replace("`$.", "`")) from None
        return cls(manifests, keys, settings)


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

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

    @property
    def label(self) -> str:
        return " ".join([self.name, *(without_paths(f"{key}={self.settings[key]}") for key in self.named)])


@dataclass(frozen=True)
class Sweep:
    file: Path
    cells: list[Cell]
    over: list[str]  # the settings to draw curves over


def read_sweep(file: Path, overrides: Overrides) -> Sweep:
    """Read a file, or the shipped sweep of that name. The keys at the top hold for every `[[grid]]`, or are the grid.

    The overrides' `settings` are not applied here, because only a run's model and method know which of them it has.
    """
    file = _found(file)
    top = read_toml(file)
    cells: list[Cell] = []
    try:
        report = msgspec.convert({"report": top.pop("report", {})}, dict[str, _Report])["report"]
        own_keys = msgspec.convert(top.pop("grid", [{}]), list[dict[str, Any]])
        if overrides.manifests:
            top.setdefault("manifest", list(overrides.manifests))
        shared = _dotted(top.get("settings", {}))
        grids = [msgspec.convert(top | own | dict(overrides.keys), _Grid) for own in own_keys]
        manifests = _manifests_of_grids(grids, overrides.manifests)
        _check_sizes([_axes(grid, its, shared) for grid, its in zip(grids, manifests, strict=True) if its is not None])
        for grid, own, its_manifests in zip(grids, own_keys, manifests, strict=True):
            if its_manifests is not None:
                overruled = {key for key in overrides.keys if overrides.keys[key] != (top | own).get(key)}
                has_own_model = "model" not in overrides.keys and grid.model != top.get("model")
                cells += _cells(grid, its_manifests, shared, overruled, has_own_model)
    except (msgspec.ValidationError, CvbError) as error:
        message = f"{file}: {str(error).rstrip('.')}.".replace("`$.", "`").replace("`$[...]", "`report")
        if isinstance(error, msgspec.ValidationError) and "`$" not in str(error):
            message += f" The keys are {', '.join(_Grid.__struct_fields__)}, [[grid]] and [report]."
        raise CvbError(message) from None
    if not cells:
        raise CvbError(f"{file} has no runs.")
    return Sweep(file, cells, _axis(report.over))


def _found(file: Path) -> Path:
    if file.is_file():
        return file
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if str(file) not in shipped:
        raise CvbError(f"There is no file {file}, and it is none of the shipped sweeps: {', '.join(shipped)}.")
    return shipped[str(file)]


def _manifests_of_grids(grids: Sequence[_Grid], given: Sequence[str]) -> list[list[str] | None]:
    """Each grid's manifests under `--manifest`, or None for a grid that is left out.

    A given manifest takes the grids that name its benchmark, since their orders and methods are for that benchmark.
    If no grid names its benchmark, it takes all.
    """
    if not given:
        return [_axis(grid.manifest) for grid in grids]
    named = [set(map(_benchmark, _axis(grid.manifest))) for grid in grids]
    known = set().union(*named)
    benchmarks = {manifest: _benchmark(manifest) for manifest in given}
    return [[one for one in given if benchmarks[one] in its or benchmarks[one] not in known] or None for its in named]


def _benchmark(manifest: str) -> str:
    """The benchmark that a manifest is a rebuild, a release or a miniature of. It need not exist yet."""
    try:
        name = cvb.load(manifest).name
    except CvbError:
        name = Path(manifest).name
    return name.removesuffix("-sample").removesuffix("-release")


def _axes(grid: _Grid, manifests: list[str], shared: dict[str, Any]) -> list[list[Any]]:
    """The values of a grid's manifest, method, model, order and seed, and then of each of its settings."""
    settings = shared | _dotted(grid.settings)
    return [_axis(value) for value in (manifests, grid.method, grid.model, grid.order, grid.seed, *settings.values())]


def _check_sizes(axes_of_grids: list[list[list[Any]]]) -> None:
    sizes = [prod(map(len, axes)) for axes in axes_of_grids]
    if 0 in sizes:
        raise CvbError("a grid has an empty list")
    if sum(sizes) > _MOST_RUNS:
        raise CvbError(f"the grids have {sum(sizes):,} runs, and a sweep may have {_MOST_RUNS:,}")


def _cells(
    grid: _Grid, manifests: list[str], shared: dict[str, Any], overruled: set[str], has_own_model: bool
) -> Iterator[Cell]:
    """A grid's runs. `shared` are the settings at the top of the file, and `overruled` the keys that `--set` changed.

    A label shows whatever is not the same throughout the file. One from the file stands for the grid's own keys.
    """
    settings = shared | _dotted(grid.settings)
    varied = [key for key, value in settings.items() if len(_axis(value)) > 1]
    own = [key for key, value in settings.items() if key in varied or shared.get(key) != value]
    shows_method = not grid.label or len(_axis(grid.method)) > 1 or "method" in overruled
    shows_model = len(_axis(grid.model)) > 1 or ("model" in overruled if grid.label else has_own_model)
    for manifest, method, model, order, seed, *values in product(*_axes(grid, manifests, shared)):
        words = [_short(_as_typed(method))] if shows_method else []
        if grid.label:
            words.append(grid.label)
        if model and shows_model:
            words.append(without_paths(f"model={_short(model)}"))
        yield Cell(
            manifest=manifest,
            method=_as_typed(method),
            model=model,
            order=order,
            seed=seed,
            preset=grid.preset.strip().lower(),
            name=" ".join(words),
            settings=dict(zip(settings, values, strict=True)),
            named=varied if grid.label else own,
            implied=own if grid.label else [],
            gpus=_gpus(grid, _as_typed(method), model),
            cpus=grid.cpus,
            stage_zero=grid.stage_zero,
            shuffle_images=grid.shuffle_images,
            log=check_dashboards(grid.log),
        )


def _gpus(grid: _Grid, method: str, model: str | None) -> float:
    """By default a whole card, unless the model is one of cvb's own in a small size."""
    if grid.gpus is not None:
        return grid.gpus
    is_ours = not is_reference(method) and method != "vlm" and (model or "univqa").lower() in ("univqa", "siglip")
    return _SMALL_SHARE if is_ours and grid.preset.strip().lower() != "paper" else 1


def _parsed(text: str) -> Any:
    """A value from the command line, as TOML reads it. The shell may have removed the quotes around its words."""
    if text.startswith("[") and text.endswith("]") and not set(text) & set("'\""):
        return [_parsed(word.strip()) for word in text[1:-1].split(",") if word.strip()]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"true": True, "false": False}.get(text.lower(), text)


def _as_typed(name: str) -> str:
    """A shipped name may be in any letter case, but a class's may not."""
    return name.strip() if is_reference(name) else name.strip().lower()


def _short(name: str) -> str:
    return name.rpartition(":")[2].strip()


def _axis(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _dotted(table: Any) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise CvbError("`settings` must be a table")
    return dict(dotted(table))
