"""No training step makes the host wait for the GPU. Only the log does, once in twenty updates."""

from contextlib import nullcontext

import pytest
import torch

import reference_models
from reference_models.training import loop
from tests.models.counting import Waits
from tests.models.presets import for_method

ON_THE_HOST = "plateau.tolist()", "int(torch.randint("  # these read tensors that never leave the CPU


@pytest.fixture
def steps(monkeypatch):
    """For each training loop, the waits in its first update. Preparing batches is the host's own work."""
    found, prepare = {}, loop.micro_batches_of

    def watched(label, unit, updates, **options):
        for update in updates:
            with Waits() if update == 0 < len(updates) - 1 else nullcontext() as waits:
                yield update
            if waits:
                found[label] = [place for place in waits.places if not any(one in place for one in ON_THE_HOST)]

    monkeypatch.setattr(loop, "micro_batches_of", lambda *given: iter(list(prepare(*given))))
    monkeypatch.setattr(loop, "progress", watched)
    return found


def test_a_wait_is_found():
    ones = torch.ones(3)
    with Waits() as waits:
        assert (ones.sum().item(), ones.tolist(), len(ones[ones > 0]), len(ones + 1)) == (3, [1, 1, 1], 3, 3)
    assert len(waits.places) == 3


@pytest.mark.parametrize(
    ("method", "model", "loops"),
    [
        *((method, "univqa", 3) for method in ("sgp", "lamol-m", "vqg-replay")),
        ("ewc", "univqa", 2),
        *((method, "siglip", 2) for method in ("mas", "lwf", "der++", "question-replay", "agem", "si")),
    ],
)
def test_continual_steps(briefly, steps, method, model, loops):
    brief = for_method(method, {"replay.ratio": 0.1, "replay.own_replay": 0, "vqg.epochs": 2})
    briefly(method, order="ok", model=model, settings=brief | {"training.steps": 2})
    assert len(steps) == loops
    assert [place for places in steps.values() for place in places] == []


@pytest.mark.parametrize("method", ["meta-fsvqg", "meta-iqan", "iq", "c3vqg"])
def test_few_shot_steps(vqg23, steps, method):
    settings = {"meta.steps": 2, "meta.tasks": 2, "meta.at_once": 2, "pretraining.epochs": 0.2}
    settings |= {"adaptation.episodes": 1, "adaptation.steps": 0}
    reference_models.train(method, vqg23, "run", preset="tiny", settings=settings)
    assert list(steps.values()) == [[]]
