"""Finds and hashes the user's own modules that some code imports. Nothing is imported to find them."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from benchmark_builder import CvbError

# They do not count even where they are installed from a checkout.
_LIBRARIES = {"benchmark_builder", "reference_models", "numpy", "peft", "timm", "torch", "torchvision", "transformers"}

_FIRST_SEEN: dict[str, tuple[object, str]] = {}  # for each module in `sys.modules`, its spec and its hash at that time


def module_hashes(names: Iterable[str], own_package: str) -> dict[str, str]:
    """The hash of each of the user's modules among `names`, and of the user's modules that those import in turn.

    An installed package is the user's only if it is `own_package`, as that of a plug-in is.
    """
    hashes: dict[str, str] = {}
    waiting = list(names)
    for wanted in waiting:
        for name, file in _files(wanted, own_package):
            if name not in hashes:
                package = name if file.name == "__init__.py" else name.rpartition(".")[0]
                hashes[name], imported = _read(file.read_bytes(), package)
                _refuse_outdated(name, hashes[name], file)
                waiting += imported
    return hashes


def imported_names(statement: ast.Import | ast.ImportFrom, alias: ast.alias, package: str) -> Iterator[str]:
    """The dotted name that one part of an import statement in `package` asks for, unless it is beyond the package."""
    if isinstance(statement, ast.Import):
        yield alias.name
    else:
        with suppress(ImportError):
            yield f"{resolve_name('.' * statement.level + (statement.module or ''), package)}.{alias.name}"


def imports_within(code: ast.AST, package: str) -> Iterator[str]:
    """The dotted names that any import statement within `code` asks for."""
    for node in ast.walk(code):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from imported_names(node, alias, package)


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python itself or to an installed package."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_packages or file.is_relative_to(sysconfig.get_path("stdlib"))


def without_docstrings(module: ast.Module) -> ast.Module:
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return module


def _files(dotted_name: str, own_package: str) -> Iterator[tuple[str, Path]]:
    """The user's modules that importing `a.b.c` runs: those of `a`, `a.b` and `a.b.c` that are Python files."""
    name, *parts = dotted_name.split(".")
    if name in _LIBRARIES or name == "__main__":
        return
    try:
        spec = find_spec(name)
    except ValueError:  # a module that some program has made in memory
        return
    if spec is None:
        return
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    files = [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") else []
    if name != own_package and any(map(is_installed, [*files, *folders])):
        return
    yield from ((name, file) for file in files if file.is_file())
    for part in parts:
        name = f"{name}.{part}"
        files = [file for folder in folders for file in (folder / part / "__init__.py", folder / f"{part}.py")]
        folders = [folder / part for folder in folders]
        yield from ((name, file) for file in files if file.is_file())


@cache
def _read(source: bytes, package: str) -> tuple[str, list[str]]:
    """A module's hash, in which comments, docstrings and layout have no part, and the names that it imports."""
    try:
        module = without_docstrings(ast.parse(source))
    except (SyntaxError, ValueError):  # Python says so, if the module is ever imported
        return hashlib.sha256(source).hexdigest(), []
    if ast.get_docstring(module) is not None:
        module.body = module.body[1:]
    return hashlib.sha256(ast.unparse(module).encode()).hexdigest(), list(imports_within(module, package))


def _refuse_outdated(name: str, sha256: str, file: Path) -> None:
    """Python goes on using a module that has been edited, and a run would record the hash of code that it never ran."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return
    if name not in _FIRST_SEEN or _FIRST_SEEN[name][0] is not spec:
        _FIRST_SEEN[name] = spec, sha256
    if _FIRST_SEEN[name][1] != sha256:
        raise CvbError(f"The code of {file} has changed since this process imported it. Start Python again.")
