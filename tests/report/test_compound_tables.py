"""Tables with headings: metrics under each order, manifests side by side, and curves over a setting.

In the `run` fixture, a run that ends with `final` right has an average accuracy of 50 + 12.5 * final.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.plots import figures as plots


def table(paths="runs", **options):
    """Each row's figures by their columns' titles, without the empty cells and the blind baselines."""
    rows = pd.read_csv(cvb.write_report(paths, "a.csv", **options), index_col="Method").query("Role != 'blind'")
    return {label: row.dropna().to_dict() for label, row in rows.loc[:, :"Role"].drop(columns="Role").iterrows()}


def test_each_metric_under_each_order_with_the_best_of_each_column(run):
    for label, finals in (("a", (4, 1)), ("b", (2, 2))):
        for order, final in zip(("xy", "yx"), finals, strict=True):
            run(f"runs/{label}-{order}", label, order, final)
    lines = cvb.write_report("runs", "a.md", per="order-metric").read_text().splitlines()
    assert lines[0].startswith("| Method | xy: Average accuracy | xy: Forgetting | xy: Backward transfer | yx: Aver")
    assert lines[2:4] == [
        "| a | **100.00** | **0.00** | **0.00** | 62.50 | 75.00 | -75.00 | **81.25** ± 26.52 | **37.50** ± 53.03 | "
        "**-37.50** ± 53.03 |",
        "| b | 75.00 | 50.00 | -50.00 | **75.00** | **50.00** | **-50.00** | 75.00 ± 0.00 | 50.00 ± 0.00 | "
        "-50.00 ± 0.00 |",
    ]
    latex = cvb.write_report("runs", "a.tex", per="order-metric").read_text()
    assert r" & \multicolumn{3}{c}{xy} & \multicolumn{3}{c}{yx} & \multicolumn{3}{c}{All orders} \\" in latex
    assert r"\cmidrule(lr){2-4} \cmidrule(lr){5-7} \cmidrule(lr){8-10}" in latex
    assert table(per="order-metric", metrics="forgetting")["a"]["yx: Forgetting"] == 75


@pytest.fixture
def other(manifest, jsonl):
    """A manifest with the same ids, in which the last answer of each task differs."""
    rows = pd.concat(manifest.table(split).assign(split=split) for split in ("train", "test"))
    rows = rows[["question_id", "task", "split", "question", "answer"]].replace({"answer": {"blue": "green"}})
    return cvb.import_manifest(jsonl("theirs.jsonl", rows.to_dict("records")))


def test_runs_on_other_questions_get_their_own_columns_and_never_one_mean_or_rank(run, manifest, other):
    run("runs/1", "a", "xy", 4, manifest=str(manifest.path))
    run("runs/2", "b", "xy", 3, manifest=str(manifest.path))
    run("runs/3", "a", "xy", 0, manifest=str(other.path))
    run("runs/4", "c", "xy", 1, manifest=str(other.path))
    lines = cvb.write_report("runs", "a.md", per="none", metrics="average_accuracy").read_text().splitlines()
    assert [lines[0], *lines[2:5]] == [
        "| Method | mine: Average accuracy | theirs: Average accuracy |",
        "| a | **100.00** | 37.50 |",
        "| b | 87.50 |  |",
        "| c |  | **50.00** |",
    ]
    assert "Figures compare only within one of these: mine; theirs." in lines[-1]


def test_parts_of_one_manifest_are_told_apart_by_their_headings(run, manifest, jsonl):
    answers = manifest.table("test")[["question_id", "answer"]].to_dict("records")
    whole = jsonl("whole.jsonl", answers)
    part = jsonl("part.jsonl", [answer | {"subset": True} for answer in answers[:2]])
    found = table([whole, part], per="none", metrics="accuracy", manifest=manifest)
    assert found["whole"] == {"mine (default protocol): Accuracy": 100}
    [title] = found["part"]
    assert title.startswith("mine (questions 2-of-8-")


def test_episodes_of_other_ways_and_shots_stand_side_by_side(vqg23):
    changes = {"episodes.ways": 2, "episodes.shots": 3}
    for name, manifest in (("1", vqg23), ("2", cvb.build("vqg23", sample=True, settings=changes))):
        episode = next(manifest.episodes())
        asked = episode.query[["question_id", "question"]].assign(episode=episode.number, subset=True)
        Path("runs", name).mkdir(parents=True)
        asked.to_json(f"runs/{name}/predictions.jsonl", orient="records", lines=True)
        Path("runs", name, "run.json").write_text(json.dumps({"label": "copy", "manifest": str(manifest.path)}))
    assert table(metrics="rouge_l") == {
        "copy": {"vqg23-sample, 5-way 5-shot: ROUGE-L": 100, "vqg23-sample, 2-way 3-shot: ROUGE-L": 100}
    }


def test_labels_choose_rows_and_a_wrong_one_lists_the_labels(run):
    for number, label in enumerate(["sgp [1]", "sgp, short", "ewc"]):
        run(f"runs/{number}", label, "xy", number)
    assert list(table(labels=["sgp [1]", "e*"])) == ["sgp [1]", "ewc"]
    with pytest.raises(
        cvb.CvbError, match=r"no run is called 'sgp'. The labels are:\n  ewc\n  sgp \[1\]\n  sgp, short"
    ):
        table(labels="sgp")


def test_presets_tell_namesakes_apart_and_parameters_are_shown_on_request(run):
    for preset, size in (("tiny", 1), ("paper", 2)):
        cost = {"trained_parameters": size * 1_500_000}
        run(f"runs/{size}", "a", "xy", size, preset=preset, settings={"model": {"size": size}}, cost=cost)
    assert table(per="none", metrics="forgetting,parameters") == {
        "a (preset tiny)": {"Forgetting": 75, "Parameters (M)": 1.5},
        "a (preset paper)": {"Forgetting": 50, "Parameters (M)": 3},
    }
    assert "Parameters (M)" not in table()["a (preset tiny)"]


@pytest.fixture
def ablation(run):
    """Writes a run of `sgp` whose label and record name its changes, as a sweep's do."""

    def write(final, method="sgp", order="xy", derived=0, **changes):
        label = " ".join([method, *(f"replay.{key}={value}" for key, value in changes.items())])
        settings = {"replay": {"ratio": 1.5, "prompts": "drawn", "derived": derived} | changes}
        record = {"method": method, "settings": settings, "overrides": [f"replay.{key}" for key in changes]}
        run(f"runs/{len(list(Path().glob('runs/*'))):02}", label, order, final, **record)

    return write


