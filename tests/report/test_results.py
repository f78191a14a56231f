"""The results table."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.tables.columns import Column


def table(**options):
    return pd.read_csv(cvb.write_report("runs", "a.csv", **options), index_col="Method")


def test_orders_are_columns_in_every_format(run):
    for folder, (order, final) in enumerate([("xy", 0), ("xy", 2), ("yx", 4)]):
        run(f"runs/{folder}", "=a_b|50%", order, final)
    markdown = cvb.write_report("runs", "a.md").read_text().splitlines()
    assert markdown[0].startswith("| Method | xy | yx | Average accuracy | Forgetting |")
    assert markdown[2].startswith(r"| =a\_b\|50% | 62.50 ± 17.68 | 100.00 | 81.25 ± 26.52 | 37.50 ± 53.03 |")
    assert markdown[3].startswith("| *Most frequent answer (blind)* |  |  | 75.00 |")
    assert markdown[4].startswith("| *Question only (blind)* |  |  | 100.00 |")
    assert "never forgets, so compare it with offline" in markdown[-1]
    assert "as published" not in markdown[0]
    assert r"=a\_b\textbar{}50\% & 62.50 $\pm$ 17.68 & 100.00" in cvb.write_report("runs", "a.tex").read_text()
    assert table().loc["'=a_b|50%", ["xy SD", "Backward transfer"]].tolist() == [17.68, -37.5]


def test_tasks_costs_and_the_best_method_which_is_never_the_upper_bound(run, manifest, jsonl):
    run("runs/a", "plain", "xy", 1, cost={"training_seconds": 90, "stored_bytes": 0})
    run("runs/b", "replay", "xy", 3, cost={"training_seconds": 120, "stored_bytes": 2_500_000})
    Path("runs/joint").mkdir()
    jsonl("runs/joint/predictions.jsonl", manifest.table("test")[["question_id", "answer"]].to_dict("records"))
    lines = (
        cvb.write_report("runs", "a.md", metrics="average_accuracy, Forgetting,stored,training")
        .read_text()
        .splitlines()
    )
    assert [lines[0], *lines[2:5]] == [
        "| Method | x | y | Average accuracy | Forgetting | Stored (MB) | Training (min) |",
        "| plain | 25.00 | 100.00 | 62.50 | 75.00 | 0.0 | 1.5 |",
        "| replay | **75.00** | 100.00 | **87.50** | **25.00** | 2.5 | 2.0 |",
        "| *joint (upper bound)* | 100.00 | 100.00 | 100.00 |  |  |  |",
    ]
    assert cvb.write_report("runs", "a.tex").read_text().count(r"\midrule") == 3


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_latex_compiles_whatever_a_run_is_called(run):
    run("runs/a", r"[a] & \b ~ $c^{2} #_ <d>", "xy", 1)
    run("runs/b", "*", "xy", 2)
    run("runs/c", '\N{GREEK SMALL LETTER ALPHA}≥0.5 Ω λ₂ Wałęsa cafe\u0301 «þ» 颜色 цвет 🙂 \x07 --x `"', "xy", 3)
    text = cvb.write_report("runs", "a.tex", metrics="all", tasks="x").read_text()
    assert r"$\alpha$$\geq$0.5 $\Omega$ $\lambda$$_2$" in text
    assert all(part in text for part in ("café", "颜", "-{}-x"))
    Path("paper.tex").write_text(r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{a}\end{document}")
    ended = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_latex_fits_a_page_however_long_its_labels_and_titles(jsonl):
    tasks = [f"the_task_that_has_number_{number}" for number in range(10)]
    questions = [{"question_id": task, "task": task, "answer": "a"} for task in tasks]
    cvb.import_manifest(jsonl("mine.jsonl", questions))
    file = jsonl("a-method-with-" + "MANY_WORDS " * 12 + ".jsonl", questions)
    for name in ("task", "none"):
        cvb.write_report(file, f"{name}.tex", per=name)
    assert all(f"number\\_{number}" in Path("task.tex").read_text() for number in range(10))
    page = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{6.875in}\setlength{\parindent}{0pt}"
    Path("paper.tex").write_text(page + r"\begin{document}\input{task}\par\input{none}\end{document}")
    ended = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, text=True)
    assert (ended.returncode, r"Overfull \hbox" in ended.stdout) == (0, False), ended.stdout


def test_the_table_has_the_chosen_metrics_and_no_others(run):
    for share in (1, 2):
        record = {"settings": {"m": {"share": share}}, "cost": {"training_seconds": 60, "stored_bytes": share * 10**6}}
        run(f"runs/{share}", f"a {share}", "xy", share, **record)
    assert list(table(per="none", metrics="forgetting").columns) == ["Forgetting", "Role", "Runs"]
    assert list(table(per="none", metrics="stored").columns) == ["Stored (MB)", "Role", "Runs"]
    assert {"Forgetting", "Stored (MB)", "Training (min)"} < set(table(metrics="all").columns)
    assert table(over="m.share", metrics="forgetting,stored").iloc[0, :4].tolist() == [75, 50, 1, 2]


def test_a_folders_runs_are_in_the_order_of_their_labels_with_numbers_by_size(run):
    for folder, share in enumerate(["0.5", "10", "0.05", "2", "0.2"]):
        run(f"runs/{folder}", f"a share={share}", "xy", 1)
    assert [label.partition("=")[2] for label in table().index[:5]] == ["0.05", "0.2", "0.5", "2", "10"]


def test_markdown_has_no_mathematics_and_no_strike_through(run):
    run("runs/a", "$5 to $6, ~~old~~", "xy", 1)
    assert r"| \$5 to \$6, \~\~old\~\~ |" in cvb.write_report("runs", "a.md").read_text()


@pytest.mark.parametrize("tasks", [("color|hue", "count|number"), ("yes, no", "50%7C"), ("Runs", "Runs SD")])
def test_a_task_may_have_any_name(jsonl, rows, tasks):
    questions = [{"question_id": task, "task": task, "answer": "a"} for task in tasks]
    cvb.import_manifest(jsonl("mine.jsonl", questions))
    for seed, (label, last) in enumerate(["aa", "ab", "cb"]):
        first = {"question_id": tasks[0], "answer": "a", "trained_on": tasks[:1]}
        final = [first | {"answer": last, "trained_on": tasks}, questions[1] | {"trained_on": tasks}]
        Path(f"runs/{seed}").mkdir(parents=True)
        jsonl(f"runs/{seed}/predictions.jsonl", [first, *final])
        jsonl(f"runs/{seed}/run.json", [{"label": label, "seed": seed}])
    found = rows()
    assert found.iloc[0, :4].tolist() == [50, 70.71, 100, 0]
    assert [found.columns[0].split("Task ")[-1], found.columns[2].split("Task ")[-1]] == list(tasks)
    assert found[["Average accuracy", "Runs"]].to_numpy().tolist() == [[75, 2], [50, 1]]


def test_a_long_order_has_a_number_and_a_note(jsonl):
    tasks = ["yes, no", "yellow things"]
    questions = [{"question_id": task, "task": task, "answer": "a"} for task in tasks]
    cvb.import_manifest(jsonl("mine.jsonl", questions))
    file = jsonl("a.jsonl", [question | {"trained_on": tasks} for question in questions])
    text = cvb.write_report(file, "a.md", per="order").read_text()
    assert text.startswith("| Method | Order 1 | Average accuracy |")
    assert "Order 1 is yes, no; yellow things." in text


def test_a_run_on_some_tasks_is_not_on_the_published_data(run, manifest, jsonl):
    run("runs/a", "mine", "x", 4)
    theirs = jsonl("theirs.jsonl", [{"method": "A", "source": "B", "ap": 1, "fingerprint": manifest.fingerprint}])
    assert table(published_table=theirs).index[-1] == "A, B (published, other data)"


def test_published_figures_say_whether_their_data_is_ours(run, manifest):
    run("runs/a", "mine", "xy", 1)
    rows = [
        f"A;Paper one;99,5 ± 0,5;{manifest.fingerprint};",
        f"B;Paper two;4E+01;{'0' * 16};",
        "C;Paper three;41%;;old",
    ]
    Path("theirs.csv").write_text(
        "\n".join(["Table 2", "Method;Source;AP;Fingerprint;Remark", *rows]), encoding="utf-8-sig"
    )
    found = table(published_table="theirs.csv")
    assert found.loc[found["Role"] == "published", "Average accuracy"].to_dict() == {
        "A, Paper one (published, same data)": 99.5,
        "B, Paper two (published, other data)": 40,
        "C, Paper three (published, data unknown)": 41,
    }
    assert "**" not in cvb.write_report("runs", "a.md", published_table="theirs.csv").read_text()
    with pytest.raises(cvb.CvbError, match="no published figures for mine"):
        table(published=True)


def test_a_rebuild_is_not_the_papers_data(function, jsonl):
    Path("runs").mkdir()
    jsonl("runs/predictions.jsonl", function.table("test")[["question_id"]].assign(answer="no").to_dict("records"))
    found = table(published=True, manifest=function)
    labels = found.index[found["Role"] == "published"]
    assert len(labels) > 5
    assert labels.str.endswith("(published, other data)").all()


def test_the_notes_count_the_seeds_and_a_cost_has_no_deviation(run):
    for seed, order in enumerate(["xy", "xy", "yx", "yx"]):
        record = {"cost": {"training_seconds": 60 * (seed + 1)}, "environment": {"device": "cpu"}}
        run(f"runs/{seed}", "a", order, seed, seed=seed, **record)
    lines = cvb.write_report("runs", "a.md").read_text().splitlines()
    assert lines[2].endswith("| 2.5 |")
    assert "| Accuracy |" not in lines[0]
    for note in ("deviation of 2 seeds.", "each counts once", "Training was on a CPU."):
        assert note in lines[-1]


def test_a_published_figure_keeps_its_deviation_and_adds_no_column(run, jsonl):
    run("runs/a", "mine", "xy", 1)
    theirs = jsonl("theirs.jsonl", [{"method": "A", "source": "B", "ap": "40 ± 0.5", "order": "yx"}])
    found = table(published_table=theirs)
    assert list(found.columns[:4]) == ["x", "y", "Average accuracy", "Average accuracy SD"]
    assert found["Average accuracy SD"].dropna().tolist() == [0.5]


@pytest.mark.parametrize("metric", ["forgetting", "forgetting_as_published", "six_task_novel_forgetting"])
def test_every_kind_of_forgetting_is_better_when_lower(metric):
    assert Column("metric", metric, metric, metric).sign == -1


def test_orders_of_tasks_with_a_bar_in_their_names_share_a_table(jsonl, rows):
    tasks = ["color|hue", "count|number"]
    questions = [{"question_id": task, "task": task, "answer": "a"} for task in tasks]
    cvb.import_manifest(jsonl("mine.jsonl", questions))
    orders = {"a": tasks, "b": tasks[::-1]}
    files = [jsonl(f"{name}.jsonl", [one | {"trained_on": its} for one in questions]) for name, its in orders.items()]
    assert rows(files, per="none")["Average accuracy"].to_dict() == {"a": 100, "b": 100}
