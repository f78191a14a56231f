"""The sweep file, the command line's changes to it, and the dry run."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import benchmark_builder as cvb
import reference_models
from reference_models.runs.folder import open_run
from reference_models.sweeps.config import Overrides
from reference_models.sweeps.needs import obstacles
from reference_models.sweeps.planning import lacks_control, plan_sweep
from reference_models.sweeps.results import write_results

pytestmark = pytest.mark.usefixtures("in_this_process")


def planned(file, manifests=(), preset=None, **changes):
    """Each run's record. In the names of `changes`, two underscores stand for a dot."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    overrides = Overrides.of([str(manifest.path) for manifest in manifests], preset, changes)
    return [run.record for run in plan_sweep(Path(file), Path("out"), overrides).runs]


def written(text):
    Path("own.toml").write_text(text)
    return "own.toml"


def test_a_manifest_takes_the_grids_of_its_benchmark(scene, function):
    both = planned("clove-table", [function, scene])
    assert len(both) == 98
    orders = {"".join(scene.tasks[task] for task in run.order) for run in both if run.fingerprint == scene.fingerprint}
    assert orders == {"abcdef", "bdfcae", "beacfd", "beadcf", "bedfca", "ecdfab"}
    assert [run.fingerprint for run in planned("clove-table", [function])] == [function.fingerprint] * 49


def test_another_benchmark_takes_all_grids_and_a_file_needs_no_manifest(function):
    assert [run.fingerprint for run in planned("vqacl-siglip", [function])] == [function.fingerprint] * 12
    assert [run.method for run in planned(written('method = "ewc"'), [function])] == ["ewc"]


def test_the_orders_go_without_a_task_that_the_build_left_out_but_a_wrong_letter_is_refused(caplog):
    caplog.set_level("INFO")
    sizes = {"sizes.train": 8, "sizes.val": 2, "sizes.test": 2}
    without = cvb.build("clove-function", sample=True, tasks="oarls", settings=sizes)
    runs = planned("clove-table", [without], method="finetune")
    orders = ["".join(without.tasks[task] for task in run.order) for run in runs]
    assert orders == ["oarls", "rosla", "rlsao", "rsola", "losra", "aorls"]
    assert "built without knowledge" in caplog.text
    with pytest.raises(cvb.CvbError, match="Unknown task 'oakx'"):
        planned("clove-table", [without], order="oakx")


def test_the_command_line_overrides_the_file_and_the_labels_follow(file):
    runs = planned(file, preset="small", training__steps="7", memory__share="0.3", seed="[1, 2]", order="sa")
    assert {(run.preset, run.settings["training"]["steps"], run.settings["memory"]["share"]) for run in runs} == {
        ("small", 7, 0.3)
    }
    assert [(run.label, run.seed, run.order) for run in runs] == [
        (label, seed, ["scenetext", "attribute"])
        for label in ("finetune", "real-rnd", "HardestReplay model=Thumbnail")
        for seed in (1, 2)
    ]


def test_set_overrules_a_setting_of_the_file_that_would_overrule_it(few):
    [run] = planned(written('method = "finetune"\nsettings.training.epochs = 9'), [few], training__steps="3")
    assert (run.settings["training"]["steps"], run.settings["training"]["epochs"]) == (3, 0)


def test_a_label_from_the_file_says_what_varies_and_what_was_overridden(few):
    text = 'method = ["ewc", "mas"]\n[[grid]]\nlabel = "strong"\nsettings.penalty.strength = 9.0'
    assert [run.label for run in planned(written(text), [few])] == ["ewc strong", "mas strong"]
    [run] = planned(written(text), [few], method="ewc", penalty__strength="1")
    assert run.label == "ewc strong penalty.strength=1"


def test_a_setting_applies_to_the_runs_that_have_it_and_some_run_must(vqg23):
    file = written('method = ["meta-fsvqg", "nearest"]')
    trained, nearest = planned(file, [vqg23], meta__steps="3")
    assert trained.settings["meta"]["steps"] == 3
    assert nearest.overrides == []
    with pytest.raises(cvb.CvbError, match=r"--set: Unknown setting 'meta.step'. Did you mean 'meta.steps'"):
        planned(file, [vqg23], meta__step="3")
    with pytest.raises(cvb.CvbError, match="not seeds"):
        planned(file, [vqg23], seeds="3")


