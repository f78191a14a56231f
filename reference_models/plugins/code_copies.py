"""Keeps a copy of the user's classes in a run's folder. cvb imports a copy only if the user names it."""

import ast
import inspect
import re
import shlex
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from benchmark_builder.core.atomic import new_folder
from benchmark_builder.core.console import log
from benchmark_builder.runs.files import CODE_COPIES
from benchmark_builder.runs.record import Code
from reference_models.plugins.components import Component, Setup
from reference_models.plugins.imported_code import imports_within, own_modules
from reference_models.plugins.source_hash import globals_of, has_unchanged_source, statements_in_cells
from reference_models.storage.secrets import has_key

_REFERENCE_FILE = "reference.txt"  # has the `file.py:Class` that imports the copy, from the copy's folder
_PLAIN_REFERENCE = re.compile(r"[\w .+-]+\.py:[\w.]+")
_NOTEBOOK_FILE = "notebook.py"


def keep_code(run: Path, setup: Setup) -> None:
    """Copy the code of the user's classes into the run's folder. Each hash has a folder, so earlier code stays."""
    for component in setup.components.values():
        if not component.shipped and not _folder_of(run, component.sha256).exists():
            _copy(component, _folder_of(run, component.sha256))


def reference_of_copy(run: Path, code: Code) -> str:
    """Return the `file.py:Class` of the run's copy of this code, quoted for a shell, or "" if there is no copy."""
    folder = _folder_of(run, code.sha256)
    with suppress(OSError, ValueError):
        reference = (folder / _REFERENCE_FILE).read_text(encoding="utf-8").strip()
        if code.sha256.isalnum() and _PLAIN_REFERENCE.fullmatch(reference):
            return shlex.quote(str(folder / reference))
    return ""


def _folder_of(run: Path, sha256: str) -> Path:
    return run / CODE_COPIES / sha256[:12]


def _copy(component: Component, folder: Path) -> None:
    """Write the class's code into `folder`, or else say why the run has no copy."""
    no_copy = f"The run keeps no copy of {component.name}"
    if not has_unchanged_source(component.cls):
        log.warning(f"{no_copy}, because its file has been edited since this process imported it.")
        return
    files = _files_of(component.cls)
    if not files:
        log.info(f"{no_copy}, because Python does not have its source.")
        return
    for name, content in files.items():
        if has_key(content.decode(errors="replace")):
            log.warning(f"{no_copy}, because {name} seems to hold a key. Read the key from the environment instead.")
            return
    with new_folder(folder) as draft:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
    folder.with_name(f".{folder.name}.lock").unlink(missing_ok=True)


def _files_of(cls: type) -> dict[str, bytes]:
    """Return the files that importing the class needs, by their paths in the copy; or none if it has no source."""
    module = sys.modules.get(cls.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    module_name = getattr(getattr(module, "__spec__", None), "name", cls.__module__)
    if getattr(module, "__package__", None) and file.is_file():
        # A module of a package cannot be run as a file, so a file beside the package imports the class.
        entry_name = f"import_{cls.__name__}.py"
        source = f"from {module_name} import {cls.__qualname__.partition('.')[0]}\n".encode()
    elif file.suffix.lower() == ".py" and file.is_file():
        entry_name = file.name
        source = file.read_bytes()
    else:
        entry_name = _NOTEBOOK_FILE
        source = _source_from_cells(cls).encode()
    if not source:
        return {}
    files = {entry_name: source, _REFERENCE_FILE: f"{entry_name}:{cls.__qualname__}\n".encode()}
    for name, module_file, _ in own_modules(_imports_of(source), own_package=module_name.partition(".")[0]):
        ending = "/__init__.py" if module_file.name == "__init__.py" else ".py"
        files[name.replace(".", "/") + ending] = module_file.read_bytes()
    return files


@cache
def _imports_of(source: bytes) -> list[str]:
    return list(imports_within(ast.parse(source), package=""))


def _source_from_cells(cls: type) -> str:
    """Return a module with a notebook's class, and with the imports and constants that it takes from other cells."""
    statements = statements_in_cells(cls)
    if not statements:
        return ""
    lines = [_definition(name, value, cls.__module__) for name, value in globals_of(cls, statements).items()]
    return "\n".join([*lines, *map(ast.unparse, statements)]) + "\n"


def _definition(name: str, value: object, notebook: str) -> str:
    """Return a line that gives a global name of the module `notebook` its value, or a comment if no line can."""
    if inspect.ismodule(value):
        return f"import {value.__name__} as {name}"
    module_name = getattr(value, "__module__", notebook)
    own_name = getattr(value, "__name__", "")
    if module_name != notebook and getattr(sys.modules.get(module_name), own_name, None) is value:
        return f"from {module_name} import {own_name} as {name}"
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return f"globals().update({name}={value!r})  # from another cell, which the class's hash does not cover"
    return f"# Another cell has defined {name}. Add its definition here."
