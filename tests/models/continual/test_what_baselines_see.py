"""The rows and the updates of `finetune`, `offline` and stage zero, and the images of the shuffled control."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import reference_models
from reference_models import Sample
from reference_models.storage.json_files import read_lines
from reference_models.sweeps import running
from tests.hand_made import hand_made, with_images
from tests.models.spies import STEADY, Spy, unscored

GROUPS = {"x": "PQ", "y": "PQP", "z": "PQQP"}  # of each task's rows, in every split


def ids(split, tasks, groups="PQ"):
    return sorted(
        f"{split}-{task}{number}" for task in tasks for number, group in enumerate(GROUPS[task]) if group in groups
    )


def row(question_id):
    """All of its texts name the row, so that an answer of the spy shows where each came from."""
    split, (task, number) = question_id.split("-")
    own = {"question": f"{question_id}?", "answer": question_id, "facts": [["fact", "of", question_id]]}
    of_image = {"predicted_scene_graph": [question_id], "ocr_tokens": [task + number]}
    of_image["ocr_boxes"] = [[0, 0, int(number), ord(task)]]
    names = {"split": split, "task": task, "question_id": question_id, "group": GROUPS[task][int(number)]}
    return names | own | of_image


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    rows = [row(question_id) for split in ("train", "val", "test") for question_id in ids(split, "xyz")]
    return with_images(hand_made(tmp_path_factory.mktemp("three"), rows))


def train(method, manifest, order, settings=(), out="run", **options):
    settings = STEADY | {"training.by_group": False} | dict(settings)
    unscored(reference_models.train, method, manifest, out, model=Spy, order=order, settings=settings, **options)
    return Spy.stages


def shown(file="run/predictions.jsonl"):
    """Each prediction, with what the spy saw in place of its answer."""
    return [line | {"answer": json.loads(line["answer"])} for line in read_lines(Path(file))]


def answered(file="run/predictions.jsonl"):
    """The ids that were answered, by the tasks trained on and the number of updates so far."""
    stages = {}
    for line in shown(file):
        trained_on = "".join(line["trained_on"]) if "trained_on" in line else None
        stages.setdefault((trained_on, line["answer"]["updates"]), []).append(line["question_id"])
        assert line["answer"]["question_id"] == line["question_id"]
        assert line["answer"]["answers"] == []
    return stages


def whole_batches(question_ids, updates):
    return {"words": question_ids, "batches": [question_ids] * updates}


def test_finetune_takes_each_tasks_training_rows_in_turn_after_an_untrained_stage_zero(manifest):
    stages = train("finetune", manifest, "zx", stage_zero=True)
    assert stages == [whole_batches(ids("train", task), 2) for task in "zx"]
    assert answered() == dict.fromkeys([("", 0), ("z", 2), ("zx", 4)], ids("test", "xz"))


def test_a_stage_zero_that_is_added_later_is_untrained_too(manifest):
    train("finetune", manifest, "yz")
    assert list(answered()) == [("y", 2), ("yz", 4)]
    stages = train("finetune", manifest, "yz", stage_zero=True)
    assert list(answered()) == [("", 0), ("y", 2), ("yz", 4)]
    assert [stage["batches"] for stage in stages] == [[], []]


@pytest.mark.parametrize(("order", "trained_on"), [("zx", "zx"), ("xy", "xy"), ("zyx", None)])
def test_offline_has_one_stage_with_the_rows_and_the_updates_of_its_order(manifest, order, trained_on):
    updates = 2 * len(order)
    assert train("offline", manifest, order, stage_zero=True) == [whole_batches(ids("train", order), updates)]
    assert answered() == {(trained_on, updates): ids("test", order)}


def test_offline_and_finetune_get_the_same_epochs_of_the_rows_that_they_may_see(manifest):
    """The tasks have 4, 2 and 1 rows without the novel group. Three epochs in pairs take 6, 3 and 2 updates."""
    settings = {"training.steps": 1, "training.epochs": 3, "training.batch_size": 2, "training.novel_group": "Q"}
    allowed = [ids("train", "z"), ids("train", "y", "P"), ids("train", "x", "P")]

    stages = train("finetune", manifest, "zyx", settings, "finetune", stage_zero=True)
    assert [stage["words"] for stage in stages] == allowed
    assert [sorted(set().union(*stage["batches"])) for stage in stages] == allowed
    assert list(answered("finetune/predictions.jsonl")) == [("", 0), ("z", 6), ("zy", 9), ("zyx", 11)]

    [stage] = train("offline", manifest, "zyx", settings, "offline")
    assert stage["words"] == sorted(set().union(*stage["batches"])) == sorted(set().union(*allowed))
    assert answered("offline/predictions.jsonl") == {("zyx", 11): ids("test", "xyz")}

    again = [reference_models.predict("offline"), reference_models.predict("finetune", stage=2)]
    assert [list(answered(file)) for file in again] == [[("zyx", 11)], [("zy", 9)]]
    files = ["finetune/predictions.jsonl", "offline/predictions.jsonl", *again]
    assert {line.get("novel_group") for file in files for line in shown(file)} == {"Q"}


class KnowsGroupP(reference_models.Answerer):
    """It is right on the questions of the group P, and on no other."""

    def generate(self, samples):
        known = ids("test", "xyz", "P")
        return [sample.question_id if sample.question_id in known else "no" for sample in samples]


def test_an_evaluation_with_a_novel_group_is_scored_under_that_protocol(manifest):
    score = reference_models.evaluate(KnowsGroupP, manifest, "run", settings={"training.novel_group": "Q"})
    assert {line.get("novel_group") for line in read_lines(Path("run/predictions.jsonl"))} == {"Q"}
    assert (score.metrics["seen_accuracy"], score.metrics["novel_accuracy"]) == (100, 0)
    assert "|novel:Q|" in score.signature


@pytest.fixture(scope="module")
def run(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    train("finetune", manifest, "zx", out=folder)
    return folder


def assert_shuffled(control, plain):
    """Each question has another's image, with that one's graph and OCR tokens, and is otherwise as it was."""
    by_image = {line["answer"]["image_path"]: line["answer"] for line in plain}
    assert sorted(line["answer"]["image_path"] for line in control) == sorted(by_image)
    for line, before in zip(control, plain, strict=True):
        other = by_image[line["answer"]["image_path"]]
        assert other != before["answer"]
        of_image = {name: other[name] for name in ("image_path", "graph", "ocr", "ocr_boxes")}
        assert line == before | {"answer": before["answer"] | of_image, "shuffled_images": True}


@pytest.mark.parametrize(("split", "stage", "updates"), [(None, None, 4), ("val", 1, 2), ("train", 2, 4)])
def test_the_control_has_the_runs_weights_and_questions_and_their_images_shuffled(run, split, stage, updates):
    plain = reference_models.predict(run, split=split, stage=stage)
    control = reference_models.predict(run, split=split, stage=stage, shuffle_images=True)
    assert answered(plain) == {(None, updates): ids(split or "test", "xz")}
    for line in shown(plain):
        assert line["answer"]["image_path"] == f"{line['question_id']}.bmp"
        assert line["scored_tasks"] == ["z", "x"]
        assert "shuffled_images" not in line
    assert_shuffled(shown(control), shown(plain))


def test_the_control_of_a_limited_evaluation_has_its_split_tasks_and_questions(manifest):
    unscored(reference_models.evaluate, Spy, manifest, "run", split="val", tasks="yz", limit=4)
    [(stage, asked)] = answered().items()
    assert stage == ("", 0)
    assert [question_id[:-1] for question_id in asked] == ["val-y", "val-y", "val-z", "val-z"]
    assert all(line["subset"] for line in shown())
    assert_shuffled(shown(reference_models.predict("run", shuffle_images=True)), shown())


def test_a_missing_image_stays_missing_and_generated_regions_move_with_their_image(manifest):
    present = Sample("x", "Why?", image_path="test-x0.bmp", manifest=manifest, regions=np.ones(3))
    missing = Sample("x", "Who?", image_path="gone.bmp")
    blank = present.with_image_of(missing)
    assert (blank.manifest, blank.regions) == (None, None)
    assert missing.with_image_of(present).manifest is manifest


def test_an_untrained_model_is_told_only_the_answers_of_its_split_and_tasks(manifest, monkeypatch):
    """It takes the limit on its output's length from them."""
    told = []
    monkeypatch.setattr(Spy, "expect_answers", lambda self, answers: told.extend(answers))
    unscored(reference_models.evaluate, Spy, manifest, "run", split="val", tasks="y")
    assert sorted(told) == ids("val", "y")


