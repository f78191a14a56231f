"""How much of each earlier task a replay method gets, and which real samples it keeps."""

from collections import Counter
from collections.abc import Sequence

from reference_models.data.samples import Sample
from reference_models.interfaces.method import Stage


def quota(stage: Stage, earlier: Stage, share: float, total: int) -> int:
    """Return how many samples an earlier task gets of a memory of `total` samples.

    If `total` is 0, the memory has `share` times the current task's size.
    """
    if total:
        return total // len(stage.earlier)
    return stage.quota(share, earlier)


def groups_in_turn(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples, one of each group in turn. So the first N, for any N, are spread evenly over the groups."""
    counts: Counter[str] = Counter()

    def turn(sample: Sample) -> int:
        counts[sample.group] += 1
        return counts[sample.group]

    return sorted(samples, key=turn)


def remembered(stage: Stage, share: float, total: int) -> list[Sample]:
    """Return the real samples that a stage keeps of all earlier tasks, as `real-rnd` does.

    The memory has `total` samples or, if that is 0, `share` times the current task's size.
    """
    return [sample for earlier in stage.earlier for sample in remembered_of(stage, earlier, share, total)]


def remembered_of(stage: Stage, earlier: Stage, share: float, total: int) -> list[Sample]:
    """Return the samples that a stage keeps of one earlier task. They are always among those of the stage before."""
    shuffled = earlier.random("memory").sample(earlier.samples, len(earlier.samples))
    return groups_in_turn(shuffled)[: quota(stage, earlier, share, total)]
