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
    """Return the SHA-256 of a class's code and of the user's code around it.

    The hash covers all that `source_hash` covers, the statements that change that code, and the user's modules that it
    imports. Without such statements and modules the hash equals `source_hash`.
    """
    statements, imported = _surroundings(cls)
    modules = module_hashes(imported, own_package=_top_package(cls))
    if not statements and not modules:
        return source_hash(cls)
    parts = [source_hash(cls), statements, sorted(modules.items())]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def source_hash(cls: type) -> str:
    """Return the SHA-256 of a class, of the user's classes among its parents, and of what they use in their files.

    Comments, docstrings, layout and the rest of the file do not count. Neither does imported code.
    """
    parts: list[object] = []
    for user_class in _own_classes(cls):
        parts.extend(_source_of(user_class))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def has_unchanged_source(cls: type) -> bool:
    """Return whether the class's files still have the code that this process has hashed."""
    return source_hash.__wrapped__(cls) == source_hash(cls)


def statements_in_cells(cls: type) -> list[ast.stmt]:
    """Return the statements that the hash of a notebook's class covers, with the imports of their cells.

    The statements of a parent's cell come first. A class without source has none.
    """
    statements: list[ast.stmt] = []
    for user_class in reversed(_own_classes(cls)):
        source = _definitions_of(user_class) if user_class.__module__ == cls.__module__ else None
        if source is None:
            if user_class is cls:
                return []
            continue
        definitions, module = source
        used = _with_what_they_use(definitions, module)
        imports = [statement for statement in module.body if isinstance(statement, ast.Import | ast.ImportFrom)]
        earlier = {ast.unparse(statement) for statement in statements}
        for statement in sorted({*imports, *used, *_all_changing(used, module)}, key=lambda node: node.lineno):
            if ast.unparse(statement) not in earlier:
                statements.append(statement)
    return statements


def globals_of(cls: type, statements: list[ast.stmt]) -> dict[str, object]:
    """Return the values of the global names that a class's `statements` read and do not define themselves."""
    namespace = _functions_of(cls)[0].__globals__
    defined = symtable.symtable("\n".join(map(ast.unparse, statements)), "", "exec").get_symbols()
    own_names = {symbol.get_name() for symbol in defined if symbol.is_assigned() or symbol.is_imported()}
    return {name: namespace[name] for name in sorted(_global_names(statements) - own_names) if name in namespace}


def _own_classes(cls: type) -> list[type]:
    """Return the class and its ancestors, without those that come from the `_LIBRARIES`."""
    return [ancestor for ancestor in cls.__mro__ if _top_package(ancestor) not in _LIBRARIES]


def _top_package(cls: type) -> str:
    """Return the `a` for a class of the module `a.b.c`."""
    return cls.__module__.partition(".")[0]


def _source_of(cls: type) -> Iterator[object]:
    """Yield the parts of one class that `source_hash` covers."""
    source = _definitions_of(cls)
    if source is not None:
        definitions, module = source
        for statement in _with_what_they_use(definitions, module):
            yield ast.unparse(statement)
        return
    # The class was typed at a prompt, so only the compiled code is left.
    for function in _functions_of(cls):
        yield from _compiled(function.__code__)
    for name, value in vars(cls).items():
        if isinstance(value, int | float | str) and not name.startswith("__"):
            yield name, value


def _definitions_of(cls: type) -> tuple[list[ast.stmt], ast.Module] | None:
    """Return the definitions of the class's name in its file, and the parsed file; or None if there is no source."""
    files = [getattr(sys.modules.get(cls.__module__), "__file__", "")]
    files += [function.__code__.co_filename for function in _functions_of(cls)]
    for file in files:
        if not file:
            continue
        linecache.checkcache(file)
        source = "".join(linecache.getlines(file))
        module = without_docstrings(ast.parse(source))
        definitions: list[ast.stmt] = [
            node for node in ast.walk(module) if isinstance(node, ast.ClassDef) and node.name == cls.__name__
        ]
        if definitions:
            return definitions, module
    return None


@cache
def _surroundings(cls: type) -> tuple[list[str], list[str]]:
    """Return what `source_hash` leaves out: the statements that change what the class uses, and the imported names.

    For a class without source, the compiled code of its properties stands in place of the statements.
    """
    statements: list[str] = []
    imported: list[str] = []
    for user_class in _own_classes(cls):
        loaded_module = sys.modules.get(user_class.__module__)
        file = getattr(loaded_module, "__file__", None)
        if file and is_installed(Path(file)) and _top_package(user_class) != _top_package(cls):
            continue  # a parent from a library
        if not file:  # a notebook's imports are in other cells
            imported += _modules_of_globals(user_class)
        source = _definitions_of(user_class)
        if source is None:
            for member in vars(user_class).values():
                if isinstance(member, property) and isinstance(member.fget, FunctionType):
                    statements.append(repr(list(_compiled(member.fget.__code__))))
            continue
        definitions, module = source
        used = _with_what_they_use(definitions, module)
        changing = _all_changing(used, module)
        statements += [ast.unparse(statement) for statement in changing if statement not in used]
        package = getattr(loaded_module, "__package__", None) or ""
        imported += _imports_for([*used, *changing], module, package)
    return statements, imported


