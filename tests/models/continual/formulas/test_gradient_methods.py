"""A-GEM and Synaptic Intelligence, beside their papers' formulas and AdamW written out."""

import os
import socket
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from reference_models import METHODS, Method, Stage, VqaModel, remembered
from reference_models.devices import processes
from tests import forked
from tests.models.adam import Adam
from tests.models.continual.stages import RATE, TASKS, first_weights, train_stages
from tests.models.continual.toy import flat, gradient_of, loss_of, visits, weights_of

SI = {"method.strength": 0.7, "method.damping": 0.05}


def clipped(gradient, clip):
    return gradient * min(1, clip / gradient.norm()) if clip else gradient


def by_agem(clip=0):
    """The last weights, and whether each update of the later tasks had a conflict."""
    weights = first_weights()
    conflicts = []
    for number, samples in enumerate(TASKS.values(), 1):
        memory = remembered(Stage(number, list(TASKS), TASKS, Path(), 0, None, None), 0, 4)
        adam = Adam()
        for _ in range(4):
            gradient = gradient_of(loss_of, weights, samples, True)
            if memory:
                reference = gradient_of(loss_of, weights, memory, True)
                conflicts.append(bool(gradient @ reference < 0))
                if conflicts[-1]:
                    gradient = gradient - (gradient @ reference) / (reference @ reference) * reference
            weights = weights - RATE * adam.direction(clipped(gradient, clip))
    return weights, conflicts


def penalised_loss(weights, samples, importance, anchor):
    return loss_of(weights, samples, True) + 0.7 * (importance * (weights - anchor) ** 2).sum()


def by_si(clip=0, decay=0):
    """The last weights, and their importance."""
    weights = first_weights()
    importance = torch.zeros_like(weights)
    for samples in TASKS.values():
        anchor = weights
        path_integral = 0
        adam = Adam()
        for _ in range(4):
            gradient = gradient_of(penalised_loss, weights, samples, importance, anchor)
            change = -RATE * (decay * weights + adam.direction(clipped(gradient, clip)))
            path_integral = path_integral - gradient_of(loss_of, weights, samples, True) * change
            weights = weights + change
        importance = (importance + path_integral / ((weights - anchor) ** 2 + 0.05)).clamp(min=0)
    return weights, importance


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("accumulation", "clip"), [(1, 0), (3, 0), (2, 0.3)])
def test_agem_projects_only_a_gradient_that_conflicts_with_the_memorys(accumulation, clip):
    expected, conflicts = by_agem(clip)
    assert set(conflicts) == {True, False}
    model = train_stages("agem", {"training.accumulation": accumulation, "training.clip": clip})
    assert_close(weights_of(model), expected)


def test_agem_draws_a_new_batch_of_real_rnds_memory_for_each_update():
    *_, agem = visits("agem", TASKS, {"memory.samples": 4})
    *_, real_rnd = visits("real-rnd", TASKS, {"memory.samples": 4})
    assert (agem.stored(), agem.replayed) == (real_rnd.replayed, [])

    model = train_stages("agem", {"method.reference_samples": 2, "training.steps": 8})
    references = model.taught[-16:][1::2]
    assert {len(set(batch)) for batch in references} == {2}
    assert set().union(*references) == set(real_rnd.replayed)


@pytest.mark.parametrize(("accumulation", "clip", "decay"), [(1, 0, 0), (3, 0, 0), (2, 0.3, 0.4)])
def test_si_integrates_the_tasks_gradient_along_the_real_path(accumulation, clip, decay):
    expected, importance = by_si(clip, decay)
    settings = {"training.accumulation": accumulation, "training.clip": clip, "training.weight_decay": decay}
    assert_close(weights_of(train_stages("si", SI | settings)), expected)
    stored = load_file("run/stage-3/importance.safetensors")
    assert_close(flat([stored["weight"], stored["bias"]]), importance)


class Wrapper(VqaModel):
    def __init__(self, base):
        super().__init__(None, None)
        self.base = base
        self.collate = base.collate

    def loss(self, batch):
        return self.base.loss(batch)


def test_si_keeps_the_importance_of_a_model_that_is_wrapped_or_gains_rows():
    class Changing(METHODS["si"]):
        def extend_model(self, stage, model):
            if stage.number == 2:
                model.weight = nn.Parameter(torch.cat([model.weight, torch.ones(1, 4, 2)]))  # a position never used
                return Wrapper(model)
            return model

    toy = train_stages(Changing, SI).base
    expected, _ = by_si()
    assert_close(flat([toy.weight[:2], toy.bias]), expected)
    assert toy.weight[2].eq(1).all()


class Noisy(Method):
    def before_update(self, update, model):
        update.gradients(update.stage.samples[:1])  # so one process has no sample
        model.bias.grad += torch.randn(4)


def train_in_process(rank, port, folder):
    os.chdir(folder)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    assert processes.count() == 2
    models = {
        "agem": train_stages("agem", {"training.accumulation": 2}, "agem"),
        "si": train_stages("si", SI, "si"),
        "noisy": train_stages(Noisy, run="noisy"),
    }
    save_file({name: weights_of(model) for name, model in models.items()}, f"weights-{rank}")


def test_two_processes_follow_the_formulas_and_agree_with_each_other():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    workers = [forked._CONTEXT.Process(target=train_in_process, args=(rank, port, Path.cwd())) for rank in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(200)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0, 0]
    first = load_file("weights-0")
    torch.testing.assert_close(load_file("weights-1"), first, rtol=0, atol=0)
    assert_close(first["agem"], by_agem()[0])
    assert_close(first["si"], by_si()[0])
