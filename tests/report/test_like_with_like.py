"""What may stand beside what: in one column, in one mean, and in the contest for the bold figure.

In the `run` fixture, a run on two tasks that ends with `final` right has an average accuracy of 50 + 12.5 * final.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.plots import figures as plots

MAIN = {"per": "none", "metrics": "average_accuracy"}


def figures(table):
    """Each row's figures from the left, without the empty cells."""
    return {label: row.dropna().tolist() for label, row in table.loc[:, :"Role"].drop(columns="Role").iterrows()}


def change_predictions(folder, change):
    file = Path(folder, "predictions.jsonl")
    change(pd.read_json(file, lines=True)).to_json(file, orient="records", lines=True)


def test_a_sequence_on_fewer_tasks_is_neither_ranked_nor_averaged_with_whole_ones(run, rows, bold):
    run("runs/1", "a", "xy", 2)
    run("runs/2", "b", "xy", 1)
    run("runs/3", "a", "x", 4)
    run("runs/4", "crashed", "x", 4)
    table = rows(**MAIN)
    assert figures(table) == {"a": [75, 100], "b": [62.5], "crashed": [100]}
    assert table["Runs"].tolist() == [2, 1, 1]
    assert bold(**MAIN) == {"a": [table.columns[0]]}
    whole, part = (title.removesuffix(": Average accuracy") for title in table.columns[:2])
    assert part == "mine (tasks x)"
    text = Path("a.md").read_text()
    assert f"For {part}: On a subset of the test split: 4 of 8 questions, only the tasks x." in text
    assert f"For {whole}: On the whole test split." in text
    assert text.count("never forgets") == text.count("On the whole test split") == 1
    assert rows(labels="crashed", **MAIN).columns[0] == "Average accuracy"


def test_a_run_that_stops_before_its_last_task_is_left_out_with_its_control(run, rows, jsonl, caplog):
    run("runs/1", "a", "xy", 2)
    run("runs/2", "cut short", "x", 4)
    jsonl("runs/2/run.json", [{"label": "cut short", "order": ["x", "y"]}])
    control = [{"question_id": f"testx{n}", "answer": "no", "shuffled_images": True, "subset": True} for n in range(4)]
    jsonl("runs/2/predictions-mine-test-shuffled.jsonl", control)
    assert figures(rows(**MAIN)) == {"a": [75]}
    assert "Left out 1 incomplete run: cut short." in caplog.text
    run("other", "a", "x", 4)
    with pytest.raises(cvb.CvbError, match="nothing to report but 1 incomplete run"):
        rows("other", order="xy")


def test_a_diverged_run_enters_no_table_and_the_notes_name_it(run, rows, caplog):
    run("runs/0", "a", "xy", 2, seed=0)
    run("runs/1", "a", "xy", 0, seed=1, failure="The loss has diverged.")
    run("runs/2", "a", "xy", 0, seed=2, failure="The loss has diverged.")
    run("runs/3", "a", "xy", 0, seed=3)
    run("runs/4", "a", "xy", 0, seed=4, fingerprint="of another manifest")
    for number in "234":
        Path("runs", number, "predictions.jsonl").unlink()
    assert figures(rows(**MAIN)) == {"a": [75]}
    assert "2 failed runs: a (seeds 1, 2). The loss diverged." in caplog.text
    notes = "Left out 2 failed runs: a (seed 1), a (seed 2). Left out 1 unfinished run: a (seed 3).\n"
    assert cvb.write_report("runs", "a.md").read_text().endswith(notes)
    with pytest.raises(cvb.CvbError, match="nothing to report but 1 failed run"):
        rows("runs/2")


def test_a_run_that_stopped_during_its_last_test_stands_apart(run, rows, bold):
    run("runs/1", "a", "xy", 2)
    run("runs/2", "stopped", "xy", 4)
    change_predictions("runs/2", lambda lines: lines.iloc[:-4])
    assert bold() == {}
    assert rows(per="task").loc["stopped"].first_valid_index() == "mine (tested on x): x"
    assert "4 of 8 questions, only the tasks x" in Path("a.md").read_text()


