"""The training loop's updates, beside gradient descent and AdamW written out."""

import random
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import reference_models
from reference_models import Method
from reference_models.runs.folder import logged_losses
from reference_models.training.loop import fit
from reference_models.training.plan import Plan
from tests.models.adam import Adam
from tests.models.continual.toy import Toy, flat, gradient_of, loss_of, make_tasks, weights_of

SAMPLES = make_tasks(7)["first"]


def descend(plan, samples=SAMPLES):
    """The first weights, and the toy after `fit`. Its maps have a learning rate of 0.5, and its bias one of 0.2."""
    torch.manual_seed(0)
    model = Toy().eval()
    start = weights_of(model)
    optimizer = torch.optim.SGD([{"params": [model.weight], "lr": 0.5}, {"params": [model.bias], "lr": 0.2}])
    Path("weights.safetensors").unlink(missing_ok=True)
    fit(model, optimizer, samples, model.collate, model.loss, plan, Path("weights.safetensors"))
    return start, model


@pytest.mark.parametrize("clip", [None, 0.3, 100])
@pytest.mark.parametrize(("accumulation", "sizes"), [(1, [5]), (3, [2, 2, 1]), (8, [1] * 5)])
def test_an_update_follows_the_whole_batchs_mean_gradient_clipped_once(accumulation, sizes, clip):
    batches = [[0, 1, 2, 3, 4], [6, 5, 4, 3, 1], [2, 6, 0, 5, 3]]
    options = {"accumulation": accumulation, "mixed_precision": False, "batch": batches.__getitem__}
    plan = Plan(3, 5, 0, clip, lambda update: 1 / (1 + update), **options)
    weights, model = descend(plan)
    losses = []
    for update, indices in enumerate(batches):
        batch = [SAMPLES[at] for at in indices]
        losses.append(loss_of(weights, batch, training=True).item())
        gradient = gradient_of(loss_of, weights, batch, True)
        assert 0.3 < gradient.norm() < 100
        if clip == 0.3:
            gradient *= clip / gradient.norm()
        weights = weights - torch.tensor([0.5] * 16 + [0.2] * 4) / (1 + update) * gradient
    torch.testing.assert_close(weights_of(model), weights, rtol=0, atol=1e-5)
    assert list(map(len, model.taught)) == sizes * 3
    [(update, logged)] = logged_losses(Path("weights.safetensors"))
    assert (update, logged) == (3, pytest.approx(sum(losses) / 3, rel=1e-5))


@pytest.mark.parametrize(("batch_size", "updates"), [(3, 7), (20, 3)])
def test_each_epoch_has_every_sample_once_in_an_order_of_its_own(batch_size, updates):
    orders = set()
    for seed in (0, 1):
        _, model = descend(Plan(updates, batch_size, seed))
        taught = [one for batch in model.taught for one in batch]
        epochs = [tuple(taught[start : start + 7]) for start in range(0, len(taught), 7)]
        assert list(map(Counter, epochs)) == [Counter(SAMPLES)] * 3
        orders.update(epochs)
    assert len(orders) == 6


class Pulled(Method):
    """Adds two samples of each earlier task, and a term that pulls the bias towards one."""

    def before_task(self, stage, model):
        return [one for earlier in stage.earlier for one in earlier.samples[:2]]

    def extra_loss(self, model, batch):
        return (model.bias - 1).square().sum()


def pulled_loss(weights, samples):
    return loss_of(weights, samples, training=True) + ((weights[16:] - 1) ** 2).sum()


@pytest.fixture
def run_toy(few):
    """Trains the toy on two tasks. Gives its first weights, and each update's samples, rate and resulting weights."""

    def train(method, settings):
        models, starts, updates = [], [], []

        class Seen(Toy):
            def __init__(self, settings, context):
                super().__init__(settings, context)
                models.append(self)
                starts.append(weights_of(self))

            def collate(self, samples, rng):
                return super().collate(samples, FirstChoice())

        def note(optimizer, *_):
            [group] = optimizer.param_groups
            updates.append(([one for batch in models[-1].taught for one in batch], group["lr"], flat(group["params"])))
            models[-1].taught.clear()

        with register_optimizer_step_post_hook(note):
            reference_models.train(method, few, "run", model=Seen, order="oa", settings=settings)
        return starts[0], updates

    return train


class FirstChoice(random.Random):
    def choice(self, items):
        return items[0]


def test_each_task_has_a_new_adamw_on_the_models_loss_plus_the_methods(run_toy):
    settings = {"training.steps": 3, "training.batch_size": 32, "training.accumulation": 3, "training.lr": 0.2}
    weights, updates = run_toy(Pulled, settings | {"training.weight_decay": 0.3, "training.clip": 4})
    assert len(updates) == 6
    for its_updates, tasks in ((updates[:3], {"object": 24}), (updates[3:], {"attribute": 24, "object": 2})):
        adam = Adam()
        for samples, rate, found in its_updates:
            assert Counter(one.task for one in samples) == tasks
            gradient = gradient_of(pulled_loss, weights, samples)
            weights = weights * (1 - 0.3 * rate) - rate * adam.direction(gradient * min(1, 4 / gradient.norm()))
            torch.testing.assert_close(found, weights, rtol=0, atol=1e-4)


def test_offline_shuffles_all_tasks_together(run_toy):
    _, updates = run_toy("offline", {"training.steps": 3, "training.batch_size": 16})
    epoch = [one for samples, _, _ in updates[:3] for one in samples]
    assert Counter(one.task for one in set(epoch)) == {"object": 24, "attribute": 24}
    assert all({one.task for one in samples} == {"object", "attribute"} for samples, _, _ in updates)
