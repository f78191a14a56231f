import json
import shutil
from pathlib import Path

import pytest

import benchmark_builder as cvb


@pytest.fixture
def table(jsonl):
    """The rows of a report on these files, of which the first is right and the others are wrong."""
    cvb.import_manifest(jsonl("mine.jsonl", [{"qid": 1, "answer": "a"}]))

    def report(*names, paths=None, **options):
        for at, name in enumerate(names):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            jsonl(name, [{"qid": 1, "answer": "b" if at else "a"}])
        lines = cvb.write_report(paths or names, "table.csv", **options).read_text().splitlines()[1:]
        return {line.split(",")[0]: float(line.split(",")[1]) for line in lines}

    return report


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x/a/eval/out.jsonl x/b/eval/out.jsonl", {"a/out": 100, "b/out": 0}),
        ("a/last/predictions.jsonl b/last/predictions.jsonl", {"a/last": 100, "b/last": 0}),
        ("a/out.jsonl a/out.json", {"jsonl/out": 100, "json/out": 0}),
        ("a/seed1/out.jsonl a/seed2/out.jsonl", {"seed1/out": 100, "seed2/out": 0}),
        ("bytes-seed-1-5.jsonl bytes-seed-2-5.jsonl", {"bytes-seed-1-5": 100, "bytes-seed-2-5": 0}),
        ("home/me/work/a/out.jsonl mnt/disk/b/out.jsonl", {"a/out": 100, "b/out": 0}),
        ("a.jsonl b.jsonl", {"a": 100, "b": 0}),
    ],
)
def test_files_are_never_averaged_by_their_names(table, names, expected):
    assert table(*names.split()) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/seed1/out.jsonl a/seed2/out.jsonl b/seed1/out.jsonl", {"a/out": 50, "b/out": 0}),
        ("a/seed1/predictions.jsonl a/Seed_02/predictions.jsonl b/seed1/predictions.jsonl", {"a": 50, "b": 0}),
        ("a-seed1.jsonl a-seed2.jsonl a-reseed3.jsonl", {"a": 50, "a-reseed3": 0}),
    ],
)
def test_a_flag_takes_the_seeds_from_the_names(table, names, expected, caplog):
    caplog.set_level("INFO", "benchmark_builder")
    assert table(*names.split(), seeds_in_names=True) == expected
    assert "--seeds-in-names" not in caplog.text
    assert len(table(*names.split())) == 3
    assert "--seeds-in-names" in caplog.text


def test_the_flag_is_on_the_command_line(table, cli):
    table("a-seed1.jsonl", "a-seed2.jsonl")
    cli("report", "a-seed1.jsonl", "a-seed2.jsonl", "--seeds-in-names", "--out", "a.md")
    assert "| a | 50.00 ± 70.71 |" in Path("a.md").read_text()


def test_a_seed_that_the_predictions_record_needs_no_flag(table, jsonl):
    files = [jsonl(f"a-seed{seed}.jsonl", [{"qid": 1, "answer": "ab"[seed], "seed": seed}]) for seed in (0, 1)]
    assert table(paths=files) == {"a": 50}


def test_a_copied_run_is_no_second_seed(run, rows):
    run("runs/1", "a", "xy", 4, seed=0)
    run("runs/2", "a", "xy", 0, seed=1)
    shutil.copytree("runs/1", "runs/backup")
    assert rows().loc["a", ["Average accuracy", "Runs"]].tolist() == [75, 2]
    run("runs/3", "a", "xy", 4, seed=2)  # another seed may well give the same answers
    assert rows().loc["a", "Runs"] == 3
    run("runs/4", "a", "xy", 1, seed=2)
    with pytest.raises(cvb.CvbError, match="both have the seed 2"):
        rows()


def test_files_are_one_system_over_their_orders_but_never_twice_in_one(run, rows):
    for order, final in (("xy", 4), ("yx", 0)):
        run(order, None, order, final)
        shutil.copy(f"{order}/predictions.jsonl", f"a-{order}.jsonl")
    assert rows(["a-xy.jsonl", "a-yx.jsonl"]).loc["a", ["xy", "yx", "Average accuracy"]].tolist() == [100, 50, 75]
    shutil.copy("yx/predictions.jsonl", "a.jsonl")
    assert rows(["a.jsonl", "a-yx.jsonl"])["Runs"].to_dict() == {"a": 1, "a-yx": 1}


