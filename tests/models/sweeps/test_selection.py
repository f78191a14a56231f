"""`cvb sweep --select` chooses on validation, and only the chosen settings reach the test split."""

import re
from pathlib import Path
from unittest import mock

import pytest

import benchmark_builder as cvb
import reference_models
from benchmark_builder.runs.reading import read_record
from benchmark_builder.runs.record import InSweep
from reference_models.runs.folder import open_run
from reference_models.storage.json_files import write_json
from reference_models.sweeps.choices import edge_warnings, mark_runs_not_chosen
from reference_models.sweeps.config import Overrides
from reference_models.sweeps.planning import plan_sweep
from reference_models.sweeps.selection import choose, plan_searches, validation_runs
from tests.models.colours import imported, paint

pytestmark = pytest.mark.usefixtures("in_this_process")

CLASSES = '''
from dataclasses import dataclass
from pathlib import Path

import torch

from reference_models import Method, VqaModel


class Threshold(VqaModel):
    """It says yes to a number below its limit, and notes the splits that it is asked. At 99 it diverges."""

    limit = 0

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def collate(self, samples, rng):
        return len(samples)

    def loss(self, batch):
        return self.weight * (float("nan") if self.limit == 99 else 1)

    def generate(self, samples):
        with Path("asked.txt").open("a") as file:
            file.writelines(f"{self.limit} {sample.question.split()[0]}\\n" for sample in samples)
        return ["yes" if int(sample.question.split()[1]) < self.limit else "no" for sample in samples]


class Limit(Method):
    @dataclass
    class Settings:
        limit: int = 0

    def extend_model(self, stage, model):
        model.limit = stage.settings.method.limit
        return model
'''

FILE = """
manifest = "numbers"
model = "limits.py:Threshold"
preset = "tiny"
seed = [0, 1]
settings.training.steps = 1
select.seeds = [0]
report.over = "method.limit"

[[grid]]
method = "limits.py:Limit"
settings.method.limit = {limits}

[[grid]]
method = "finetune"
"""


def numbers(name="numbers", test_limit=4, splits=("train", "val", "test"), tasks="x"):
    """The answer is yes below 2 in validation, and below `test_limit` in test."""
    paint(0, "red")
    limits = {"train": 2, "val": 2, "test": test_limit}
    rows = [
        {
            "question_id": f"{task}{split}{number}",
            "task": task,
            "split": split,
            "question": f"{split} {number}",
            "answer": "yes" if number < limits[split] else "no",
            "image_path": "0.bmp",
        }
        for task in tasks
        for split in splits
        for number in range(4)
    ]
    return imported(name, rows)


def swept(limits, **options):
    Path("limits.py").write_text(CLASSES)
    Path("tune.toml").write_text(FILE.format(limits=limits))
    with mock.patch("benchmark_builder.report.plots.figures.Plot.save"):
        return reference_models.sweep("tune.toml", out="out", select=True, **options).read_text()


def asked():
    """Return the pairs of a limit and a split that have been answered since the last call."""
    file = Path("asked.txt")
    lines = set(file.read_text().splitlines())
    file.write_text("")
    return lines


def records(folder):
    return [read_record(file.parent) for file in sorted(Path(folder).glob("*/run.json"))]


def test_only_the_best_setting_reaches_test_and_an_earlier_choice_is_marked():
    numbers()
    text = swept([0, 99, 1])
    assert asked() == {"0 val", "1 val", "1 test", "0 test"}  # finetune has the limit 0
    assert [record.settings["method"]["limit"] for record in records("out/numbers") if record.method == "Limit"] == [
        1,
        1,
    ]
    selection = Path("out/selection.txt").read_text()
    outcomes = re.findall(r"method.limit=(\d+) +1 +average_accuracy \(highest\) +(\S+) *(\w*)", selection)
    assert outcomes == [("0", "50.00", ""), ("99", "diverged", ""), ("1", "75.00", "chosen")]
    assert "| Limit | 50.00 | 75.00 |" in text.replace("*", "").partition("on validation\n\n|")[2]  # the curve
    assert {(record.label, record.seed, record.sweep) for record in records("out/numbers")} == {
        ("Limit", 0, InSweep("tune.toml", 0, 3, "average_accuracy")),
        ("Limit", 1, InSweep("tune.toml", 1, 3, "average_accuracy")),
        ("finetune", 0, InSweep("tune.toml", 2, 1, "average_accuracy")),
        ("finetune", 1, InSweep("tune.toml", 3, 1, "average_accuracy")),
    }
    assert "0 of 7 runs are left" in reference_models.describe_sweep("tune.toml", out="out", select=True)

    text = swept([0, 99, 1, 2, 4])
    assert asked() == {"2 val", "4 val", "2 test"}
    assert "also holds 2 test runs" in text
    assert "| Limit method.limit=1" not in text
    assert {(record.label, record.sweep.settings_tried) for record in records("out/numbers")} == {
        ("Limit", 5),
        ("Limit method.limit=1 (not chosen)", 0),
        ("finetune", 1),
    }


def test_other_test_answers_give_the_same_choice():
    for name, test_limit in [("low", 1), ("high", 4)]:
        manifest = numbers(name, test_limit)
        swept([1, 2, 4], manifests=manifest, settings={"seed": 0, "method": "limits.py:Limit"})
        assert {line for line in asked() if line.endswith("test")} == {"2 test"}


