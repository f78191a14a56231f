"""A hash of a user's class, by which a run notices that its code has changed."""

import ast
import hashlib
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType

from reference_models.plugins.imported_code import (
    imported_names,
    imports_within,
    is_installed,
    module_hashes,
    without_docstrings,
)

_LIBRARIES = {"builtins", "abc", "typing", "torch", "reference_models"}


def code_hash(cls: type) -> str:
    """SHA-256 of all that `source_hash` covers, of the statements that change it, and of the user's imported modules.

    Without any of the last two it equals `source_hash`, which is what a run of format version 2 has recorded.
    """
    statements, imported = _surroundings(cls)
    modules = module_hashes(imported, own_package=cls.__module__.partition(".")[0])
    if not statements and not modules:
        return source_hash(cls)
    return hashlib.sha256(repr([source_hash(cls), statements, sorted(modules.items())]).encode()).hexdigest()


@cache
def source_hash(cls: type) -> str:
    """SHA-256 of a class, of its own parents, and of the definitions in their files that they use.

    Comments, docstrings, layout and the rest of the file do not count. Neither does code that it imports.
    """
    return hashlib.sha256(repr([part for one in _own_classes(cls) for part in _source_of(one)]).encode()).hexdigest()


def _own_classes(cls: type) -> list[type]:
    return [one for one in cls.__mro__ if one.__module__.partition(".")[0] not in _LIBRARIES]


def _source_of(cls: type) -> Iterator[object]:
    if found := _definitions_of(cls):
        yield from map(ast.unparse, _with_what_they_use(*found))
        return
    # Typed at a prompt, so only the compiled code is left.
    yield from (part for one in _functions_of(cls) for part in _compiled(one.__code__))
    yield from (one for one in vars(cls).items() if isinstance(one[1], int | float | str) and one[0][:2] != "__")


def _definitions_of(cls: type) -> tuple[list[ast.stmt], ast.Module] | None:
    """The definitions of the class's name in its file, and that file; or None if there is no source."""
    files = [getattr(sys.modules.get(cls.__module__), "__file__", "")]
    files += [one.__code__.co_filename for one in _functions_of(cls)]
    for file in filter(None, files):
        linecache.checkcache(file)
        module = without_docstrings(ast.parse("".join(linecache.getlines(file))))
        classes = [one for one in ast.walk(module) if isinstance(one, ast.ClassDef) and one.name == cls.__name__]
        if classes:
            return [*classes], module
    return None


@cache
def _surroundings(cls: type) -> tuple[list[str], list[str]]:
    """What `source_hash` leaves out: statements that change what the class uses, and the names that it imports."""
    statements: list[str] = []
    imported: list[str] = []
    for one in _own_classes(cls):
        loaded = sys.modules.get(one.__module__)
        file = getattr(loaded, "__file__", None)
        if file and is_installed(Path(file)) and one.__module__.partition(".")[0] != cls.__module__.partition(".")[0]:
            continue  # a parent from a library
        if not file:  # a notebook's imports are in other cells
            imported += _modules_of_globals(one)
        if found := _definitions_of(one):
            definitions, module = found
            used = _with_what_they_use(definitions, module)
            more = _all_changing(used, module)
            statements += [ast.unparse(statement) for statement in more if statement not in used]
            imported += _imports_for([*used, *more], module, getattr(loaded, "__package__", None) or "")
    return statements, imported


def _all_changing(used: list[ast.stmt], module: ast.Module) -> list[ast.stmt]:
    """The statements that change what the `used` ones use, with all that those statements use or are changed by."""
    more: list[ast.stmt] = []
    while changing := _changing([*used, *more], module):
        more = _with_what_they_use([*more, *changing], module)
    return more


def _changing(used: list[ast.stmt], module: ast.Module) -> list[ast.stmt]:
    """The module's other statements that set or alter a global name of the `used` ones, as `WEIGHTS["kd"] = 2` does."""
    wanted = _global_names(used)
    assigned = {name for one in used if isinstance(one, ast.Assign | ast.AnnAssign) for name in _names(one, ast.Store)}

    def changes(node: ast.AST) -> bool:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            return _base_name(node) in wanted
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            return _base_name(node.value.func) in assigned
        return isinstance(node, ast.FunctionDef) and node.name in wanted

    others = [one for one in module.body if one not in used and not isinstance(one, ast.FunctionDef | ast.ClassDef)]
    return [one for one in others if any(map(changes, ast.walk(one)))]


def _imports_for(used: list[ast.stmt], module: ast.Module, package: str) -> Iterator[str]:
    """The dotted names that the `used` statements import themselves, or take from the module's imports."""
    for statement in used:
        yield from imports_within(statement, package)
    wanted = {"*"}.union(*(_names(statement, ast.Load) for statement in used))
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) in wanted:
                    yield from imported_names(node, alias, package)


def _modules_of_globals(cls: type) -> Iterator[str]:
    """The names of the modules that the class's methods name, or whose functions and classes they name."""
    for function in _functions_of(cls):
        for value in map(function.__globals__.get, function.__code__.co_names):
            if inspect.ismodule(value):
                yield value.__name__
            elif inspect.isfunction(value) or inspect.isclass(value):
                yield value.__module__


def _global_names(statements: list[ast.stmt]) -> set[str]:
    """The names that the statements take from their module, and not from a function's own variables."""
    tables = []
    for statement in statements:
        with suppress(SyntaxError):  # a `nonlocal` in a class that a function defines
            tables.append(symtable.symtable(ast.unparse(statement), "", "exec"))
    for table in tables:
        tables += table.get_children()
    return {symbol.get_name() for table in tables for symbol in table.get_symbols() if symbol.is_global()}


def _base_name(node: ast.expr) -> str | None:
    """The `a` of `a.b[c]`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _functions_of(cls: type) -> list[FunctionType]:
    return [one for one in map(_function, vars(cls).values()) if one and one.__module__ == cls.__module__]


def _function(member: object) -> FunctionType | None:
    member = getattr(member, "__func__", member)  # of a class method or a static one
    return inspect.unwrap(member) if inspect.isfunction(member) else None


def _compiled(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _compiled(constant)
        else:
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _with_what_they_use(definitions: list[ast.stmt], module: ast.Module) -> list[ast.stmt]:
    """The definitions, then the module's functions, classes and constants that they name, and so on."""
    by_name: dict[str, list[ast.stmt]] = {}
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            by_name.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for name in _names(statement, ast.Store):
                by_name.setdefault(name, []).append(statement)
    used: list[ast.stmt] = [*definitions]
    for statement in used:
        for name in sorted(_names(statement, ast.Load)):
            used += [one for one in by_name.pop(name, []) if one not in used]
    return used


def _names(statement: ast.stmt, kind: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, kind)}