def test_sequences_that_were_trained_on_other_tasks_stand_apart_on_the_same_questions(run, rows, manifest, jsonl):
    run("runs/1", "short", "x", 4)
    run("runs/2", "long", "xy", 1)
    single = jsonl("untrained.jsonl", manifest.table("test")[["question_id"]].assign(answer="no").to_dict("records"))
    table = rows(["runs", single], tasks="x", **MAIN)
    long, short = table.columns[:2]
    assert ("trained on x)" in short, "trained on xy)" in long) == (True, True)
    assert table[long].dropna().to_dict() == {"long": 25, "untrained": 0}
    assert table["Role"].tolist() == ["method", "method", "no sequence"]


def test_means_are_ranked_only_over_the_same_orders(run, bold, monkeypatch):
    for label, order, final in [("a", "xy", 1), ("a", "yx", 0), ("easy", "xy", 4), ("b", "xy", 2), ("b", "yx", 1)]:
        run(f"runs/{len(list(Path().glob('runs/*')))}", label, order, final)
    drawn = {}
    monkeypatch.setattr(plots.Plot, "save", lambda plot, stem: drawn.update({stem.name: plot}))
    assert bold(metrics="average_accuracy", figures="figures") == {"easy": ["xy"], "b": ["yx", "Average accuracy"]}
    assert "the same task orders and folds. On xy and yx: a; b. On xy: easy." in Path("a.md").read_text()
    bars = [text.get_text() for text in drawn["mine-scores"].draw().axes[0].get_yticklabels()]
    assert bars[:3] == ["a (xy; yx)", "b (xy; yx)", "easy (xy)"]
    assert bold(per="task", metrics="forgetting") == {"b": ["x", "y", "Forgetting"]}


def test_equal_figures_share_the_bold_and_no_cost_has_it(run, bold):
    for label, final, seconds in [("a", 3, 60), ("b", 3, 120), ("c", 1, 180)]:
        run(f"runs/{label}", label, "xy", final, cost={"training_seconds": seconds})
    assert bold(**MAIN) == {"a": ["Average accuracy"], "b": ["Average accuracy"]}
    assert "ranked only" not in Path("a.md").read_text()


def test_a_cell_is_empty_if_one_seed_lacks_its_figure(run, rows):
    run("runs/1", "a", "xy", 4, seed=0)
    run("runs/2", "a", "xy", 0, seed=1)
    change_predictions("runs/2", lambda lines: lines.iloc[4:])
    assert figures(rows(per="none", metrics="average_accuracy,forgetting")) == {"a": [75, 35.36]}


def test_runs_that_skipped_images_say_so_and_are_no_seeds_of_whole_ones(run, rows, bold):
    run("runs/1", "a", "xy", 4, seed=0)
    run("runs/2", "a", "xy", 0, seed=1)
    change_predictions("runs/2", lambda lines: lines.assign(skipped_images="3-1a2b3c4d"))
    table = rows(**MAIN)
    assert figures(table) == {"a": [100], "a (3 images skipped)": [50]}
    assert "3 images skipped" in table["Notes"].iloc[0]
    assert bold(**MAIN) == {}
    assert "The runs skipped 3 images" in Path("a.md").read_text()


@pytest.mark.parametrize("suffix", ["md", "tex", "csv", "html"])
def test_every_format_gives_the_split_and_the_subset(manifest, jsonl, suffix):
    file = jsonl("a.jsonl", [{"question_id": f"train{task}0", "answer": "no"} for task in "xy"])
    text = cvb.write_report(file, f"a.{suffix}", split="train", subset=True).read_text()
    printed = [line for line in text.splitlines() if not line.startswith("%")]
    assert any("train split" in line and "2 of 8 questions" in line for line in printed)


@pytest.mark.parametrize("order", ["x", "yx"])
def test_a_control_is_scored_on_its_runs_tasks_and_under_its_order(run, rows, manifest, jsonl, order):
    """The file answers all tasks, as the controls of earlier versions do. It is right on x alone."""
    run("runs/a", "a", order, 4)
    jsonl("runs/a/run.json", [{"label": "a", "order": list(order), "manifest": str(manifest.path), "seed": 0}])
    test = manifest.table("test")
    control = test[["question_id"]].assign(answer=test["answer"].where(test["task"] == "x", "no"), shuffled_images=True)
    jsonl("runs/a/predictions-mine-test-shuffled.jsonl", control.to_dict("records"))
    expected = 100 / len(order)
    assert figures(rows(per="order", metrics="average_accuracy")) == {
        "a": [100, 100],
        "a (shuffled images)": [expected, expected],
    }


