"""What the methods compute after a task, beside the plain arithmetic."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from reference_models.continual.methods.real_kmeans import nearest_to_centres
from tests.models.watching import watched


def bias_gradient(name, importance, model, batch):
    """The objective's gradient with respect to the classifier's bias, in closed form. Each sample has two steps."""
    scores, words = model(batch).detach(), len(model.classifier.bias)
    if name == "ewc":
        return (scores.sigmoid() - batch.targets).mean((0, 1))[:words]
    if importance == "per-sample":
        return (2 * scores.sigmoid() ** 2 * (1 - scores.sigmoid())).mean((0, 1))[:words]
    shares = scores.softmax(-1)
    return (2 * shares * (shares - shares.square().sum(-1, keepdim=True))).mean((0, 1))[:words] / scores.shape[-1]


@pytest.mark.parametrize("importance", ["per-sample", "authors"])
@pytest.mark.parametrize(("name", "magnitude"), [("ewc", torch.square), ("mas", torch.abs)])
def test_importance_is_summed_over_tasks_from_the_gradients(briefly, name, magnitude, importance):
    expected = []

    def by_hand(method, stage, model):
        batches = list(stage.batches(stage.samples, 1 if importance == "per-sample" else 8))
        assert all(batch.previous.mask.all() for batch in batches)
        own = sum(magnitude(bias_gradient(name, importance, model, batch)) for batch in batches) / len(stage.samples)
        expected.append(sum(expected[-1:], own.cpu()))

    briefly(watched(name, by_hand), order="alo", settings={"penalty.importance": importance, "training.batch_size": 8})
    for stage in (1, 2):
        stored = load_file(f"run/stage-{stage}/importance.safetensors")["classifier.bias"]
        torch.testing.assert_close(stored, expected[stage - 1], rtol=1e-3, atol=1e-12)


def test_the_penalty_weighs_each_squared_move_by_its_importance(briefly):
    def move_one_weight(method, stage, model):
        if stage.earlier:
            method.before_task(stage, model)
            model.classifier.bias.data[5] += 2
            stored = load_file("run/stage-1/importance.safetensors")["classifier.bias"][5].item()
            found.append(method.extra_loss(model, None).item() / stored)

    found = []
    briefly(watched("ewc", move_one_weight), settings={"penalty.strength": 3})
    assert found == [pytest.approx(3 * 2**2, rel=1e-4)]


def test_k_means_keeps_the_middle_of_each_cluster():
    points = np.array([[centre + offset] for centre in (0, 100, 200) for offset in (-1, 0.1, 1)])
    assert nearest_to_centres(points, 3, random.Random(0)) == [1, 4, 7]


def test_real_kmeans_keeps_samples_that_cover_the_task_better_than_its_first_ones(briefly):
    def spread(method, stage, model):
        with torch.no_grad():
            points = torch.cat([model.encode(batch).summary for batch in stage.batches(stage.samples)])
        kept = {json.loads(line)["question_id"] for line in Path("run/stage-1/memory.jsonl").read_text().splitlines()}
        places = [at for at, sample in enumerate(stage.samples) if sample.question_id in kept]
        distances.extend(
            torch.cdist(points, points[one]).amin(1).square().sum() for one in (places, range(len(places)))
        )

    distances = []
    briefly(watched("real-kmeans", spread), order="oa", settings={"model.summary_slot": True})
    assert distances[0] < 0.9 * distances[1]
