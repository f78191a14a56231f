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

# These packages are never the user's, even where they are installed from a checkout.
_LIBRARIES = {"benchmark_builder", "reference_models", "numpy", "peft", "timm", "torch", "torchvision", "transformers"}

_FIRST_SEEN: dict[str, tuple[object, str]] = {}  # for each module in `sys.modules`, its spec and its hash at that time


def module_hashes(names: Iterable[str], own_package: str) -> dict[str, str]:
    """Return the hash of each of the user's modules among `names`, and of the user's modules that those import in turn.

    An installed package is the user's only if it is `own_package`, as the package of a plug-in is.
    """
    hashes: dict[str, str] = {}
    for name, file, sha256 in own_modules(names, own_package):
        hashes[name] = sha256
        _refuse_outdated(name, sha256, file)
    return hashes


def own_modules(names: Iterable[str], own_package: str) -> Iterator[tuple[str, Path, str]]:
    """Yield the name, the file and the hash of each module that `module_hashes` covers."""
    seen: set[str] = set()
    waiting = list(names)
    for dotted_name in waiting:  # the list grows during the loop
        for name, file in _files(dotted_name, own_package):
            if name in seen:
                continue
            seen.add(name)
            package = name if file.name == "__init__.py" else name.rpartition(".")[0]
            sha256, imported = _read(file.read_bytes(), package)
            yield name, file, sha256
            waiting += imported


def imported_names(statement: ast.Import | ast.ImportFrom, alias: ast.alias, package: str) -> Iterator[str]:
    """Yield the dotted name that one part of an import statement in `package` asks for.

    A relative import that reaches beyond the package yields nothing.
    """
    if isinstance(statement, ast.Import):
        yield alias.name
    else:
        written_name = "." * statement.level + (statement.module or "")
        with suppress(ImportError):
            module_name = resolve_name(written_name, package)
            yield f"{module_name}.{alias.name}"


def imports_within(code: ast.AST, package: str) -> Iterator[str]:
    """Yield the dotted names that the import statements within `code` ask for."""
    for node in ast.walk(code):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from imported_names(node, alias, package)


def is_installed(file: Path) -> bool:
    """Return whether a file belongs to Python itself or to an installed package."""
    in_packages = "site-packages" in file.parts or "dist-packages" in file.parts
    return in_packages or file.is_relative_to(sysconfig.get_path("stdlib"))


def without_docstrings(module: ast.Module) -> ast.Module:
    """Remove the docstrings of the module's functions and classes, in place, and return the module."""
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return module


def _files(dotted_name: str, own_package: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each of the user's modules that an import runs.

    For `a.b.c`, these are those of `a`, `a.b` and `a.b.c` that are Python files.
    """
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
    files: list[Path] = []
    if spec.origin and spec.origin.endswith(".py"):
        files.append(Path(spec.origin))
    if name != own_package and any(is_installed(path) for path in files + folders):
        return
    for file in files:
        if file.is_file():
            yield name, file
    for part in parts:
        name = f"{name}.{part}"
        for folder in folders:
            for file in (folder / part / "__init__.py", folder / f"{part}.py"):
                if file.is_file():
                    yield name, file
        folders = [folder / part for folder in folders]


@cache
def _read(source: bytes, package: str) -> tuple[str, list[str]]:
    """Return a module's hash and the names that it imports. Comments, docstrings and layout do not change the hash."""
    try:
        module = without_docstrings(ast.parse(source))
    except (SyntaxError, ValueError):  # Python says so, if the module is ever imported
        return hashlib.sha256(source).hexdigest(), []
    if ast.get_docstring(module) is not None:
        module.body = module.body[1:]
    sha256 = hashlib.sha256(ast.unparse(module).encode()).hexdigest()
    return sha256, list(imports_within(module, package))


def _refuse_outdated(name: str, sha256: str, file: Path) -> None:
    """Raise a `CvbError` if a module's file has changed since this process imported the module.

    Python goes on using the old module, and a run would record the hash of code that it never ran.
    """
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return
    if name not in _FIRST_SEEN or _FIRST_SEEN[name][0] is not spec:
        _FIRST_SEEN[name] = (spec, sha256)
    _, first_sha256 = _FIRST_SEEN[name]
    if first_sha256 != sha256:
        raise CvbError(f"The code of {file} has changed since this process imported it. Start Python again.")