@pytest.fixture
def fold(grouped, jsonl):
    """Writes a run that was trained without a group, and that answers the first `right` of the four questions."""
    grouped([("test", task, group, "a") for task in "xy" for group in "PQ"])

    def write(label, group, order, right, **settings):
        folder = Path("runs", str(len(list(Path().glob("runs/*")))))
        folder.mkdir(parents=True)
        protocol = {"trained_on": list(order), "novel_group": group}
        lines = [{"question_id": f"q{at}", "answer": "a" if at < right else "b", **protocol} for at in range(4)]
        jsonl(folder / "predictions.jsonl", lines)
        record = {"label": f"{label} training.novel_group={group}", "seed": int(folder.name)}
        jsonl(folder / "run.json", [record | {"settings": {"training": {"novel_group": group, **settings}}}])

    return write


def test_each_fold_and_each_of_its_orders_counts_once(fold, rows):
    for group, order, right in [("P", "xy", 0), ("P", "xy", 0), ("P", "yx", 4), ("Q", "xy", 4)]:
        fold("a", group, order, right)
    assert rows(**MAIN)["Average accuracy"].to_dict() == {"P novel: a": 50, "Q novel: a": 100, "Mean of 2 folds: a": 75}


def test_a_mean_of_folds_and_its_deviation_are_among_the_folds_and_not_the_orders(fold, rows):
    for group, order, right in [("P", "xy", 0), ("P", "yx", 2), ("Q", "xy", 4)]:
        fold("a", group, order, right)
    assert figures(rows(**MAIN))["Mean of 2 folds: a"] == [62.5, 53.03]


def test_folds_are_ranked_apart_and_those_of_other_settings_have_no_mean(fold, rows, bold):
    for label, group, right in [("a", "P", 1), ("a", "Q", 4), ("b", "P", 2), ("b", "Q", 0)]:
        fold(label, group, "xy", right)
    assert list(bold(**MAIN)) == ["Q novel: a", "P novel: b", "Mean of 2 folds: a"]
    fold("c", "P", "xy", 0, rate=1)
    fold("c", "Q", "xy", 0, rate=2)
    assert [label for label in rows().index if label.startswith("Mean")] == ["Mean of 2 folds: a", "Mean of 2 folds: b"]


@pytest.fixture
def asker(vqg23, jsonl):
    """Writes a few-shot run on one episode, which copies the first `right` of its references."""
    query = next(vqg23.episodes()).query

    def write(label, right, model, name="predictions.jsonl", seed=0, **columns):
        folder = Path("runs", f"{label}-{model.get('given')}-{seed}")
        folder.mkdir(parents=True, exist_ok=True)
        texts = [*query["question"][:right], *["why"] * (len(query) - right)]
        lines = query[["question_id", "task"]].assign(question=texts, episode=0, subset=True, **columns)
        jsonl(folder / name, lines.to_dict("records"))
        settings = {"model": model, "adaptation": {"steps": 5, "lr": 0.1, "selection": "fixed"}}
        record = {"label": label, "seed": seed, "manifest": str(vqg23.path), "settings": settings, "overrides": []}
        (folder / "run.json").write_text(json.dumps(record))

    return write