@pytest.mark.parametrize(
    "folder", ["/home/ann/models/smol", "/home/ann/my models/smol/", "~/ann/smol", r"C:\Users\ann\smol"]
)
def test_no_label_has_a_folder_of_the_machine(run, rows, folder):
    settings = {"model": {"name": folder}}
    run("runs/1", folder, "xy", 1, settings=settings)
    run("runs/2", f"ewc model={folder} words=/home/ann/bert", "xy", 2, settings=settings)
    run("runs/3", "org/name 1/2 / 3", "xy", 3)
    assert sorted(rows().index) == ["ewc model=smol words=bert", "org/name 1/2 / 3", "smol"]


def test_models_in_folders_of_one_name_stay_apart(run, rows):
    for final, name in enumerate("ab"):
        folder = f"/home/ann/{name}/final"
        record = {"settings": {"model": {"name": folder}}, "overrides": ["model.name"], "seed": 0}
        run(f"runs/{name}", f"ewc model={folder}", "xy", final, **record)
    assert list(rows().index) == ["ewc model=final (model.name=a/final)", "ewc model=final (model.name=b/final)"]
    titles = [title.rpartition(": ")[2] for title in rows(over="model.name").columns]
    assert titles[:2] == ["a/final", "b/final"]


def test_runs_of_one_label_with_other_settings_are_apart_and_an_unfinished_one_is_left_out(table, caplog):
    for name, seed, rate in (("p", 0, 1), ("q", 1, 1), ("r", 0, 2), ("s", 0, 1)):
        Path("runs", name).mkdir(parents=True)
        Path("runs", name, "run.json").write_text(json.dumps({"label": "ewc", "seed": seed, "settings": {"lr": rate}}))
    names = [f"runs/{name}/predictions.jsonl" for name in ("p", "q", "r", "s/stage-1")]
    assert table(*names, paths="runs") == {"ewc (lr=1)": 50, "ewc (lr=2)": 0}
    assert "Left out 1 unfinished run: ewc (seed 0)." in caplog.text


def test_files_that_name_their_own_fold_are_one_system(grouped, jsonl, rows):
    grouped([("test", "x", "G1", "a"), ("test", "y", "G2", "a")])
    records = [{"question_id": f"q{number}", "answer": "a"} for number in range(2)]
    files = [jsonl(f"a-{fold}.jsonl", [one | {"novel_group": fold} for one in records]) for fold in ("G1", "G2")]
    assert list(rows(files).index) == ["G1 novel: a", "G2 novel: a", "Mean of 2 folds: a"]


def test_the_flag_changes_no_recorded_seed(run, rows):
    run("runs/seed1", "a", "xy", 1, seed=0)
    shutil.copytree("runs/seed1", "runs/seed2")
    assert rows(seeds_in_names=True)["Runs"].to_dict() == {"a": 1}


def test_two_files_of_one_name_and_order_are_two_rows(run, rows):
    for folder, final in (("a", 4), ("a/xy", 0)):
        run(folder, None, "xy", final)
        Path(folder, "predictions.jsonl").rename(Path(folder, "out.jsonl"))
    assert rows(["a/out.jsonl", "a/xy/out.jsonl"])["Average accuracy"].to_dict() == {"a/out": 100, "xy/out": 50}


def test_curves_of_one_label_are_named_by_their_other_settings(run, rows):
    for steps, ratio in [(1, 1), (1, 2), (2, 3), (2, 4)]:
        record = {"settings": {"m": {"steps": steps, "ratio": ratio}}, "overrides": ["m.ratio", "m.steps"]}
        run(f"runs/{ratio}", f"a {ratio}", "xy", ratio, **record)
    assert list(rows(over="m.ratio").index) == ["a (m.steps=1)", "a (m.steps=2)"]
