"""Real-rnd: replays a few real samples of each earlier task, drawn at random."""

from collections.abc import Sequence

from reference_models.continual.memory import remembered
from reference_models.data.samples import Sample
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel


class RealRnd(Method):
    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        return remembered(stage, stage.settings.memory.share, stage.settings.memory.samples)

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return remembered(stage, stage.settings.memory.share, stage.settings.memory.samples)