def test_a_curve_has_the_runs_that_differ_in_the_setting_alone(ablation, monkeypatch):
    ablation(4)
    ablation(3, ratio=10.0, derived=1)
    ablation(0, ratio=0.5)
    ablation(2, ratio=0.5)
    ablation(1, ratio=0.5, prompts="true")
    ablation(2, ratio=2.0, prompts="true")
    ablation(3, prompts="none")
    ablation(1, method="ewc")
    figures = []
    monkeypatch.setattr(plots.Plot, "save", lambda plot, stem: figures.append((stem.name, plot.draw())))
    found = table(over="replay.ratio", figures="figures")
    assert {
        label: [(title.removeprefix("Average accuracy by replay.ratio: "), value) for title, value in row.items()]
        for label, row in found.items()
    } == {
        "sgp": [("0.5", 62.5), ("0.5 SD", 17.68), ("1.5", 100), ("10.0", 87.5)],
        "sgp replay.prompts=true": [("0.5", 62.5), ("2.0", 75)],
        "ewc": [("Not varied", 62.5)],
    }

    [(name, figure)] = figures
    [axes] = figure.axes
    assert (name, axes.get_xlabel()) == ("mine-average-accuracy-over-replay-ratio", "replay.ratio")
    assert [line.get_xydata().tolist() for line in axes.lines[:3]] == [
        [[0, 62.5], [1, 62.5]],
        [[0.5, 62.5], [1.5, 100], [10, 87.5]],
        [[0.5, 62.5], [2, 75]],
    ]
    assert [text.get_text().strip() for text in figure.legends[0].texts][:3] == list(found)

    by_prompts = table(over="replay.prompts", metrics="forgetting")
    assert by_prompts["sgp"] == {"Forgetting by replay.prompts: drawn": 0, "Forgetting by replay.prompts: none": 25}
    assert "sgp replay.prompts=none" in table(over="replay.ratio", labels="sgp*")
    assert "by replay.ratio</th>" in cvb.write_report("runs", "a.html", over="replay.ratio").read_text()


