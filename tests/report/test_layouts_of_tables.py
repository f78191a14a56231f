import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.text import Text

import benchmark_builder as cvb
from benchmark_builder.report.plots.figures import Plot, short_stem
from benchmark_builder.report.systems.layout import read_layout


def layout(text):
    Path("table.toml").write_text(text)
    return "table.toml"


@pytest.fixture
def runs(run, manifest):
    """The average accuracies of a, b and c are 62.5, 75 and 87.5. b has a control."""
    for final, label in enumerate("abc", 1):
        cost = {"trained_parameters": 4200 * 10 ** (final - 1)}
        run(f"runs/{label}", label, "xy", final, cost=cost, manifest=str(manifest.path))
    control = manifest.table("test")[["question_id"]].assign(answer="red", shuffled_images=True)
    control.to_json("runs/b/predictions-mine-test-shuffled.jsonl", orient="records", lines=True)


@pytest.fixture
def figures(monkeypatch):
    """The texts of each figure, by its file's name. Nothing is saved."""
    texts = {}

    def save(plot, stem):
        texts[stem.name] = list(dict.fromkeys(text.get_text().strip() for text in plot.draw().findobj(Text)))

    monkeypatch.setattr(Plot, "save", save)
    return texts


@pytest.mark.usefixtures("runs")
def test_rows_and_columns_are_renamed_reordered_hidden_and_added():
    file = layout("""
        [rows]
        order = ["b", "*", "Question only"]
        hide = ["Most frequent*"]
        rename = { b = "Ours", "Question only (blind)" = "No image" }
        [columns]
        order = ["Average accuracy", "y"]
        hide = ["x", "*transfer*", "learning*", "*incremental*"]
        add = ["parameters"]
        rename = { average_accuracy = "AP", y = "Why" }
    """)
    table = pd.read_csv(cvb.write_report("runs", "a.csv", layout=file), index_col="Method")
    assert list(table.index) == ["Ours", "a", "c", "Ours (shuffled images)", "No image"]
    assert list(table.columns) == ["AP", "Why", "Forgetting", "Parameters (M)", "Role", "Runs"]
    assert table["AP"][:3].tolist() == [75, 62.5, 87.5]
    assert table["Parameters (M)"][:3].tolist() == [0.042, 0.0042, 0.42]
    text = cvb.write_report("runs", "a.md", layout=file, labels="a").read_text()
    assert "tasks that are not shown: x." in text
    assert "No image is told each question's task" in text


@pytest.mark.usefixtures("runs")
def test_rows_that_get_one_name_are_not_pooled(rows, caplog):
    table = rows(layout=layout('[rows.rename]\na = "c"\nb = "c"'))
    assert table["Average accuracy"][:3].to_dict() == {"c (a)": 62.5, "c (b)": 75, "c": 87.5}
    assert "calls several rows 'c'" in caplog.text


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(("hidden", "expected"), [('"a"', ["c"]), ('"c"', []), ('"a", "b"', [])])
def test_no_bold_figure_is_beaten_by_a_hidden_row_or_stands_alone(bold, hidden, expected):
    assert list(bold(layout=layout(f"rows.hide = [{hidden}]"), metrics="average_accuracy")) == expected
    assert ("A method that is not shown is the best" in Path("a.md").read_text()) == (hidden == '"c"')


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('rows.hide = ["d"]', r"no row is called 'd'. The rows are:\n  a\n  b\n  b \(shuffled images\)\n  c\n"),
        ('rows.rename.d = "D"', "no row is called 'd'"),
        ('columns.order = ["z"]', r"no column is called 'z'. The columns are:\n  x\n  y\n  average_accuracy"),
        ('columns.add = ["size"]', "columns.add: no run has 'size'.*parameters"),
        ('rows.hide = ["*"]', "hides every row"),
        ('row.hide = ["a"]', "Did you mean 'rows'"),
        ('rows.hide = "a"', "Expected `array`"),
        ('rows.rename.a = ""', "is empty"),
        (r'rows.rename.a.latex = "\textbf{a}"', "single quotes"),
        (r'rows.rename.a.latex = "\cite{a}"', "Write LaTeX in single quotes"),
        (r"rows.rename.a.latex = '\cite{a'", "lacks its partner"),
        ("rows.rename.a.latex = '5% & more'", "bare %"),
    ],
)
def test_a_mistake_in_a_layout_is_explained(text, message):
    with pytest.raises(cvb.CvbError, match=message):
        cvb.write_report("runs", "a.md", layout=layout(text))


