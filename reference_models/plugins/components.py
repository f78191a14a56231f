"""Finds the class that the name of a method or model stands for: one that cvb ships, or a user's."""

import hashlib
import importlib
import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, cast

from benchmark_builder import CvbError
from reference_models.plugins.source_hash import code_hash, source_hash
from reference_models.presets import dotted

PLUGINS = "cvb.plugins"  # the group of entry points under which a package offers methods and models


class Configurable:
    """How a method or model declares its settings."""

    Settings: ClassVar[type | None] = None
    """A dataclass with a default for every field. It is the section `model` of a model, and `method` of a method."""

    default_settings: ClassVar[Mapping[str, Any]] = {}
    """Changes to the preset, such as `{"training.lr": 1e-3}`. They add to those of the parent classes."""

    _sections: ClassVar[Mapping[str, type]] = {}  # further sections, by name


@dataclass(frozen=True)
class Component:
    """A method or a model."""

    name: str
    cls: type[Any]
    parent: str  # the nearest shipped class's name, whose presets apply; its own name if it is shipped
    shipped: bool
    reference: str = ""  # how to import a user's class, as `module:Class` or `/path/file.py:Class`

    @cached_property
    def sha256(self) -> str:
        return code_hash(cast(type, self.cls))

    def sections(self, own: str) -> dict[str, type]:
        """The types of its sections of the settings, by name. `own` names the section of its `Settings`."""
        return {**self.cls._sections, **({own: self.cls.Settings} if self.cls.Settings else {})}

    def default_settings(self) -> list[dict[str, Any]]:
        """One table for each class that declares some, from the oldest ancestor to the class itself."""
        return [dict(dotted(vars(one).get("default_settings", {}))) for one in reversed(self.cls.__mro__)]

    def overrides(self, base: type, member: str) -> bool:
        """Whether it has its own version of one of the optional members of `base`."""
        return inspect.getattr_static(self.cls, member) is not inspect.getattr_static(base, member)


@dataclass(frozen=True)
class Setup:
    """A method and a model that fit together, and the settings that the two have."""

    method: Component
    model: Component | None  # a few-shot method is its own model
    settings_type: type[Any]
    implied: Mapping[str, Any]  # settings that the model's name stands for

    @property
    def components(self) -> dict[str, Component]:
        return {role: one for role, one in (("model", self.model), ("method", self.method)) if one}


def is_reference(name: object) -> bool:
    """Whether a name has the form `package.module:Class` or `file.py:Class`."""
    place, _, cls = str(name).strip().rpartition(":")
    return isinstance(name, str) and bool(place) and cls.replace(".", "_").isidentifier()


def find(given: str | type, base: type, shipped: Mapping[str, type], unknown: str) -> Component:
    """The component for a shipped name, a plug-in's name, a reference, or a subclass of `base`.

    `unknown` is the error for any other.
    """
    if isinstance(given, str) and not is_reference(given):
        if (name := given.strip().lower()) in shipped:
            return Component(name, shipped[name], name, shipped=True)
        plugins = {one.name.lower(): one for one in entry_points(group=PLUGINS)}
        if name not in plugins:
            known = ", ".join([*shipped, *plugins])
            raise CvbError(f"{unknown}: {known}; or your own class, as file.py:Class or module:Class.")
        given = _load_plugin(plugins[name])
    cls = _import_class(given.strip()) if isinstance(given, str) else given
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise CvbError(f"{unknown}: it must be a subclass of reference_models.{base.__name__}.")
    names = {one: name for name, one in shipped.items()}
    parent = next((names[one] for one in cls.__mro__ if one in names), "")
    return Component(cls.__name__, cls, parent, shipped=False, reference=_reference(cls, given))


def has_hash(cls: type, sha256: str, format_version: int) -> bool:
    """Whether a class has the code that a run has recorded. Before version 3, a hash did not cover imports."""
    return (format_version < 3 and source_hash(cls) == sha256) or code_hash(cls) == sha256


def trusted_classes(base: type, name: str) -> Iterator[type]:
    """The subclasses of `base` with this name that the user has chosen to run, whatever a run's record says.

    They are those that this process has defined or imported already, and then those of installed plug-ins.
    """
    yield from (one for one in _subclasses(base) if one.__name__ == name)
    for plugin in entry_points(group=PLUGINS):
        if (plugin.attr or "").rpartition(".")[2] == name:
            cls = _load_plugin(plugin)
            if isinstance(cls, type) and issubclass(cls, base):
                yield cls


def _load_plugin(plugin: EntryPoint) -> Any:
    try:
        return plugin.load()
    except Exception as error:
        raise CvbError(f"Cannot import the plug-in {plugin.name}: {type(error).__name__}: {error}") from error


def _subclasses(base: type) -> Iterator[type]:
    one: type
    for one in base.__subclasses__():
        yield one
        yield from _subclasses(one)


def _reference(cls: type, given: str | type) -> str:
    """A class that was not named by its module is known by its file, which any working directory can find."""
    if isinstance(given, str) and not given.rpartition(":")[0].lower().endswith(".py"):
        return given.strip()
    module = sys.modules.get(cls.__module__)
    file = None if getattr(module, "__package__", None) else getattr(module, "__file__", None)
    return f"{Path(file).absolute() if file else cls.__module__}:{cls.__qualname__}"


def _import_class(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    is_file = place.lower().endswith(".py")
    file = Path(place).expanduser().absolute()
    if is_file and not file.is_file():
        raise CvbError(f"There is no file {file}, for {reference}.")
    if (folder := str(file.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)  # for the module itself, or those beside the file
    importlib.invalidate_caches()
    try:
        found: Any = _run_file(file, file.read_bytes()) if is_file else importlib.import_module(place)
    except Exception as error:
        frames = [one for one in traceback.extract_tb(error.__traceback__) if one.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise CvbError(f"Cannot import {place}: {type(error).__name__}: {error}{where}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            own = [key for key, one in vars(found).items() if getattr(one, "__module__", "") == found.__name__]
            raise CvbError(f"{place} has no class {name}. It defines: {', '.join(own) or 'nothing'}.")
        found = getattr(found, part)
    return found


@cache
def _run_file(file: Path, source: bytes) -> ModuleType:
    """The file as a module. Edited source gives a new one, which Python's own import would not notice."""
    module = ModuleType(f"{file.stem}_{hashlib.sha256(bytes(file) + source).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    linecache.cache.pop(str(file), None)
    exec(compile(source, file, "exec"), vars(module))
    return module
