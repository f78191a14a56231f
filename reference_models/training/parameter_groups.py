"""The optimizer's parameter groups, with the checks on the groups that a method has chosen."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any

from torch import Tensor

from benchmark_builder import CvbError
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.vqa_model import VqaModel

# AdamW ignores a key that it does not know, so a misspelt key would leave the default in force.
_KEYS = ("params", "lr", "weight_decay", "betas", "eps", "amsgrad", "name")


def chosen_groups(method: Method, stage: Stage, model: VqaModel) -> list[dict[str, Any]]:
    """Return the stage's parameter groups. Raise a `CvbError` for a mistake in the groups of a method's own hook.

    What the model's own groups do is no mistake, so a method can always build on them. Frozen parameters are taken out.
    """
    model_groups = Method.parameter_groups(method, stage, model)
    if type(method).parameter_groups is Method.parameter_groups:
        return model_groups
    model_groups = _as_lists(model_groups, f"{type(model).__name__}.parameter_groups")
    hook = f"{type(method).__name__}.parameter_groups"
    groups = _as_lists(type(method).parameter_groups(method, stage, model), hook)
    _check_groups(groups, model_groups, hook)
    _check_parameters(groups, model_groups, model, hook)
    for group in groups:
        group["params"] = [parameter for parameter in group["params"] if parameter.requires_grad]
    return groups


def _as_lists(groups: Any, hook: str) -> list[dict[str, Any]]:
    """Return a copy of the groups in which each group's `params` is a list of tensors."""
    form = f'{hook} must return a list of groups, such as [{{"params": list(model.parameters()), "lr": 1e-3}}].'
    if not isinstance(groups, Iterable):
        raise CvbError(form)
    copies = []
    for group in groups:
        if not isinstance(group, Mapping) or not isinstance(group.get("params"), Iterable):
            raise CvbError(form)
        given = group["params"]
        if isinstance(given, Set):
            raise CvbError(f"{hook} gives parameters as a set, whose order differs when a run resumes. Use a list.")
        parameters = [given] if isinstance(given, Tensor) else list(given)
        if not all(isinstance(parameter, Tensor) for parameter in parameters):
            raise CvbError(form)
        copies.append({**group, "params": parameters})
    return copies


def _check_groups(groups: list[dict[str, Any]], model_groups: list[dict[str, Any]], hook: str) -> None:
    """Refuse an empty group, and a key that the optimizer would ignore."""
    empty_numbers = [number for number, group in enumerate(groups, 1) if not group["params"]]
    if len(empty_numbers) > sum(not group["params"] for group in model_groups):
        raise CvbError(
            f"Group {empty_numbers[-1]} of {hook} has no parameters. Check how they are chosen, or leave the group out."
        )
    known_keys = set(_KEYS).union(*model_groups)
    for number, group in enumerate(groups, 1):
        for key in group:
            if key not in known_keys:
                raise CvbError(f"Group {number} of {hook} has the key {key!r}. Choose from {', '.join(_KEYS)}.")


def _check_parameters(
    groups: list[dict[str, Any]], model_groups: list[dict[str, Any]], model: VqaModel, hook: str
) -> None:
    """Refuse a parameter that is not the model's, that is listed twice, or that is left out."""
    names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
    counts = Counter(parameter for group in groups for parameter in group["params"])
    for parameter, count in counts.items():
        if parameter not in names:
            raise CvbError(
                f"{hook} lists a tensor of the shape {tuple(parameter.shape)} that is no parameter of the model, so no "
                "checkpoint would hold it. Add it to the model in `extend_model`."
            )
        if count > 1:
            raise CvbError(f"{hook} lists {names[parameter]} {count} times. Put each parameter in one group.")
    for group in model_groups:
        for parameter in group["params"]:
            if parameter in names and parameter.requires_grad and parameter not in counts:
                raise CvbError(
                    f"{hook} leaves out {names[parameter]}. To keep a parameter as it is, put it in a group with "
                    '"lr": 0, or freeze it in `extend_model`.'
                )
