"""Real-rnd: replays a few real samples of each earlier task, drawn at random."""

from collections.abc import Sequence

from reference_models.continual.method import Method, Stage
from reference_models.continual.samples import Sample
from reference_models.continual.univqa import UniVQA


def remembered(stage: Stage, share: float) -> list[Sample]:
    """Each task is shuffled once, so what a stage has of it is a part of what the last one had."""
    samples = []
    for earlier in stage.earlier:
        shuffled = earlier.random("memory").sample(earlier.samples, len(earlier.samples))
        samples += shuffled[: stage.quota(share, earlier)]
    return samples


class RealRnd(Method):
    def before_task(self, stage: Stage, model: UniVQA) -> Sequence[Sample]:
        return remembered(stage, stage.settings.memory.share)