def written(text):
    Path("own.toml").write_text('manifest = "numbers"\nmodel = "siglip"\npreset = "tiny"\n' + text)
    return Path("own.toml")


def searches_of(text):
    return plan_searches(plan_sweep(written(text), Path("out"), Overrides()))


@pytest.mark.parametrize(
    ("metric", "scores", "best", "edge"),
    [
        ("average_accuracy", [90, 0, 50, 50, 60, 30], 2, None),  # not the best of a single run
        ("average_accuracy", [10, 10, 20, 30, 30, 20], 2, None),  # a tie
        ("average_accuracy", [10, 10, 20, 20, 30, 30], 3, "largest"),
        ("forgetting", [10, 10, 20, 20, 30, 30], 1, "smallest"),
    ],
)
def test_the_mean_over_the_orders_decides(metric, scores, best, edge):
    numbers(tasks="xy")
    grid = 'method = "ewc"\norder = ["x,y", "y,x"]\nsettings.penalty.strength = [1, 2, 3]\n'
    [search] = searches_of(f'{grid}select.metric = "{metric}"')
    for run, score in zip(validation_runs([search]), scores, strict=True):
        with pytest.raises(cvb.CvbError, match="has no score"):
            choose(search)
        with open_run(run.folder, run.record):
            write_json(run.folder / "scores.json", {"metrics": {metric: score}})
    choice = choose(search)
    assert choice.best.values == {"penalty.strength": best}
    assert [re.search(r"is the (\w+)", warning)[1] for warning in edge_warnings(choice)] == ([edge] if edge else [])


def test_a_setting_that_diverges_under_one_seed_loses_whatever_its_other_scores():
    numbers()
    [search] = searches_of('method = "ewc"\nseed = [0, 1]\nsettings.penalty.strength = [1, 2]')
    for run, score in zip(validation_runs([search]), [90, None, 20, 30], strict=True):
        with open_run(run.folder, run.record) as update:
            if score is None:
                update(failure="The loss has exploded.")
            else:
                write_json(run.folder / "scores.json", {"metrics": {"average_accuracy": score}})
    choice = choose(search)
    assert choice.means == [None, 25]
    assert choice.best.values == {"penalty.strength": 2}


def test_a_test_run_with_the_chosen_settings_and_earlier_code_is_marked():
    numbers()
    runs = []
    for code in (CLASSES, CLASSES.replace("method.limit", "method.limit + 1")):
        Path("limits.py").write_text(code)
        [search] = searches_of('method = "limits.py:Limit"')
        choice = choose(search)
        [run] = choice.best.test_runs
        with open_run(run.folder, run.record):
            runs.append(run)
    warnings = mark_runs_not_chosen([choice])
    assert [read_record(run.folder).label for run in runs] == ["Limit (not chosen)", "Limit"]
    assert "also holds 1 test run " in warnings[0]


def test_a_label_has_its_own_choice_and_unlike_seeds_are_refused():
    numbers()
    grids = 'method = "ewc"\n[[grid]]\nsettings.penalty.strength = [1, 2]\n[[grid]]\nsettings.penalty.strength = 3\n'
    assert [(search.label, len(search.candidates)) for search in searches_of(grids)] == [("ewc", 3)]
    labelled = searches_of(grids + 'label = "strong"')
    assert [(search.label, len(search.candidates)) for search in labelled] == [("ewc", 2), ("strong", 1)]
    with pytest.raises(cvb.CvbError, match="other seeds or orders"):
        searches_of(grids + "seed = 1")


def test_a_sweep_without_select_names_it(cli):
    numbers()
    file = written('method = ["ewc", "mas"]\nsettings.penalty.strength = [1, 2]\n')
    with mock.patch.multiple("reference_models.sweeps.api", train_all=mock.DEFAULT, write_results=lambda plan: file):
        assert cli("sweep", file).stderr.count("tuning on test. --select") == 1
        for setting in ("split=VAL", "penalty.strength=1"):
            result = cli("sweep", file, "--set", setting)
            assert (result.exit_code, "tuning on test" in result.stderr) == (0, False)
        assert "Pass --select" in cli("sweep", file, "--set", "select.seeds=0,1").stderr


def test_a_dry_run_counts_the_test_runs_that_await_the_choice(cli, monkeypatch):
    monkeypatch.setattr("reference_models.sweeps.disk.Estimator.run", lambda estimator, run: 0)
    numbers()
    file = written('method = ["finetune", "ewc"]\nseed = [0, 1]\nsettings.penalty.strength = [1, 2, 3]')
    text = cli("sweep", file, "--select", "--dry-run", "--set", "select.seeds=5").stdout
    assert [text.count(words) for words in (" val ", " test ", "awaits the choice")] == [3, 4, 2]
    assert "7 of 7 runs are left" in text
    assert not Path("runs").exists()


def test_a_method_without_a_memory_runs_once_for_a_list_of_shares():
    numbers()
    file = written('method = ["ewc", "real-rnd"]\nsettings.memory.share = [0.1, 0.2]')
    labels = [run.record.label for run in plan_sweep(file, Path("out"), Overrides()).runs]
    assert labels == ["ewc", "real-rnd memory.share=0.1", "real-rnd memory.share=0.2"]


def test_an_import_without_validation_rows_is_refused_before_any_work(cli):
    numbers(splits=("train", "test"))
    result = cli("sweep", written('method = "finetune"'), "--select")
    assert "numbers has no validation rows. Write `val` in the split column" in result.stderr
    assert not Path("runs").exists()