def test_a_question_without_an_image_neither_gets_nor_gives_one():
    rows = [{"split": "test", "task": "x", "image_path": path} for path in ("a.bmp", None, "b.bmp", "a.bmp")]
    unscored(reference_models.evaluate, Spy, with_images(hand_made("text", rows)), "run")
    control = shown(reference_models.predict("run", shuffle_images=True))
    assert [line["answer"]["image_path"] for line in control] == ["b.bmp", "", "a.bmp", "b.bmp"]


@pytest.mark.parametrize("with_controls", [True, False])
def test_a_sweep_adds_stage_zero_and_the_control_to_a_run_only_if_asked(manifest, with_controls):
    settings = STEADY | {"training.by_group": False}
    cell = SimpleNamespace(
        keep_duplicates=False,
        method="finetune",
        model=Spy,
        preset="tiny",
        order="zy",
        seed=0,
        label="a",
        log=[],
        gpus=0,
        split="test",
        in_sweep=None,
    )
    vars(cell).update(settings=settings, stage_zero=with_controls, shuffle_images=with_controls)
    running._run(cell, manifest, Path("run"), False, Path.cwd(), False)
    assert list(answered()) == [("", 0)] * with_controls + [("z", 2), ("zy", 4)]
    controls = list(Path("run").glob("predictions-*"))
    assert [file.name for file in controls] == ["predictions-manifest-test-shuffled.jsonl"] * with_controls

    for control in controls:
        control.unlink()
        plain = shown(reference_models.predict("run"))
        reference_models.predict("run", split="val", shuffle_images=True)
        running._run(cell, manifest, Path("run"), False, Path.cwd(), False)
        assert_shuffled(shown(control), plain)
