"""A stage's updates: which samples each one takes, and at which learning rate."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import ceil

from reference_models.continual.method import Stage
from reference_models.continual.samples import Sample
from reference_models.continual.settings import Training
from reference_models.fitting import Plan, shuffled_batch
from reference_models.runtime import seed_of

_WARM_FROM, _DECAY = 0.2, 0.1


def plan_stage(stage: Stage, samples: Sequence[Sample], by_group: bool) -> Plan:
    """With `by_group`, the stage is a series of sub-stages, each with its share of the updates and a whole schedule."""
    settings, seed = stage.settings.training, seed_of(stage.seed, stage.number, "univqa")
    parts = _sub_stages(stage, samples) if by_group else [range(len(samples))]
    updates = max(settings.updates, ceil(settings.epochs * len(samples) / settings.batch_size))
    lengths = [ceil(updates * len(part) / len(samples)) for part in parts]
    starts = [0, *accumulate(lengths)]

    def batch(update: int) -> list[int]:
        at = bisect_right(starts, update) - 1
        places = shuffled_batch(len(parts[at]), settings.batch_size, seed + at, update - starts[at])
        return [parts[at][place] for place in places]

    def rate(update: int) -> float:
        at = bisect_right(starts, update) - 1
        return rate_factor((update - starts[at]) * settings.updates / lengths[at], settings)

    return Plan(starts[-1], settings.batch_size, seed, settings.clip, rate, batch=batch)


def rate_factor(update: float, settings: Training) -> float:
    """A linear warm-up, then a tenth at each of `decay_at`."""
    if update < settings.warm_up:
        return _WARM_FROM + (1 - _WARM_FROM) * update / settings.warm_up
    return _DECAY ** sum(update >= at for at in settings.decay_at)


def _sub_stages(stage: Stage, samples: Sequence[Sample]) -> Sequence[Sequence[int]]:
    """The places of each group's samples, in a shuffled order of groups. Replayed ones are dealt out in proportion."""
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
