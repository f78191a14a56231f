import base64
import re
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import benchmark_builder as cvb
from benchmark_builder.report.pages.forgotten import Change, forgotten
from benchmark_builder.report.plots import figures as plots
from benchmark_builder.report.plots import fonts
from benchmark_builder.scoring.reading.options import Options
from benchmark_builder.scoring.scorer import evaluate

SCRIPT = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


def test_a_shuffled_control_stands_beside_its_run_and_is_no_seed_of_it(manifest, run, jsonl):
    run("runs/a", "mine", "xy", 4)
    wrong = manifest.table("test")[["question_id"]].assign(answer="no", shuffled_images=True).to_dict("records")
    control = jsonl("runs/a/predictions-mine-test-shuffled.jsonl", wrong)
    table = pd.read_csv(cvb.write_report(["runs", control], "a.csv"), index_col="Method")["Average accuracy"]
    assert table[["mine", "mine (shuffled images)"]].tolist() == [100, 0]
    assert cvb.compare("runs/a", control, manifest).metrics["average_accuracy"]["difference"] == -100


def test_each_plot_is_a_pdf_and_a_png_of_a_columns_width(run):
    run("runs/a", "../my method", "xy", 1)
    cvb.write_report("runs", "a.md", figures="figures")
    names = ["average-accuracy", "forgetting", "matrix-my-method", "scores"]
    expected = [f"mine-{name}.{kind}" for name in names for kind in ("pdf", "png")]
    assert sorted(path.name for path in Path("figures").iterdir()) == expected
    assert {Image.open(path).width for path in Path("figures").glob("*.png")} == {990}
    assert b"/Type3" not in Path("figures/mine-scores.pdf").read_bytes()


@pytest.mark.filterwarnings("error")
def test_a_figure_has_a_font_for_chinese_or_is_refused_and_a_page_needs_none(run, monkeypatch):
    run("runs/a", "颜色", "x", 4)
    if not fonts.fallback_fonts("颜色")[1]:
        cvb.write_report("runs", "a.md", figures="figures")
        assert len(set(re.findall(rb"/BaseFont /(\S+)", Path("figures/mine-scores.pdf").read_bytes()))) == 2
    monkeypatch.setattr(fonts, "_installed", list)
    with pytest.raises(cvb.CvbError, match="no installed font has 色, 颜"):
        cvb.write_report("runs", "a.md", figures="boxes")
    assert not Path("boxes").exists()
    [plot] = re.findall(r"svg\+xml;base64,([^\"]+)", cvb.write_report("runs", "a.html").read_text())
    assert "颜色" in base64.b64decode(plot).decode()


def test_long_names_stay_distinct_in_every_figure(run, monkeypatch):
    labels = [f"a method with a long name, share={share} and other settings after it" for share in (1, 2)]
    for number, label in enumerate(labels):
        run(f"runs/{number}", label, "xy", 4 - number)
    drawn = {}
    monkeypatch.setattr(plots.Plot, "save", lambda plot, stem: drawn.update({stem.name: plot}))
    cvb.write_report("runs", "a.md", figures="figures")
    bars = drawn["mine-scores"].draw().axes[0].get_yticklabels()
    for texts in (bars, drawn["mine-forgetting"].draw().legends[0].texts):
        assert [" ".join(text.get_text().split()) for text in texts[:2]] == labels


def test_no_output_replaces_an_input_or_a_file_of_a_manifest_or_run(run, manifest):
    run("runs/a", "mine", "xy", 1)
    Path("theirs").mkdir()
    manifest.table("test", tasks="x")[["question_id", "answer"]].to_csv("theirs/x.csv")
    imported_from = Path("references.csv")
    imported_from.write_text("question_id,answer\nq,a\n")
    other = cvb.import_manifest(imported_from)
    [card] = manifest.path.glob("*.md")
    before = card.read_bytes(), Path("theirs/x.csv").read_bytes()
    for refused in (
        partial(cvb.write_report, "runs", card),
        partial(cvb.write_report, "runs", "runs/a/stage-1/table.md"),
        partial(cvb.write_report, "runs", "a.md", figures="runs/a/stage-1"),
        partial(cvb.write_report, "theirs/x.csv", "theirs/x.csv", tasks="x"),
        partial(cvb.write_report, "theirs", "theirs/x.csv", pattern="{task}.csv", tasks="x"),
        partial(cvb.write_report, ["runs", other.path], imported_from),
        partial(cvb.audit, manifest, card),
    ):
        with pytest.raises(cvb.CvbError, match="Choose another --"):
            refused()
    assert (card.read_bytes(), Path("theirs/x.csv").read_bytes()) == before


def test_the_questions_that_a_run_knew_and_lost(run, manifest):
    run("runs/a", "mine", "xy", 3)
    evaluation = evaluate("runs/a", manifest, None, Options())
    [task] = forgotten(evaluation.scored, evaluation.references, 4)
    assert (task.task, task.known, task.lost, task.instead) == ("x", 4, 1, [("no", 1)])
    [(row, changes)] = task.examples.items()
    assert evaluation.references.ids[row] == "testx3"
    assert changes == [Change("x", "blue", True), Change("y", "no", False)]


def test_in_a_browser_the_page_is_whole_offline_and_text_stays_text(scene, vqg23, jsonl):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    from playwright.sync_api import sync_playwright

    hostile = cvb.import_manifest(
        jsonl("mine.jsonl", [{"question_id": 1, "task": SCRIPT, "question": SCRIPT, "answer": SCRIPT}])
    )
    run_folder = Path("runs/a")
    run_folder.mkdir(parents=True)
    jsonl("runs/a/predictions.jsonl", [{"question_id": 1, "answer": "a", "trained_on": [SCRIPT]}])
    generated = [
        {"episode": 0, "subset": True, "question_id": key, "question": SCRIPT}
        for key in next(vqg23.episodes()).query["question_id"]
    ]
    report = cvb.write_report(
        [scene.path, vqg23.path, hostile.path, run_folder, jsonl("asked.jsonl", generated)], "a.html"
    )
    # The page's own policy forbids scripts. Without it, only the escaping is put to the test.
    report.write_text(report.read_text().replace("Content-Security-Policy", "none"))
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.resolve().as_uri())
        assert (page.title(), page.locator("script").count()) == ("cvb report", 0)
        assert page.locator("figcaption", has_text=SCRIPT).count() == 9
        assert (
            page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
            == page.locator("img").count()
            > 50
        )
        assert [url for url in requests if not url.startswith("data:")] == [report.resolve().as_uri()]
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
