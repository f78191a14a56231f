"""Refuses a user's class whose members look like hooks, and would never be called."""

import inspect
from collections.abc import Iterator
from difflib import get_close_matches
from types import CodeType

from benchmark_builder import CvbError
from reference_models.interfaces.method import Method
from reference_models.plugins.components import Component

_OPENINGS = ("before_", "after_", "begin_", "end_", "on_", "pre_", "post_")  # of hooks, here and in other libraries
# Without any other of a model's members, a run is refused.
_OPTIONAL_OF_MODELS = ("parameter_groups", "frozen_to_keep", "extend_vocabulary", "probabilities", "default_settings")
_MISSPELT, _SIMILAR = 0.85, 0.7  # how alike two names are, by `difflib`


def refuse_unknown_hooks(method: Component, model: Component) -> None:
    """Raise a `CvbError` that names the nearest hook, for a member that is probably meant as one.

    That is a public member that nothing uses, and whose name is nearly a hook's. In a method it is also any unused
    function whose name begins as hooks do, or any at all if the class overrides nothing.
    """
    members = [name for name in dir(Method) if not name.startswith("_")]
    hooks = [name for name in members if inspect.isfunction(getattr(Method, name))]
    own = _own_members(method.cls)
    used = {*_names_used(method.cls), *_names_used(model.cls)}
    inherited = _inherited_names(method.cls)
    overrides_nothing = not any(name in inherited and inspect.isfunction(value) for name, value in own.items())

    for name in sorted(own.keys() - used - inherited):
        if inspect.isfunction(own[name]):
            if overrides_nothing or name.startswith(_OPENINGS) or get_close_matches(name, hooks, 1, _SIMILAR):
                raise _refusal(method, name, hooks)
        elif get_close_matches(name, members, 1, _MISSPELT):
            raise _refusal(method, name, members)
    for name in sorted(_own_members(model.cls).keys() - used - _inherited_names(model.cls)):
        if get_close_matches(name, _OPTIONAL_OF_MODELS, 1, _MISSPELT):
            raise _refusal(model, name, list(_OPTIONAL_OF_MODELS))


def _refusal(component: Component, name: str, hooks: list[str]) -> CvbError:
    [nearest] = get_close_matches(name, hooks, 1, 0)
    return CvbError(
        f"{component.name} has `{name}`, which is no hook, so training would never use it. The nearest is `{nearest}`; "
        f"the others are {', '.join(hook for hook in hooks if hook != nearest)}. "
        "If it is not meant as a hook, begin its name with an underscore."
    )


def _is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("reference_models", "torch", "builtins", "typing")


def _own_members(cls: type) -> dict[str, object]:
    """The public members that the user's classes define."""
    classes = filter(_is_users, reversed(cls.__mro__))
    return {name: value for one in classes for name, value in vars(one).items() if not name.startswith("_")}


def _inherited_names(cls: type) -> set[str]:
    return {name for one in cls.__mro__ if not _is_users(one) for name in vars(one)}


def _names_used(cls: type) -> Iterator[str]:
    """The attributes and the strings that the functions of the user's classes mention, each but for its own name."""
    for one in filter(_is_users, cls.__mro__):
        for name, member in vars(one).items():
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if inspect.isfunction(function):
                yield from (found for found in _names_in(inspect.unwrap(function).__code__) if found != name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