@pytest.mark.usefixtures("runs")
def test_new_names_reach_the_figures_and_raw_latex_only_a_tex_file(figures):
    file = layout(r"""
        rows.order = ["c", "b"]
        rows.hide = ["a"]
        rows.rename.b = { text = "B & co", latex = 'B~\cite{b}' }
        rows.rename.c = '$c$'
        columns.rename.x = { text = "Ex", latex = '$x_1$' }
    """)
    tex = cvb.write_report("runs", "a.tex", layout=file, figures="figures").read_text()
    assert all(part in tex for part in (r"{B~\cite{b}} &", r"B~\cite{b} (shuffled images)", r"\$c\$ &", "{$x_1$}"))
    markdown = cvb.write_report("runs", "a.md", layout=file).read_text()
    assert "cite" not in markdown
    names = ["scores", "average-accuracy", "forgetting", "matrix-c", "matrix-b-co"]
    assert list(figures) == [f"mine-{name}" for name in names]
    for name in names[:3]:
        assert [text for text in figures[f"mine-{name}"] if text in ("a", "b", "$c$", "B & co")] == ["$c$", "B & co"]
    assert "Ex" in figures["mine-forgetting"]


def test_orders_are_renamed_under_headings_and_name_the_figures(run, rows, figures):
    for order in ("xy", "yx"):
        run(f"runs/{order}", "a", order, 1)
    file = layout('[columns]\norder = ["yx", "forgetting"]\nhide = ["All orders", "back*"]\nrename = { yx = "Back" }')
    table = rows(per="order-metric", layout=file, figures="figures")
    titles = [f"{order}: {metric}" for order in ("Back", "xy") for metric in ("Forgetting", "Average accuracy")]
    assert list(table.columns[:-2]) == titles
    assert {"mine-forgetting-order-xy", "mine-matrix-a-order-yx"} < set(figures)


def test_a_control_follows_an_upper_bound_that_is_renamed_with_its_mark():
    renaming = read_layout(Path(layout('rows.rename."offline (upper bound)" = "Joint"')))
    labels = ["offline (upper bound)", "offline (shuffled images)"]
    assert [renaming.row_name(label).label for label in labels] == ["Joint", "Joint (shuffled images)"]


def test_a_files_name_is_short_and_distinct():
    texts = ["long," * 20 + "a,b", "long," * 20 + "b,a", "颜色,数", "数,颜色", "oarlks"]
    stems = {short_stem(text, 24) for text in texts}
    assert len(stems) == len(texts)
    assert all(0 < len(stem) <= 24 and stem.isascii() for stem in stems)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
@pytest.mark.usefixtures("runs")
def test_long_labels_and_titles_fit_the_page():
    long_name = "W" * 120
    file = layout(rf"""
        rows.rename.a = "{long_name}"
        rows.rename.b.latex = '\textbf{{{long_name}}}~\cite{{a-key-that-is-long-and-must-not-be-broken}}'
        rows.rename.c.latex = '[c] {"many words " * 20} $\lambda = 1$'
        columns.rename.x = "{long_name}"
        columns.rename.forgetting.latex = '{long_name} $\downarrow$'
        columns.rename.xy.latex = '\emph{{{long_name}}}'
    """)
    for per in ("task", "order-metric"):
        text = cvb.write_report("runs", f"{per}.tex", layout=file, per=per).read_text()
        assert r"\cite{a-key-that-is-long-and-must-not-be-broken}" in text
    page = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{6.875in}\setlength{\parindent}{0pt}"
    Path("paper.tex").write_text(page + r"\begin{document}\input{task}\par\input{order-metric}\end{document}")
    ended = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, text=True)
    assert (ended.returncode, r"Overfull \hbox" in ended.stdout) == (0, False), ended.stdout


def test_a_page_says_that_its_images_are_missing(jsonl, caplog, tmp_path):
    question = {"question_id": "q", "answer": "a", "image_path": "gone.png"}
    manifest = cvb.import_manifest(jsonl("mine.jsonl", [question]))
    Path("a.jsonl").write_text(json.dumps(question))
    for paths in (["a.jsonl"], [manifest.path]):
        caplog.clear()
        page = cvb.write_report(paths, "a.html").read_text()
        for text in (page, caplog.text):
            assert "mine lacks 1 image" in text
            assert "--sources DIR" in text
        assert str(tmp_path) not in page
    assert "The image is missing." in page
