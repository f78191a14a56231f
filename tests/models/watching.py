"""Looks inside a run."""

from pathlib import Path

from reference_models import METHODS

EXAMPLES = Path(__file__).parents[2] / "examples"
OWN_MODEL = f"{EXAMPLES / 'own_model.py'}:Thumbnail"


def watched(name, after_task):
    """The method, calling `after_task(method, stage, model)` once it has done its own."""

    class Watched(METHODS[name]):
        def after_task(self, stage, model):
            super().after_task(stage, model)
            after_task(self, stage, model)

    return Watched