def _all_changing(used: list[ast.stmt], module: ast.Module) -> list[ast.stmt]:
    """Return the statements that change what the `used` statements use, with all that they use or are changed by."""
    collected: list[ast.stmt] = []
    while True:
        changing = _changing([*used, *collected], module)
        if not changing:
            return collected
        collected = _with_what_they_use([*collected, *changing], module)


def _changing(used: list[ast.stmt], module: ast.Module) -> list[ast.stmt]:
    """Return the module's other statements that set or alter a global name of the `used` statements.

    An example is `WEIGHTS["kd"] = 2`, or the call of one of the module's functions that does so.
    """
    global_names = _global_names(used)
    assigned_names: set[str] = set()
    for statement in used:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            assigned_names |= _names(statement, ast.Store)

    def calls_a_changing_function(statement: ast.stmt) -> bool:
        for function in _with_what_they_use([statement], module):
            if isinstance(function, ast.FunctionDef) and function not in used:
                constants = assigned_names & _global_names([function])
                if _changes(function, names=constants, objects=constants):
                    return True
        return False

    changing: list[ast.stmt] = []
    for statement in module.body:
        if statement in used or isinstance(statement, ast.FunctionDef | ast.ClassDef):
            continue
        if _changes(statement, names=global_names, objects=assigned_names) or calls_a_changing_function(statement):
            changing.append(statement)
    return changing


def _changes(statement: ast.stmt, names: set[str], objects: set[str]) -> bool:
    """Return whether the statement sets or deletes one of the `names`, or calls a method of one of the `objects`."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            is_change = _base_name(node) in names
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            is_change = _base_name(node.value.func) in objects
        else:
            is_change = isinstance(node, ast.FunctionDef) and node.name in names
        if is_change:
            return True
    return False


def _imports_for(used: list[ast.stmt], module: ast.Module, package: str) -> Iterator[str]:
    """Yield the dotted names that the `used` statements import themselves, or take from the module's imports."""
    needed_names = {"*"}  # `from x import *` may give any name
    for statement in used:
        yield from imports_within(statement, package)
        needed_names |= _names(statement, ast.Load)
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                bound_name = alias.asname or alias.name.partition(".")[0]
                if bound_name in needed_names:
                    yield from imported_names(node, alias, package)


def _modules_of_globals(cls: type) -> Iterator[str]:
    """Yield the names of the modules that the class's methods name, or whose functions and classes they name."""
    for function in _functions_of(cls):
        for name in function.__code__.co_names:
            value = function.__globals__.get(name)
            if inspect.ismodule(value):
                yield value.__name__
            elif inspect.isfunction(value) or inspect.isclass(value):
                yield value.__module__


def _global_names(statements: list[ast.stmt]) -> set[str]:
    """Return the names that the statements take from their module, and not from a function's own variables."""
    tables = []
    for statement in statements:
        with suppress(SyntaxError):  # a `nonlocal` in a class that a function defines
            tables.append(symtable.symtable(ast.unparse(statement), "", "exec"))
    names: set[str] = set()
    for table in tables:  # the list grows during the loop
        tables += table.get_children()
        names.update(symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    return names


def _base_name(node: ast.expr) -> str | None:
    """Return the `a` of `a.b[c]`, or None if the expression does not begin with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _functions_of(cls: type) -> list[FunctionType]:
    """Return the functions behind the class's own methods, if they were written in the class's module."""
    functions = []
    for member in vars(cls).values():
        function = _function(member)
        if function and function.__module__ == cls.__module__:
            functions.append(function)
    return functions


def _function(member: object) -> FunctionType | None:
    """Return the function behind a class's member, without its decorators, or None if the member is no method."""
    member = getattr(member, "__func__", member)  # of a class method or a static one
    return inspect.unwrap(member) if inspect.isfunction(member) else None


def _compiled(code: CodeType) -> Iterator[object]:
    """Yield the instructions, names and constants of compiled code, in a form whose `repr` is always the same."""
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _compiled(constant)
        elif isinstance(constant, frozenset):
            yield sorted(repr(item) for item in constant)
        else:
            yield constant


def _with_what_they_use(definitions: list[ast.stmt], module: ast.Module) -> list[ast.stmt]:
    """Return the definitions, then the module's functions, classes and constants that they name, and so on."""
    by_name: dict[str, list[ast.stmt]] = {}
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            by_name.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for name in _names(statement, ast.Store):
                by_name.setdefault(name, []).append(statement)
    used = list(definitions)
    for statement in used:  # the list grows during the loop
        for name in sorted(_names(statement, ast.Load)):
            used += [definition for definition in by_name.pop(name, []) if definition not in used]
    return used


def _names(statement: ast.stmt, kind: type[ast.expr_context]) -> set[str]:
    """Return the names that a statement reads, if `kind` is `ast.Load`, or that it sets, if `kind` is `ast.Store`."""
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, kind)}
