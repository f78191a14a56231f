"""Regular English plurals, for matching the names of objects."""

from functools import cache


@cache
def with_plurals(name: str) -> frozenset[str]:
    """Return the name in lower case, and every plural that a regular rule could give it. Most are not real words."""
    name = name.strip().lower()
    plurals = {
        name + "s",
        name + "es",
        name.removesuffix("y") + "ies",
        name.removesuffix("e").removesuffix("f") + "ves",
    }
    return frozenset({name, *plurals})
