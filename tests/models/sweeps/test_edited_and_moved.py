"""A tuned sweep's folder gives the right table after the grid or the class is edited, and after the folder is moved."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import benchmark_builder as cvb
import reference_models
from benchmark_builder.scoring import text as text_metrics
from benchmark_builder.scoring.sequences.compositions import composition_metrics, six_task_metrics
from benchmark_builder.scoring.sequences.continual import continual_metrics
from reference_models.sweeps.config import Overrides
from reference_models.sweeps.planning import plan_sweep
from reference_models.sweeps.selection import METRICS
from tests.models.colours import colours
from tests.models.sweeps.test_selection import CLASSES, FILE, asked, numbers, searches_of, written

pytestmark = pytest.mark.usefixtures("in_this_process")


def tune(limits):
    """Tune with one seed. A limit of 2 is the best on validation, and one of 4 on test."""
    Path("tune.toml").write_text(FILE.format(limits=limits).replace('report.over = "method.limit"', ""))
    reference_models.sweep("tune.toml", out="out", select=True, settings={"seed": 0})


def table(*paths, **options):
    """Return a report's average accuracies by label, without the blind baselines, and its notes."""
    per = None if "over" in options else "none"
    text = cvb.write_report(list(paths), "table.md", per=per, metrics="average_accuracy", **options).read_text()
    rows = [line.strip("| ").split(" | ") for line in text.splitlines()[2:] if line.startswith("|")]
    return {label: cells for label, *cells in rows if "blind" not in label}, text.splitlines()[-1]


@pytest.fixture
def classes():
    numbers()
    Path("limits.py").write_text(CLASSES)


@pytest.mark.usefixtures("classes")
def test_a_run_that_is_no_longer_chosen_enters_no_table_unless_it_is_named(caplog):
    tune([4, 99])
    [earlier_choice] = Path("out/numbers").glob("Limit-*")
    caplog.set_level(logging.INFO, "benchmark_builder")
    tune([4, 99, 2])
    assert "other runs" not in caplog.text  # a report includes neither the diverged run nor the earlier choice

    rows, notes = table("out")
    assert rows == {"Limit": ["**50.00**"], "finetune": ["0.00"]}
    assert "Left out 1 earlier run of the sweep" in notes
    with pytest.raises(cvb.CvbError, match="no two runs"):
        table("out", over="method.limit")
    assert table("out", earlier_choice)[0]["Limit method.limit=4 (not chosen)"] == ["**100.00**"]

    Path("layout.toml").write_text('rows.rename."Limit*" = "Ours"')
    caplog.clear()
    _, notes = table("out", split="val", labels="Limit*", over="method.limit", layout="layout.toml")
    assert notes.endswith("Left out 1 failed run: Ours method.limit=99 (seed 0).")
    assert "cvb predict" not in caplog.text


def test_a_comparison_after_a_move_takes_the_chosen_run_among_those_that_match(tmp_path, monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    manifest = colours()
    for folder, label, answer in [("a", "base", "no"), ("b", "mine", "no"), ("c", "mine (not chosen)", "red")]:
        recorder = reference_models.Recorder(
            manifest, f"runs/{folder}", label=label, order="one", settings={"of": folder}
        )
        recorder.record("one", {"q4": answer, "q5": answer})  # one of the two is red
    first = Path.cwd()
    monkeypatch.chdir(tmp_path)
    shutil.move(first, "moved")
    for pattern, difference in [("mine*", 0), ("*(not chosen)", 50)]:
        comparison = cvb.compare("moved/runs", labels=["base", pattern])
        assert comparison.metrics["average_accuracy"]["difference"] == difference


@pytest.mark.usefixtures("classes")
def test_the_validation_table_has_only_the_runs_of_the_present_code():
    tune([1, 2])
    Path("limits.py").write_text(CLASSES.replace("= stage.settings.method.limit", "= stage.settings.method.limit + 1"))
    tune([1, 2])
    assert table("out", split="val")[0] == {"Limit method.limit=1": ["**100.00**"], "Limit method.limit=2": ["75.00"]}

    Path("limits.py").write_text(CLASSES)
    asked()
    tune([1, 2])
    assert not asked()
    assert table("out", split="val")[0] == {"Limit method.limit=1": ["75.00"], "Limit method.limit=2": ["**100.00**"]}


def test_a_moved_sweep_reports_and_resumes(tmp_path, monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    numbers()
    Path("limits.py").write_text(CLASSES)
    tune([1, 2])
    first = Path.cwd()
    monkeypatch.chdir(tmp_path)
    moved = Path(shutil.move(first, tmp_path / "moved"))

    assert table(moved / "out")[0] == {"Limit": ["**50.00**"], "finetune": ["0.00"]}

    [run] = (moved / "out/numbers").glob("Limit-*")
    for file in [*run.glob("**/predictions.jsonl"), run / "scores.json"]:  # as if it was killed before answering
        file.unlink()
    monkeypatch.chdir(moved)
    asked()
    tune([1, 2])
    assert asked() == {"2 test"}
    assert list(Path("out/numbers").resolve().glob("Limit-*")) == [run]
    assert table("out")[0]["Limit"] == ["**50.00**"]


@pytest.mark.parametrize(
    ("metric", "message"),
    [("forgeting", "Did you mean 'forgetting'"), ("cider", "Choose from"), ("forward_transfer", "stage_zero = true")],
)
def test_a_metric_that_no_run_can_have_is_refused_before_any_work(metric, message):
    numbers(tasks="xy")
    with pytest.raises(cvb.CvbError, match=message):
        searches_of(f'method = "ewc"\nsettings.penalty.strength = [1, 2]\nselect.metric = "{metric}"')


def test_each_metric_of_the_scorer_can_select():
    tasks = ["a", "b", "c"]
    matrix = np.zeros((3, 3))
    names = continual_metrics(matrix, untrained=matrix[0]) | six_task_metrics(matrix, tasks, tasks)
    names |= composition_metrics(matrix, matrix, tasks, tasks[1:])
    assert set(METRICS["answering"]) == {*names, "accuracy", "backward_transfer_coin"}
    assert set(METRICS["asking"]) == set(text_metrics.METRICS)


def test_si_has_no_memory_to_tune():
    numbers()
    file = written('method = ["si", "agem"]\nsettings.memory.share = [0.1, 0.2]')
    labels = [run.record.label for run in plan_sweep(file, Path("out"), Overrides()).runs]
    assert labels == ["si", "agem memory.share=0.1", "agem memory.share=0.2"]


def test_a_dry_run_without_its_manifest_does_not_put_the_grid_on_test():
    file = written('method = "ewc"\nsettings.penalty.strength = [1, 2]')
    text = reference_models.describe_sweep(file, select=True)
    assert (text.count("no manifest  "), text.count(" test ")) == (2, 0)
