import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import benchmark_builder as cvb
from benchmark_builder.scoring.sequences.continual import continual_metrics

# SGP on oarlks, as its authors report it.
SGP = np.array(
    [
        [59.97, 10.13, 8.23, 1.97, 10.63, 9.62],
        [40.37, 41.77, 12.10, 5.63, 19.67, 14.53],
        [40.23, 37.13, 39.43, 12.10, 20.73, 15.55],
        [26.53, 27.20, 30.70, 71.53, 19.43, 14.08],
        [29.50, 32.63, 31.67, 68.07, 68.13, 15.01],
        [29.63, 30.83, 30.37, 67.33, 62.53, 55.11],
    ]
)


@pytest.mark.parametrize("matrix", [SGP, np.where(np.tri(6), SGP, np.nan)], ids=["whole", "lower triangle"])
def test_the_authors_matrix(matrix):
    expected = {"average_accuracy": 45.9667, "forgetting": 12.028, "forgetting_as_published": 27.392}
    expected |= {"backward_transfer": -12.028, "learning_accuracy": 55.99, "average_incremental_accuracy": 45.15444}
    assert continual_metrics(matrix) == pytest.approx(expected, abs=5e-5)


def test_forward_transfer_is_against_the_model_before_training(jsonl, cli):
    cvb.import_manifest(
        jsonl("mine.jsonl", [{"question_id": at, "task": "xyz"[at // 2], "answer": "r"} for at in range(6)])
    )
    stages = {"": "rw rw ww", "x": "rr rr ww", "xy": "rw rr rr", "xyz": "ww rw rr"}
    records = [
        {"question_id": at, "answer": answer, "trained_on": trained}
        for trained, answers in stages.items()
        for at, answer in enumerate(answers.replace(" ", ""))
    ]
    score = cvb.score(records)
    assert (score.untrained, score.matrix[0]) == ([50, 50, 0], [100, 100, 0])
    assert score.metrics["forward_transfer"] == ((100 - 50) + (100 - 0)) / 2
    assert score.metrics["average_incremental_accuracy"] == (100 + 75 + 50) / 3
    assert "forward_transfer" not in cvb.score(records[6:]).metrics
    assert "forgetting_as_published" in score.to_dict()["metrics"]
    assert "as_published" not in str(score) + cli("score", jsonl("a.jsonl", records)).stdout


def test_a_task_that_improves_after_its_stage():
    metrics = continual_metrics(np.array([[50, 99, 0], [70, 40, 0], [60, 60, 10.0]]))
    assert (metrics["forgetting"], metrics["backward_transfer"]) == (-5, 15)
    assert metrics["forgetting_as_published"] == 39


@given(st.integers(2, 5).flatmap(lambda size: arrays(float, (3, size, size), elements=st.floats(0, 100))))
def test_order_of_the_measures_and_bootstrap_axes(matrices):
    metrics = continual_metrics(matrices)
    assert np.all(metrics["forgetting_as_published"] >= metrics["forgetting"] - 1e-9)
    assert np.all(metrics["forgetting"] >= -metrics["backward_transfer"] - 1e-9)
    assert continual_metrics(matrices[1]) == pytest.approx({name: values[1] for name, values in metrics.items()})
