"""A preset's settings, for tests and benchmarks that build a model without a run."""

from types import SimpleNamespace

from reference_models import presets
from reference_models.continual import run as continual
from reference_models.fewshot import run as fewshot

_ANY = SimpleNamespace(name="any")


def univqa_settings(preset, changes=(), conditions=()):
    kind = continual.set_up("finetune", "univqa", _ANY).settings_type
    return presets.resolve(["continual", "univqa"], preset, conditions, [], dict(changes), kind)


def network_settings(preset, changes=(), conditions=()):
    kind = fewshot.set_up("meta-fsvqg", None, _ANY).settings_type
    return presets.resolve(["fewshot"], preset, conditions, [], dict(changes), kind)