def test_a_method_that_only_spared_memory_stays_beside_the_curves(run):
    def write(name, method, changes):
        settings = {"replay": {"ratio": changes.get("replay.ratio", 1.5)}}
        settings["training"] = {"accumulation": changes.get("training.accumulation", 1)}
        run(f"runs/{name}", method, "xy", 4, method=method, settings=settings, overrides=list(changes))

    write("usual", "sgp", {})
    write("less", "sgp", {"replay.ratio": 0.5})
    write("spared", "ewc", {"training.accumulation": 2})
    assert table(over="replay.ratio")["ewc"] == {"Average accuracy by replay.ratio: Not varied": 100}


def test_a_curve_is_refused_if_nothing_varies_or_its_points_do_not_compare(ablation):
    ablation(1)
    ablation(2, ratio=0.5)
    with pytest.raises(cvb.CvbError, match=r"differ in ratio alone\. They differ in replay\.ratio\."):
        table(over="ratio")
    ablation(2, ratio=0.5, order="yx")
    with pytest.raises(cvb.CvbError, match=r"other task orders at replay\.ratio=0\.5"):
        table(over="replay.ratio")
    ablation(1, order="yx", derived=1)
    with pytest.raises(cvb.CvbError, match=r"different settings at replay\.ratio=1\.5"):
        table(over="replay.ratio")


def test_curves_of_one_name_are_told_apart_and_only_their_points_are_ranked(run, bold):
    def write(final, preset, ratio):
        settings = {"replay": {"ratio": ratio}}
        record = {"preset": preset, "settings": settings, "overrides": ["replay.ratio"]}
        run(f"runs/{preset}-{ratio}", f"a ratio={ratio}", "xy", final, **record)

    for final, (preset, ratio) in enumerate([("tiny", 1), ("tiny", 2), ("paper", 1), ("paper", 2)]):
        write(final, preset, ratio)
    run("runs/b", "b", "xy", 1)
    run("runs/c", "c", "xy", 4)
    heading = "Average accuracy by replay.ratio"
    assert bold(over="replay.ratio") == {"a (preset paper)": [f"{heading}: 1", f"{heading}: 2"]}
    assert list(table(over="replay.ratio"))[:2] == ["a (preset paper)", "a (preset tiny)"]


def test_under_headings_a_row_keeps_its_bold_figures_and_methods_come_first(run, manifest, other, bold):
    for number, (label, its, final) in enumerate(
        [("a", manifest, 4), ("b", manifest, 0), ("a", other, 4), ("c", other, 0)]
    ):
        run(f"runs/{number}", label, "xy", final, manifest=str(its.path))
    titles = [f"{name}, {order}: Forgetting" for name in ("mine", "theirs") for order in ("xy", "All orders")]
    assert bold(per="order-metric", metrics="forgetting") == {"a": titles}
    assert pd.read_csv(cvb.write_report("runs", "a.csv"))["Role"].tolist() == ["method"] * 3 + ["blind"] * 2


def test_manifests_of_one_name_are_told_apart_by_their_folders(run, manifest, jsonl):
    rows = manifest.table("test")[["question_id", "task", "answer"]].to_dict("records")
    second = cvb.import_manifest(jsonl("rows.jsonl", rows), "elsewhere/mine").path.rename("manifests/second")
    run("runs/1", "a", "xy", 4, manifest=str(manifest.path))
    run("runs/2", "a", "xy", 0, manifest=str(second))
    assert table(per="none", metrics="forgetting") == {
        "a": {"mine (mine): Forgetting": 0, "mine (second): Forgetting": 100}
    }
