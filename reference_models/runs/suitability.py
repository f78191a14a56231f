"""Refuses, before any work, a run that could not be scored or whose model would not see the whole question."""

from collections.abc import Sequence

from benchmark_builder import CvbError, Manifest
from benchmark_builder.core.errors import a_few
from benchmark_builder.scoring.rules.choosing import rule_names
from benchmark_builder.scoring.rules.suggesting import unfit_tasks
from reference_models.devices.runtime import log
from reference_models.plugins.components import Setup


def check_rules(manifest: Manifest, split: str, tasks: Sequence[str], has_begun: bool) -> None:
    """Refuse a new run on references that do not suit the default rule. A run that has begun only gets a warning."""
    findings = " ".join(unfit_tasks(manifest, split, tasks=tasks))
    if not findings:
        return
    if has_begun:
        log.warning(
            f"{findings} This run has begun, so it goes on, and its scores.json has the rule "
            f"{manifest.info.scoring.accuracy} as before. `cvb score --accuracy` scores its answers by another rule."
        )
        return
    if manifest.origin == "user" and not manifest.info.is_from_own_recipe:
        remedy = (
            "Import the table again with that flag, since --accuracy belongs to `cvb import`. That keeps its features."
        )
    else:
        remedy = "Name the rule under [scoring] in the recipe, and build again with --overwrite."
    raise CvbError(f"A run on {manifest.name} could not be scored, so none was started. {findings} {remedy}")


def rules_of_begun_run(manifest: Manifest, split: str) -> dict[str, str] | None:
    """Return the `accuracy` that scores a run by the manifest's rules even where `check_rules` has warned of them."""
    return rule_names(manifest) if unfit_tasks(manifest, split) else None


def require_validation(manifest: Manifest, order: str | Sequence[str] | None) -> None:
    """Refuse a manifest without validation episodes, or without validation rows for a task of the order."""
    if manifest.kind == "asking":
        if not manifest.has_table("val_episodes"):
            raise CvbError(f"{manifest.name} has no validation episodes. {_way_to_validation(manifest)}")
        return
    tasks = list(manifest.tasks) if order is None else manifest.order(order)
    lacking = [task.name for task in manifest.info.tasks if task.name in tasks and not task.rows.get("val")]
    if len(lacking) == len(tasks):
        raise CvbError(f"{manifest.name} has no validation rows. {_way_to_validation(manifest)}")
    if lacking:
        raise CvbError(
            f"{manifest.name} has no validation rows of {a_few(lacking)}. {_way_to_validation(manifest)} "
            "Or give an order of the other tasks."
        )


def _way_to_validation(manifest: Manifest) -> str:
    """Return the sentence that says how a manifest of this origin gets validation rows, or episodes."""
    recipe = manifest.info.recipe
    is_few_shot = manifest.kind == "asking"
    if manifest.origin == "release":
        return f"A release has only the authors' splits. `cvb build {manifest.protocol}` makes one with validation."
    if manifest.origin == "user" and not manifest.info.is_from_own_recipe:
        if is_few_shot:
            return "A build from a recipe draws them, and `cvb new` writes a recipe for your table."
        return "Write `val` in the split column of some training rows of each task, and import the table again."
    splits = recipe.get("splits", {})
    if "sizes" in recipe and not is_few_shot:
        flags = f"--set sizes.val={max(1, recipe['sizes']['train'] // 10)}"
    elif splits.get("shares"):
        flags = "--set splits.shares.train=0.7 --set splits.shares.val=0.15 --set splits.shares.test=0.15"
    elif "sources" in recipe or is_few_shot:
        share = min(0.5, 2 * (splits.get("val_share") or 0.05))
        flags = f"--set splits.val_share={share:g}"
    else:
        return "Its recipe takes them from the sources' own validation images, so build it from more of the sources."
    if is_few_shot:
        flags += " --set episodes.val_runs=1"
    return f"Add `{flags}` to its `cvb build` command, and build it into another --out."


def check_options(setup: Setup, manifest: Manifest, roles: Sequence[str] = ("model", "method")) -> None:
    """Refuse a model or a method that would drop the manifest's options or hints."""
    columns = " and ".join(name for name in ("choices", "hint") if manifest.has_column(name))
    prompting = manifest.info.prompting
    for role, component in setup.components.items():
        if role not in roles or getattr(component.cls, "takes_options", True):
            continue
        if columns:
            other = "--model vlm" if role == "model" else "a method that replays stored samples, such as real-rnd"
            raise CvbError(f"{component.name} cannot use the {columns} of {manifest.name}'s questions. Use {other}.")
        if role == "model" and (prompting.whole_prompts or prompting.detects_wording):
            log.warning(
                f"Some questions of {manifest.name} hold an instruction or options. {component.name} is made for "
                "short questions, and may cut or misread these. --model vlm reads them whole."
            )
