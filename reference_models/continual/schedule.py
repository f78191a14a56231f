"""A stage's updates: which samples each one takes, and at which learning rate."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import ceil

from reference_models.data.samples import Sample
from reference_models.devices import processes
from reference_models.devices.runtime import seed_of
from reference_models.interfaces.method import Stage
from reference_models.settings.continual import Training
from reference_models.training.loop import Plan, shuffled_batch

_WARM_FROM, _DECAY = 0.2, 0.1


def plan_stage(stage: Stage, samples: Sequence[Sample], pools_tasks: bool) -> Plan:
    """With `training.by_group`, one task is a series of sub-stages, each with its share of updates and own schedule."""
    settings, seed = stage.settings.training, seed_of(stage.seed, stage.number, "univqa")
    parts = _sub_stages(stage, samples) if settings.by_group and not pools_tasks else [range(len(samples))]
    lengths = _lengths(list(map(len, parts)), settings)
    task_length: float = sum(lengths)
    if pools_tasks and settings.updates_per == "task":
        lengths = [sum(_updates_alone(stage.training[task], settings) for task in stage.order)]
        task_length = lengths[0] / len(stage.order)
    starts = [0, *accumulate(lengths)]

    def batch(update: int) -> list[int]:
        at = bisect_right(starts, update) - 1
        indices = shuffled_batch(len(parts[at]), settings.batch_size, seed + at, update - starts[at])
        return [parts[at][index] for index in indices]

    def lr_factor(update: int) -> float:
        at = bisect_right(starts, update) - 1
        return _schedule(update - starts[at], lengths[at], task_length, settings)

    options = {"accumulation": settings.accumulation, "batch": batch, "distributed": True}
    return Plan(starts[-1], settings.batch_size, seed, settings.clip or None, lr_factor, **options)


def micro_batch_size(stage: Stage) -> int:
    """The most samples of its own that one process trains on at a time."""
    settings = stage.settings.training
    return ceil(settings.batch_size / settings.accumulation / processes.count())


def _lengths(sizes: Sequence[int], settings: Training) -> list[int]:
    """The updates of each of a task's sub-stages, given their numbers of samples."""
    updates = ceil(settings.epochs * sum(sizes) / settings.batch_size)
    if not (settings.exact_epochs and updates):
        updates = max(updates, settings.updates)
    return [ceil(updates * size / sum(sizes)) for size in sizes]


def _updates_alone(samples: Sequence[Sample], settings: Training) -> int:
    """The updates that a task with these samples gets under `finetune`."""
    sizes = list(Counter(sample.group for sample in samples).values()) if settings.by_group else [len(samples)]
    return sum(_lengths(sizes, settings))


def _schedule(update: int, length: int, task_length: float, settings: Training) -> float:
    """The factor on the learning rate at one of `length` updates: a linear warm-up, then a tenth at each of `decay_at`.

    Those two settings count out of `training.updates`; or, if they are `unstretched`, out of the `task_length`.
    """

    def position(name: str) -> float:
        return update * (task_length if name in settings.unstretched else settings.updates) / length

    if position("warm_up") < settings.warm_up:
        return _WARM_FROM + (1 - _WARM_FROM) * position("warm_up") / settings.warm_up
    return _DECAY ** sum(position("decay_at") >= at for at in settings.decay_at)


def _sub_stages(stage: Stage, samples: Sequence[Sample]) -> Sequence[Sequence[int]]:
    """The indices of each group's samples, in a shuffled order of groups. Replayed ones are dealt out in proportion."""
    groups: dict[str, list[int]] = {}
    replayed: list[int] = []
    rng = stage.random("groups")
    for at, sample in enumerate(samples):
        (groups.setdefault(sample.group, []) if sample.task == stage.task else replayed).append(at)
    parts = [groups[name] for name in rng.sample(sorted(groups), len(groups))]
    rng.shuffle(replayed)
    own = len(samples) - len(replayed)
    cuts = [0, *(len(replayed) * size // own for size in accumulate(map(len, parts)))]
    return [part + replayed[start:end] for part, (start, end) in zip(parts, pairwise(cuts), strict=True)]
