import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.report.baselines import blind_baselines

SCRIPT = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


@pytest.fixture
def manifest(jsonl):
    rows = [
        {"question_id": f"{split}{task}{n}", "task": task, "split": split, "question": f"Is it {word}?", "answer": word}
        for split in ("train", "test")
        for task in "xy"
        for n, word in enumerate(["red", "red", "red", "blue"])
    ]
    return cvb.import_manifest(jsonl("mine.jsonl", rows))


def run(folder, label, order, final):
    """Everything is right after the first task; after the second, the first has `final` of four right."""
    records = [
        {
            "question_id": f"test{task}{n}",
            "answer": "no" if stage == 2 and task == order[0] and n >= final else word,
            "trained_on": order[:stage],
        }
        for stage in (1, 2)
        for task in order[:stage]
        for n, word in enumerate(["red", "red", "red", "blue"])
    ]
    Path(folder).mkdir(parents=True)
    Path(folder, "predictions.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path(folder, "run.json").write_text(json.dumps({"label": label}))


def test_the_results_table_in_every_format(manifest):
    for folder, (order, final) in enumerate([("xy", 0), ("xy", 2), ("yx", 4)]):
        run(f"runs/{folder}", "=a_b|50%", order, final)
    markdown = cvb.write_report("runs", "a.md").read_text().splitlines()
    assert markdown[0].startswith("| Method | xy | yx | Average accuracy | Forgetting |")
    assert markdown[2].startswith(r"| =a\_b\|50% | 62.50 ± 17.68 | 100.00 | 81.25 | 37.50 |")
    assert markdown[3].startswith("| Most frequent answer (blind) |  |  | 75.00 |")
    assert markdown[4].startswith("| Question only (blind) |  |  | 100.00 |")
    assert "never forgets, so compare it with offline" in markdown[-1]
    assert r"=a\_b\textbar{}50\% & 62.50 $\pm$ 17.68 & 100.00" in cvb.write_report("runs", "a.tex").read_text()
    row = pd.read_csv(cvb.write_report("runs", "a.csv")).iloc[0]
    assert row[["Method", "xy SD", "Backward transfer"]].tolist() == ["'=a_b|50%", 17.68, -37.5]


def test_the_blind_question_comes_from_the_episodes_own_support(vqg23):
    records = pd.DataFrame(blind_baselines(vqg23, "test", [0])["Most frequent question"])
    support = next(vqg23.episodes()).support
    assert len(records) == 50
    for task, [question] in records.groupby("task")["question"].unique().items():
        asked = support.loc[support["task"] == task, "question"].str.lower().str.replace("?", " ?")
        assert (asked == question).sum() == asked.value_counts().max()


def test_the_consensus_question_shares_most_with_the_others_and_need_not_be_the_most_frequent(jsonl):
    asked = ["Why?", "Why?", "What is the man holding?", "What is the man doing?", "What is the dog doing?"]
    rows = [{"question_id": at, "split": "train", "question": text} for at, text in enumerate(asked)]
    manifest = cvb.import_manifest(
        jsonl("q.jsonl", [*rows, {"question_id": 9, "split": "test", "question": "Who?"}]), kind="asking"
    )
    found = {name: records[0]["question"] for name, records in blind_baselines(manifest, "test").items()}
    assert found == {"Most frequent question": "why ?", "Consensus question": "what is the man doing ?"}


def test_a_shuffled_control_stands_beside_its_run_and_is_no_seed_of_it(manifest, jsonl):
    run("runs/a", "mine", "xy", 4)
    wrong = manifest.table("test")[["question_id"]].assign(answer="no", shuffled_images=True).to_dict("records")
    control = jsonl("runs/a/predictions-mine-test-shuffled.jsonl", wrong)
    table = pd.read_csv(cvb.write_report(["runs", control], "a.csv"), index_col="Method")["Average accuracy"]
    assert table[["mine", "mine (shuffled images)"]].tolist() == [100, 0]
    assert cvb.compare("runs/a", control, manifest).metrics["average_accuracy"]["difference"] == -100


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
