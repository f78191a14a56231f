"""Real-rnd: replays a few real samples of each earlier task, drawn at random."""

from collections.abc import Sequence

from reference_models.continual.memory import remembered
from reference_models.continual.method import Method, Stage
from reference_models.continual.samples import Sample
from reference_models.continual.univqa import UniVQA


class RealRnd(Method):
    def before_task(self, stage: Stage, model: UniVQA) -> Sequence[Sample]:
        return remembered(stage, stage.settings.memory.share, stage.settings.memory.samples)
