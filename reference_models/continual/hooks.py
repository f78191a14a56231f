"""Refuses a user's class whose members look like hooks, and would never be called, or be called by mistake."""

import dis
import inspect
import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import pairwise
from types import CodeType

from benchmark_builder import CvbError
from reference_models.interfaces.method import Method
from reference_models.plugins.components import Component, Setup

_OPENINGS = ("before_", "after_", "begin_", "end_", "on_", "pre_", "post_")  # of hooks, here and in other libraries
# Only these members of a model can be misspelt unnoticed. A run is refused if any other that it needs is missing.
_OPTIONAL_OF_MODELS = ("parameter_groups", "frozen_to_keep", "extend_vocabulary", "probabilities", "default_settings")
# Two thresholds on how alike two names are, by `difflib`.
_MISSPELT = 0.85
_SIMILAR = 0.7
# The hook that does the job of another library's hook, by the words in that hook's name. The first match counts.
_COUNTERPARTS = {
    r"(before|pre)_backward": "extra_loss",
    r"backward|grad": "before_update",
    r"(before|pre|begin)_\w*(step|batch|iter|update)|(step|batch|iter\w*|update)_(begin|start)": "before_update",
    r"step|batch|iter|update": "after_update",
    r"optimi[sz]er": "parameter_groups",
}
# A method's helper may have one of these names by chance, and would then be called as the hook.
_LIKELY_HELPERS = ("parameter_groups", "before_update", "after_update")


def refuse_unknown_hooks(setup: Setup) -> None:
    """Raise a `CvbError` that names the nearest hook, for a member that is probably meant as a hook.

    That is a public member that nothing uses, and whose name is nearly a hook's. In a method it is also any unused
    function whose name begins as hooks do, or any unused function at all if the class overrides nothing.
    """
    used: set[str] = set()
    for component in setup.components.values():
        used.update(_names_used(component.cls))
    if "method" in setup.components:
        _refuse_helpers_named_as_hooks(setup.method)
        _check_method(setup.method, used)
    _check_model(setup.components["model"], used)


def _refuse_helpers_named_as_hooks(method: Component) -> None:
    """Refuse a member with a hook's name that does not take the hook's arguments, or that the class calls itself."""
    members = _own_members(method.cls)
    for name in _LIKELY_HELPERS:
        if name not in members:
            continue
        arguments = list(inspect.signature(getattr(Method, name)).parameters)
        if not _takes(members[name], arguments):
            fault = "does not take those arguments"
        elif any(_reads_from_self(code, name) for _, code in _functions(method.cls)):
            fault = "is also called by the class itself"
        else:
            continue
        raise CvbError(
            f"Training calls the hook `{name}({', '.join(arguments)})`, and the `{name}` of {method.name} {fault}. "
            "If it is not meant as that hook, begin its name with an underscore."
        )


def _takes(member: object, arguments: list[str]) -> bool:
    """Return whether the member is a function that takes these arguments, and names none of them in another place."""
    if not inspect.isfunction(member):
        return False
    try:
        bound = inspect.signature(member).bind(*arguments)
    except TypeError:
        return False
    return all(given == name for name, given in bound.arguments.items() if name in arguments)


def _reads_from_self(code: CodeType, name: str) -> bool:
    """Return whether the code, or a function within it, has `self.name`."""
    for first, second in pairwise(dis.get_instructions(code)):
        loaded = first.argval if isinstance(first.argval, tuple) else (first.argval,)  # Python may load two at once
        if loaded[-1:] == ("self",) and second.opname in ("LOAD_ATTR", "LOAD_METHOD") and second.argval == name:
            return True
    return any(_reads_from_self(constant, name) for constant in code.co_consts if isinstance(constant, CodeType))


def _check_method(method: Component, used: set[str]) -> None:
    base_members = [name for name in dir(Method) if not name.startswith("_")]
    hooks = [name for name in base_members if inspect.isfunction(getattr(Method, name))]
    user_members = _own_members(method.cls)
    user_functions = {name for name, member in user_members.items() if inspect.isfunction(member)}
    inherited = _inherited_names(method.cls)
    overrides_nothing = user_functions.isdisjoint(inherited)

    for name in sorted(user_members.keys() - used - inherited):
        if name in user_functions:
            if overrides_nothing or name.startswith(_OPENINGS) or get_close_matches(name, hooks, 1, _SIMILAR):
                raise _refusal(method, name, hooks)
        elif get_close_matches(name, base_members, 1, _MISSPELT):
            raise _refusal(method, name, base_members)


def _check_model(model: Component, used: set[str]) -> None:
    unused = _own_members(model.cls).keys() - used - _inherited_names(model.cls)
    for name in sorted(unused):
        if get_close_matches(name, _OPTIONAL_OF_MODELS, 1, _MISSPELT):
            raise _refusal(model, name, list(_OPTIONAL_OF_MODELS))


def _refusal(component: Component, name: str, hooks: list[str]) -> CvbError:
    counterparts = [hook for pattern, hook in _COUNTERPARTS.items() if hook in hooks and re.search(pattern, name)]
    nearest, *_ = get_close_matches(name, hooks, 1, _MISSPELT) or counterparts or get_close_matches(name, hooks, 1, 0)
    others = ", ".join(hook for hook in hooks if hook != nearest)
    return CvbError(
        f"{component.name} has `{name}`, which is no hook, so training would never use it. The nearest is `{nearest}`; "
        f"the others are {others}. "
        "If it is not meant as a hook, begin its name with an underscore."
    )


def _is_users(cls: type) -> bool:
    """Return whether the class is a user's, and not from cvb, torch or Python."""
    return cls.__module__.partition(".")[0] not in ("reference_models", "torch", "builtins", "typing")


def _own_members(cls: type) -> dict[str, object]:
    """Return the public members that the user's classes define, by name."""
    members: dict[str, object] = {}
    for user_class in filter(_is_users, reversed(cls.__mro__)):
        for name, member in vars(user_class).items():
            if not name.startswith("_"):
                members[name] = member
    return members


def _inherited_names(cls: type) -> set[str]:
    """Return the names that the class inherits from classes that are not the user's."""
    names: set[str] = set()
    for parent in cls.__mro__:
        if not _is_users(parent):
            names.update(vars(parent))
    return names


def _names_used(cls: type) -> Iterator[str]:
    """Yield the attributes and strings that each function of the user's classes mentions, except its own name."""
    for name, code in _functions(cls):
        for mentioned in _names_in(code):
            if mentioned != name:
                yield mentioned


def _functions(cls: type) -> Iterator[tuple[str, CodeType]]:
    """Yield the name and the code of each function of the user's classes."""
    for user_class in filter(_is_users, cls.__mro__):
        for name, member in vars(user_class).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if inspect.isfunction(function):
                yield name, inspect.unwrap(function).__code__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
