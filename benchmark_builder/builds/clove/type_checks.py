"""Refuses changes to `release_types` that a build would ignore."""

from collections.abc import Collection, Iterator

from benchmark_builder.builds import recipes
from benchmark_builder.builds.clove.recipe import FunctionRecipe
from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few, unknown
from benchmark_builder.sources.folder import Sources
from benchmark_builder.sources.readers import gqa


def refuse_unused_types(recipe: FunctionRecipe) -> None:
    """Raise a `CvbError` if the user has changed `release_types`, and the recipe does not use them."""
    if recipe.types == "release":
        return
    shipped = _shipped_types()
    changed = [f"release_types.{task}" for task, names in recipe.release_types.items() if names != shipped[task]]
    if changed:
        raise CvbError(
            f"A change to {a_few(changed)} has no effect with types={recipe.types}. "
            "Add `--set types=release`, or leave the change out."
        )


def refuse_unknown_types(recipe: FunctionRecipe, sources: Sources) -> None:
    """Raise a `CvbError` for a type in `release_types` that is neither shipped nor that of any GQA question.

    The questions are read only until every type that the user added has been seen.
    """
    known = {name for names in _shipped_types().values() for name in names}
    added: dict[str, str] = {}  # the task of each type that the user added
    for task, names in recipe.release_types.items():
        for name in names:
            if name not in known:
                added[name] = task
    if not added:
        return
    for path in _question_files(sources):
        unseen = sorted(added.keys() - known)
        log.info(f"Looking in {path} for questions of the type {a_few(unseen)}.")
        for rows in gqa.read_questions(sources, path):
            known.update(gqa.with_types(rows[["types"]])["detailed_type"].dropna().unique())
            if known.issuperset(added):
                return
    raise _unknown_types_error({name: task for name, task in added.items() if name not in known}, known)


def _shipped_types() -> dict[str, list[str]]:
    return recipes.resolve("clove-function", FunctionRecipe, None, {}, sample=False).release_types


def _question_files(sources: Sources) -> Iterator[str]:
    """Yield the paths of GQA's question files, the smallest first."""
    for upstream in ("val", "train"):
        yield gqa.balanced_file(upstream)
    for upstream in ("val", "train"):
        yield from gqa.unbalanced_files(sources, upstream)


def _unknown_types_error(tasks_by_type: dict[str, str], known: Collection[str]) -> CvbError:
    lines = []
    for name, task in tasks_by_type.items():
        lines.append(f"release_types.{task}: {unknown('question type', name, sorted(known))}")
    lines.append("A type must be in the shipped lists, or be the `types.detailed` of a GQA question in the sources.")
    return CvbError("\n".join(lines))