def test_a_files_section_applies_to_the_runs_that_have_it_and_some_run_must(few):
    text = 'method = ["finetune", "ewc"]\nsettings.penalty.strength = [1.0, 2.0]'
    labels = ["finetune", "ewc penalty.strength=1.0", "ewc penalty.strength=2.0"]
    assert [run.label for run in planned(written(text), [few])] == labels
    with pytest.raises(cvb.CvbError, match=r"Unknown setting 'penalty\.strength'"):
        planned(written(text), [few], method="finetune")


def test_a_finished_run_takes_its_new_label(few, cli):
    options = ["--manifest", few.path, "--preset", "tiny", "--set", "training.steps=1", "--set", "order=o"]
    cli("sweep", written('method = "finetune"\nlabel = "before"'), *options)
    again = cli("sweep", written('method = "finetune"\nlabel = "after"'), *options)
    assert "0 of 1 runs are left" in again.stderr
    assert "| after |" in again.stdout
    [record] = Path("runs/own").glob("*/*/run.json")
    assert json.loads(record.read_text())["label"] == "after"


@pytest.fixture
def without_images(sources):
    """A build from a copy of the annotations alone."""
    for mark in sources.glob(".*"):
        shutil.rmtree(mark) if mark.is_dir() else mark.unlink()
    return cvb.build("clove-function", sources=sources, out="manifests/clove-function", settings={"sizes.train": 20})


def test_a_sweep_stops_before_any_work_and_names_all_that_is_missing(cli, without_images):
    result = cli("sweep", "clove-table")
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) < 30
    assert "cvb images manifests/clove-function" in result.stderr
    assert "clove-scene is not a manifest" in result.stderr
    assert not Path("runs").exists()


def test_a_model_without_features_needs_the_images_too(without_images):
    file = written('method = "finetune"\nmodel = "vlm"')
    runs = plan_sweep(Path(file), Path("out"), Overrides([str(without_images.path)], {"preset": "tiny"})).runs
    [message] = obstacles(runs, skip_missing=False)
    assert "cvb images" in message
    assert obstacles(runs, skip_missing=True) == []


def test_a_dry_run_lists_the_runs_and_their_needs_and_writes_nothing(cli, without_images):
    before = sorted(Path().rglob("*"))
    result = cli("sweep", "clove-table", "--dry-run", "--set", "replay.language_model=nobody/no-such-model")
    lines = result.stdout.splitlines()
    assert result.exit_code == 0
    assert sum(" new " in line for line in lines) == sum(" no manifest " in line for line in lines) == 49
    assert "cvb images manifests/clove-function" in result.stdout
    assert "  download nobody/no-such-model" in lines
    assert sum("extract features into" in line for line in lines) == 1
    assert "That leaves out 49 runs" in lines[-1]
    assert sorted(Path().rglob("*")) == before


def test_a_dry_run_tells_finished_runs_from_the_others(few):
    options = {"manifests": few, "preset": "tiny", "settings": {"training.steps": 1, "order": "o"}}
    reference_models.sweep(written('method = "finetune"\nseed = [0, 1]'), **options)
    next(Path("runs/own").glob("*/finetune-o-1-*/scores.json")).unlink()
    lines = reference_models.describe_sweep(written('method = "finetune"\nseed = [0, 1, 2]'), **options).splitlines()
    assert [line.split()[-3] for line in lines[1:4]] == ["finished", "begun", "new"]
    assert "2 of 3 runs are left." in lines
    assert "The sweep will first:" not in lines


def test_a_finished_run_on_other_images_does_not_pass_for_the_sweeps_run(few, miniature):
    sources = shutil.copytree(miniature, "sources")
    options = {"preset": "tiny", "settings": {"training.steps": 1, "order": "o"}, "sources": sources}
    reference_models.sweep(written('method = "finetune"'), manifests=few, **options)
    first, second = few.table("test", tasks="o")["image_path"].unique()[:2]
    shutil.copy(Path(sources, first), Path(sources, second))
    with pytest.raises(cvb.CvbError, match="test images are not those that the run"):
        reference_models.sweep("own.toml", manifests=few, **options)


