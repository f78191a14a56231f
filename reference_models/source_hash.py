"""A hash of a user's class, by which a run notices that its code has changed."""

import ast
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType

_LIBRARIES = {"builtins", "abc", "typing", "torch", "reference_models"}


@cache
def source_hash(cls: type) -> str:
    """SHA-256 of a class, of its own parents, and of the definitions in their files that they use.

    Comments, docstrings, layout and the rest of the file do not count. Neither does code that it imports.
    """
    own = [one for one in cls.__mro__ if one.__module__.partition(".")[0] not in _LIBRARIES]
    return hashlib.sha256(repr([part for one in own for part in _source_of(one)]).encode()).hexdigest()


def _source_of(cls: type) -> Iterator[object]:
    functions = [one for one in map(_function, vars(cls).values()) if one and one.__module__ == cls.__module__]
    files = [getattr(sys.modules.get(cls.__module__), "__file__", ""), *(one.__code__.co_filename for one in functions)]
    for file in filter(None, files):
        linecache.checkcache(file)
        module = _without_docstrings(ast.parse("".join(linecache.getlines(file))))
        if found := [one for one in ast.walk(module) if isinstance(one, ast.ClassDef) and one.name == cls.__name__]:
            yield from map(ast.unparse, _with_what_they_use(found, module))
            return
    # Typed at a prompt, so only the compiled code is left.
    yield from (part for one in functions for part in _compiled(one.__code__))
    yield from (one for one in vars(cls).items() if isinstance(one[1], int | float | str) and one[0][:2] != "__")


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


def _with_what_they_use(definitions: list[ast.ClassDef], module: ast.Module) -> list[ast.stmt]:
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


def _without_docstrings(module: ast.Module) -> ast.Module:
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return module
