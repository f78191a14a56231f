"""Just enough English to match an object's name."""

from functools import cache


@cache
def forms(name: str) -> frozenset[str]:
    """A name and its regular plurals, lower-cased."""
    name = name.strip().lower()
    plurals = {
        name + "s",
        name + "es",
        name.removesuffix("y") + "ies",
        name.removesuffix("e").removesuffix("f") + "ves",
    }
    return frozenset({name, *plurals})