def test_a_dry_run_counts_only_the_disk_space_that_a_run_has_yet_to_take(few, monkeypatch):
    monkeypatch.setattr("reference_models.sweeps.disk.Estimator.run", lambda estimator, run: 3_000_000)
    file = written('method = "finetune"\nseed = [0, 1]')
    begun, _ = plan_sweep(Path(file), Path("out"), Overrides([str(few.path)], {"preset": "tiny"})).runs
    (begun.folder / "stage-1").mkdir(parents=True)
    (begun.folder / "stage-1/model.safetensors").write_bytes(bytes(1_000_000))
    assert "5.0 MB for runs" in reference_models.describe_sweep(file, out="out", manifests=few, preset="tiny")


def test_each_manifest_gets_the_curves_of_its_own_runs(jsonl):
    rows = [{"question_id": split, "split": split, "question": "Why?", "answer": "a"} for split in ("train", "test")]
    for name in ("first", "second"):
        cvb.import_manifest(jsonl(f"{name}.jsonl", [row | {"answer": name} for row in rows]), name)
    file = written('method = "real-rnd"\nsettings.memory.share = [0.1, 0.5]\nreport.over = "memory.share"')
    plan = plan_sweep(Path(file), Path("out"), Overrides(["first", "second"], {"preset": "tiny"}))
    for run in plan.runs:
        with open_run(run.folder, run.record):
            jsonl(run.folder / "predictions.jsonl", [{"question_id": "test", "answer": "first"}])
    with mock.patch("benchmark_builder.report.plots.figures.Plot.save"):
        write_results(plan)
    first, second = (Path("out", name, "results-over-memory.share.md").read_text() for name in ("first", "second"))
    assert "| real-rnd | 100.00 | 100.00 |  |\n" in first
    assert "| real-rnd | 0.00 | 0.00 |  |\n" in second


def test_a_share_that_a_number_of_samples_overrules_gives_no_curve(few):
    file = written('method = "real-rnd"\nsettings.memory.share = [0.1, 0.5]')
    with pytest.raises(cvb.CvbError, match=r"memory\.share has no effect while memory\.samples is set"):
        planned(file, [few], memory__samples=5)
    assert len(planned(file, [few], memory__samples=0)) == 2


def test_seeds_and_methods_need_no_brackets(few):
    runs = planned(written('method = "mas"'), [few], seed="0,1", method="finetune, ewc")
    assert [(run.method, run.seed) for run in runs] == [("finetune", 0), ("finetune", 1), ("ewc", 0), ("ewc", 1)]


def test_many_manifests_without_images_give_one_short_message(few):
    copies = [shutil.copytree(few.path, f"copy-{at}", ignore=shutil.ignore_patterns("features")) for at in range(6)]
    Path("empty").mkdir()
    with pytest.raises(cvb.CvbError, match="cvb images copy-5") as raised:
        reference_models.sweep(written('method = "finetune"'), manifests=copies, preset="tiny", sources="empty")
    assert len(str(raised.value).splitlines()) < 30


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("order = [", "orders = [", "unknown field `orders`. The keys are"),
        ('"finetune"', '"finetuning"', "'finetuning' is no method"),
        ("memory.share", "memory.shar", "Did you mean 'memory.share'"),
        ("memory.share", "memory.size", "Choose from memory."),
        ("[0.1, 0.5]", "[]", "an empty list"),
        ('preset = "Tiny"', f"seed = {list(range(30_000))}", "the grids have 150,000 runs"),
        ('preset = "Tiny"', "gpus = 2", "<= 1.0 - at `gpus`"),
        ("preset = ", "preset =\xa0", r"preset =\xa0"),
        ('"finetune"', r'"C:\Users"', "single quotes"),
        ('"sao"', '"sax"', "o=object"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_in_the_file_is_named_before_any_run(cli, file, old, new, message):
    file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    result = cli("sweep", file)
    assert (message in result.stderr, "grid.toml" in result.stderr, Path("runs").exists()) == (True, True, False)


@pytest.mark.parametrize(
    ("folder", "control", "lacks"),
    [
        ("mine", "mine", False),
        ("moved", "mine", False),
        ("mine", "other-1a2b3c4d", True),
        ("mine-20240101", "mine-20240101", False),
    ],
)
def test_a_control_on_another_manifest_is_not_the_sweeps_control(folder, control, lacks):
    Path(f"predictions-{control}-test-shuffled.jsonl").touch()
    cell = SimpleNamespace(shuffle_images=True, split="test")
    assert lacks_control(cell, Path(), SimpleNamespace(path=Path(folder))) == lacks
