"""A run that is scored on validation, and an order that is drawn from the seed."""

import re
from pathlib import Path

import pytest

import benchmark_builder as cvb
import reference_models
from benchmark_builder.runs.reading import read_record
from benchmark_builder.runs.record import InSweep
from reference_models.data import duplicates
from reference_models.planning import Request
from reference_models.runs.duplicates import check_new_run
from reference_models.runs.suitability import require_validation
from reference_models.storage.json_files import read_lines
from tests.hand_made import hand_made, with_images
from tests.models.colours import imported, paint
from tests.models.spies import TrainedSpy, unscored


def record_of(manifest, method="finetune", order=None, seed=0, **options):
    return Request(method, "siglip", manifest, "tiny", order, seed, None, {}, **options).record


def with_tasks(tasks):
    paint(0, "red")
    common = {"question": "Why?", "answer": "a", "image_path": "0.bmp"}
    rows = [
        common | {"question_id": task + split, "task": task, "split": split}
        for task in tasks
        for split in ("train", "test")
    ]
    return imported("tasks", rows)


def test_a_random_order_depends_only_on_the_seed():
    manifest = with_tasks(["w", "x", "y", "z"])
    # By `printf "order 0 w" | sha256sum`, and so on.
    assert "".join(record_of(manifest, order="random").order) == "xzwy"
    assert "".join(record_of(manifest, "ewc", order=" Random").order) == "xzwy"
    assert "".join(record_of(manifest, order="random", seed=1).order) == "zywx"


def test_a_task_named_random_keeps_its_meaning(caplog):
    assert record_of(with_tasks(["random", "other"]), order="random").order == ["random"]
    assert "no order is drawn" in caplog.text


def test_validation_runs_and_selected_runs_leave_out_the_copies_of_validation_images(monkeypatch):
    monkeypatch.setattr(duplicates, "needs_check", lambda manifest: True)
    monkeypatch.setattr(duplicates, "_search", lambda *arguments: duplicates._Search())  # identical files suffice
    images = {"train-clean": 0, "train-val": 1, "train-test": 2, "val-": 1, "test-": 2}
    rows = []
    for name, number in images.items():
        paint(number, "red")
        row = {"question_id": name, "split": name.split("-")[0], "question": f"{name}?", "answer": "a"}
        rows.append(row | {"image_path": f"{number}.bmp"})
    manifest = imported("leaky", rows)

    def left_out(**options):
        return {name for _, _, name in check_new_run(record_of(manifest, **options), manifest).left_out}

    assert left_out() == left_out(sweep=InSweep("a.toml")) == {"train-test"}
    assert left_out(split="val") == left_out(sweep=InSweep("a.toml", 0, 1)) == {"train-test", "train-val"}


def test_a_few_shot_run_is_not_scored_on_rows_that_it_may_choose_by():
    names = {"train": "t", "val": "sqru", "test": "abc"}
    rows = [
        {"split": split, "task": "x", "question_id": name, "image_path": f"{name}.bmp"}
        for split in names
        for name in names[split]
    ]
    tables = {
        table: [(0, "support", "x", support), (0, "query", "x", first), (0, "query", "x", second)]
        for table, (support, first, second) in {"episodes": "abc", "val_episodes": "sqr"}.items()
    }
    manifest = with_images(hand_made("few", rows, "asking", **tables))
    unscored(reference_models.train, TrainedSpy, manifest, "run", split="val")
    assert TrainedSpy.fitted_on == (["t"], ["s", "u"])
    assert [line["question_id"] for line in read_lines(Path("run/predictions.jsonl"))] == ["q", "r"]
    assert read_record(Path("run")).split == "val"
    settings = {"adaptation.selection": "validation"}
    with pytest.raises(cvb.CvbError, match="would be too high"):
        reference_models.train("meta-fsvqg", manifest, "other", preset="tiny", split="val", settings=settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ucit", {}),
        ("clove-function", {"sizes.train": 100, "sizes.val": 0, "sizes.test": 2}),
        ("visual7w", {"episodes.val_runs": 0}),
    ],
)
def test_the_remedy_for_a_build_without_validation_works(name, settings):
    with pytest.raises(cvb.CvbError, match="has no validation") as refusal:
        require_validation(cvb.build(name, sample=True, out="without", settings=settings), None)
    remedy = dict(re.findall(r"--set (\S+)=([\d.]+)", str(refusal.value)))
    manifest = cvb.build(name, sample=True, out="with", settings=settings | remedy)
    require_validation(manifest, None)
    assert len(manifest.table("val")) > 0