def test_labels_give_the_side_information_and_bold_is_among_equals(asker, rows, bold):
    asker("a", 10, {"given": "category"})
    asker("a", 40, {"given": "both"})
    asker("b (Res, Scr, Cat)", 20, {"given": "category"})
    asker("c (Res, Scr, Cat)", 45, {"given": "answer"})
    asker("d model.given=both", 5, {"given": "both"})
    asker("e", 30, {"answer_weight": 0.1})
    asker("f", 1, {"answer_weight": 0})
    asker("g", 50, {"given": "category"}, selection="best-test-cider")
    asker("h", 50, {})
    assert list(rows().index) == [
        "a (category+answer)",
        "a (category)",
        "b (Res, Scr, Cat)",
        "c (Res, Scr, Cat) (answer)",
        "d model.given=both",
        "e (category+answer)",
        "f (category)",
        "g (category) (chosen by best-test-cider)",
        "h",
    ]
    assert list(bold(metrics="rouge_l")) == ["a (category+answer)", "b (Res, Scr, Cat)"]
    assert "the same side information and the same model selection." in Path("a.md").read_text()
    assert "On a subset of the test split: 1 of " in Path("a.md").read_text()
    assert list(rows(labels=["a", "f (category)"]).index) == ["a (category+answer)", "a (category)", "f (category)"]


def test_predictions_under_other_settings_are_rows_of_their_own(asker, rows, caplog):
    caplog.set_level("INFO", "benchmark_builder")
    for seed in (0, 1):
        asker("a", 50, {}, seed=seed)
        asker("a", 0, {}, "predictions-vqg23-test-steps=0.jsonl", seed)
    asker("a", 25, {}, "predictions-vqg23-test-rate=1e-05-steps=5.jsonl")
    asker("a", 0, {}, "predictions-vqg23-test-steps=0-shuffled.jsonl", shuffled_images=True)
    for name in ("vqg23-val", "vqg23-test-at_once=2", "other-0123abcd-test-steps=0"):
        asker("a", 1, {}, f"predictions-{name}.jsonl")
    assert rows()["Runs"].to_dict() == {
        "a": 2,
        "a adaptation.lr=1e-05": 1,
        "a adaptation.steps=0": 2,
        "a adaptation.steps=0 (shuffled images)": 1,
    }
    assert all(name in caplog.text for name in ("vqg23-val", "at_once=2", "other-0123abcd"))
    curve = rows(over="adaptation.steps", metrics="rouge_l").loc["a"]
    assert curve["ROUGE-L by adaptation.steps: 0"] < 10 < curve["ROUGE-L by adaptation.steps: 5"] == 100


def test_means_over_other_folds_are_not_ranked(grouped, jsonl, bold):
    grouped([("test", "x", group, "a") for group in "PQR"])
    files = [
        jsonl(f"{label}-{group}.jsonl", [{"qid": f"q{at}", "answer": label, "novel_group": group} for at in range(3)])
        for label, group in ["aP", "aQ", "bP", "bR"]
    ]
    assert list(bold(files, **MAIN)) == ["P novel: a"]


def test_an_upper_bound_takes_the_bold_from_no_method_and_never_has_it(run, bold):
    run("runs/a", "a", "xy", 1)
    run("runs/b", "b", "xy", 2)
    run("runs/offline", "offline", "xy", 4, method="offline")
    assert list(bold(**MAIN)) == ["b"]
    run("runs/c", "c", "xy", 4)
    assert list(bold(**MAIN)) == ["c"]


def test_a_fold_shares_no_column_with_the_standard_protocol(grouped, jsonl, rows):
    grouped([("test", "x", "P", "a")])
    files = [
        jsonl(f"{name}.jsonl", [{"qid": "q0", "answer": "a", "novel_group": group}])
        for name, group in [("a", "P"), ("b", "")]
    ]
    assert rows(files, **MAIN).iloc[:, :2].count().tolist() == [1, 1]


@pytest.mark.parametrize("split", ["train", "test"])
def test_systems_that_saw_other_images_share_no_table_and_no_test(run, rows, split):
    run("runs/a", "a", "xy", 1, images={split: "1"})
    run("runs/b", "b", "xy", 2, images={split: "1"})
    run("runs/limited", "limited", "xy", 0, images={split: "some"}, limit=8)
    assert list(rows().index) == ["a", "b", "limited"]
    assert cvb.compare("runs/a", "runs/b").metrics["average_accuracy"]["difference"] != 0
    run("runs/c", "c", "xy", 3, images={split: "2"})
    with pytest.raises(cvb.CvbError, match=f"had different {split} images"):
        rows()
    with pytest.raises(cvb.CvbError, match=f"had different {split} images"):
        cvb.compare("runs/a", "runs/c")
