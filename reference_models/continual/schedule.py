"""A stage's updates: which samples each one takes, and at which learning rate."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from math import ceil, cos, pi

from reference_models.data.samples import Sample
from reference_models.devices import processes
from reference_models.devices.runtime import seed_of
from reference_models.interfaces.method import Stage
from reference_models.settings.continual import Training
from reference_models.training.batches import shuffled_batch
from reference_models.training.plan import Plan

_WARM_FROM = 0.2
_DECAY = 0.1


def plan_stage(stage: Stage, samples: Sequence[Sample], pools_tasks: bool) -> Plan:
    """Return the plan for training a stage on the samples.

    With `training.by_group`, a task is a series of sub-stages, each with its share of the updates and its own schedule.
    """
    settings = stage.settings.training
    seed = seed_of(stage.seed, stage.number, "univqa")
    sub_stages: Sequence[Sequence[int]] = [range(len(samples))]
    if settings.by_group and not pools_tasks:
        sub_stages = _sub_stages(stage, samples)
    factor = 1.0 if pools_tasks else _length_factor(stage.task, settings)
    lengths = _lengths([len(indices) for indices in sub_stages], settings, factor)
    task_length: float = sum(lengths)
    if pools_tasks and settings.steps_per == "task":
        lengths = [sum(_updates_alone(stage.training[task], task, settings) for task in stage.order)]
        task_length = lengths[0] / len(stage.order)
    starts = [0, *accumulate(lengths)]

    def batch(update: int) -> list[int]:
        sub_stage = bisect_right(starts, update) - 1
        indices = sub_stages[sub_stage]
        positions = shuffled_batch(len(indices), settings.batch_size, seed + sub_stage, update - starts[sub_stage])
        return [indices[position] for position in positions]

    def lr_factor(update: int) -> float:
        sub_stage = bisect_right(starts, update) - 1
        return _schedule(update - starts[sub_stage], lengths[sub_stage], task_length, settings)

    return Plan(
        updates=starts[-1],
        batch_size=settings.batch_size,
        seed=seed,
        clip=settings.clip or None,
        lr_factor=lr_factor,
        accumulation=settings.accumulation,
        batch=batch,
        distributed=True,
    )


def micro_batch_size(stage: Stage) -> int:
    """Return the largest number of samples that one process trains on at a time."""
    settings = stage.settings.training
    return ceil(settings.batch_size / settings.accumulation / processes.count())


def _length_factor(task: str, settings: Training) -> float:
    return dict(settings.longer_tasks).get(task, 1.0)


def _lengths(sizes: Sequence[int], settings: Training, factor: float) -> list[int]:
    """Return the number of updates of each of a task's sub-stages. `sizes` has their numbers of samples.

    The task trains `factor` times as long as `steps` and `epochs` say.
    """
    updates = ceil(factor * settings.epochs * sum(sizes) / settings.batch_size)
    if not (settings.exact_epochs and updates):
        updates = max(updates, ceil(factor * settings.steps))
    return [ceil(updates * size / sum(sizes)) for size in sizes]


def _updates_alone(samples: Sequence[Sample], task: str, settings: Training) -> int:
    """Return the number of updates that a task with these samples gets under `finetune`."""
    sizes = [len(samples)]
    if settings.by_group:
        sizes = list(Counter(sample.group for sample in samples).values())
    return sum(_lengths(sizes, settings, _length_factor(task, settings)))


def _schedule(update: int, length: int, task_length: float, settings: Training) -> float:
    """Return the factor on the learning rate at one of `length` updates.

    The factor rises linearly until `warm_up`, and then falls to a tenth at each of `decay_at`. These two settings count
    out of `training.steps`; or, if they are `unstretched`, out of the `task_length`. The cosine schedule is that of
    transformers' trainer, except that a single update has the full rate.
    """

    def scale(setting: str) -> float:
        return task_length if setting in settings.unstretched else settings.steps

    def position(setting: str) -> float:
        return update * scale(setting) / length

    if settings.schedule == "cosine":
        if length == 1:  # a warm-up begins at 0, so the task would not be learnt at all
            return 1.0
        warm_up = ceil(settings.warm_up * length / scale("warm_up"))
        if update < warm_up:
            return update / warm_up
        return (1 + cos(pi * (update - warm_up) / (length - warm_up))) / 2
    if position("warm_up") < settings.warm_up:
        return _WARM_FROM + (1 - _WARM_FROM) * position("warm_up") / settings.warm_up
    decays = sum(position("decay_at") >= milestone for milestone in settings.decay_at)
    return _DECAY**decays


def _sub_stages(stage: Stage, samples: Sequence[Sample]) -> Sequence[Sequence[int]]:
    """Return the indices of each group's samples, in a shuffled order of groups.

    The replayed samples are dealt out to the groups in proportion to the groups' sizes.
    """
    indices_by_group: dict[str, list[int]] = {}
    replayed: list[int] = []
    for index, sample in enumerate(samples):
        if sample.task == stage.task:
            indices_by_group.setdefault(sample.group, []).append(index)
        else:
            replayed.append(index)
    rng = stage.random("groups")
    group_order = rng.sample(sorted(indices_by_group), len(indices_by_group))
    rng.shuffle(replayed)

    task_size = len(samples) - len(replayed)
    sub_stages: list[list[int]] = []
    size_so_far = 0
    start = 0
    for group in group_order:
        indices = indices_by_group[group]
        size_so_far += len(indices)
        end = len(replayed) * size_so_far // task_size
        sub_stages.append(indices + replayed[start:end])
        start = end
    return sub_stages
