"""Which questions of another manifest count as those that a run was trained on."""

from contextlib import nullcontext

import pytest

import benchmark_builder as cvb
import reference_models
from reference_models.runs.overlap import refuse_overlap
from tests.hand_made import hand_made, paint
from tests.models.spies import STEADY, PromptedSpy, Spy, TrainedSpy, unscored

ASKED = "Is it 2?"


def manifest_of(folder, rows, kind="answering", **tables):
    """A row is (split, task, question, image_id, image_path, content). An image without content has no file."""
    names = ("split", "task", "question", "image_id", "image_path")
    manifest = hand_made(folder, [dict(zip(names, row, strict=False)) for row in rows], kind, **tables)
    for *_, image_path, content in rows:
        if content:
            paint(manifest, image_path, content)
    return manifest


def refused(is_refused, match="was trained on"):
    return pytest.raises(cvb.CvbError, match=match) if is_refused else nullcontext()


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    rows = [
        ("train", "x", ASKED, "cat", "cat.bmp", "cat"),
        ("train", "x", "Who?", "dog", "dog.bmp", "dog"),
        ("train", "x", ASKED, "lost", "lost.bmp", None),
        ("train", "x", ASKED, "text", None, None),
        ("train", "y", ASKED, "cow", "cow.bmp", "cow"),
        ("val", "x", ASKED, "hen", "hen.bmp", "hen"),
        ("test", "x", ASKED, "fox", "fox.bmp", "fox"),
    ]
    return manifest_of(tmp_path_factory.mktemp("own"), rows)


@pytest.mark.parametrize(
    ("question", "image_id", "image_path", "content", "is_shared"),
    [
        (ASKED, "new", "new.bmp", "cat", True),
        (" is IT,2", "new", "new.bmp", "cat", True),
        ("Is it 3?", "cat", "cat.bmp", "cat", False),
        ("Who?", "cat", "cat.bmp", "cat", False),
        (ASKED, "dog", "dog.bmp", "dog", False),
        (ASKED, "cat", "cat.bmp", "new", False),
        (ASKED, "cat", "new.bmp", None, True),
        (ASKED, "new", "cat.bmp", None, True),
        (ASKED, "lost", "new.bmp", "new", True),
        (ASKED, "new", "lost.bmp", "new", True),
        (ASKED, "text", None, None, True),
        (ASKED, "new", "new.bmp", None, False),
        (ASKED, "new", None, None, False),
        (ASKED, "cow", "cow.bmp", "cow", False),
        (ASKED, "hen", "hen.bmp", "hen", False),
        (ASKED, "fox", "fox.bmp", "fox", False),
    ],
)
def test_a_question_is_shared_if_its_words_and_image_are(own, question, image_id, image_path, content, is_shared):
    """The other two rows have the training questions' words, about an image of their own."""
    rows = [("test", "other", text, "owl", "owl.bmp", "owl") for text in (ASKED, "Who?")]
    other = manifest_of("other", [*rows, ("test", "other", question, image_id, image_path, content)])
    with refused(is_shared, "trained on 1 of the test questions of other, such as q2,"):
        refuse_overlap(own, ["x"], other, "test", None)


@pytest.mark.parametrize(
    ("tasks", "split", "needed", "shared"),
    [
        (["x", "y"], "test", None, 2),
        ([], "test", None, 2),
        (["y"], "test", None, 1),
        (["x", "y"], "test", ["b.bmp"], 1),
        (["x"], "test", ["b.bmp"], 0),
        (["x", "y"], "test", [], 0),
        (["x", "y"], "val", None, 1),
        (["y"], "val", None, 0),
    ],
)
def test_only_the_runs_tasks_and_the_questions_to_be_asked_count(own, tasks, split, needed, shared):
    rows = [
        ("test", "p", ASKED, "a", "a.bmp", "cat"),
        ("test", "q", ASKED, "b", "b.bmp", "cow"),
        ("val", "p", "Who?", "c", "c.bmp", "dog"),
    ]
    with refused(shared, f"trained on {shared} of the {split} questions"):
        refuse_overlap(own, tasks, manifest_of("other", rows), split, needed)


def test_predicting_refuses_only_what_the_run_has_learnt():
    rows = [
        (split, task, ASKED, split + task, f"{split}{task}.bmp", split + task)
        for split in ("train", "test")
        for task in "xy"
    ]
    own = manifest_of("own", rows)
    moved = [("val", *rows[0][1:]), ("train", *rows[0][1:]), ("test", *rows[1][1:]), ("test", "z", *rows[2][2:])]
    other = manifest_of("other", moved)
    unscored(reference_models.train, "finetune", own, "trained", model=Spy, order="x", settings=STEADY)
    unscored(reference_models.evaluate, Spy, own, "untrained")

    with refused(True):
        reference_models.predict("trained", manifest=other, split="val")
    assert reference_models.predict("trained", manifest=other, split="train").exists()
    assert reference_models.predict("untrained", manifest=other, split="val").exists()
    lines = reference_models.predict("trained", manifest=other).read_text().splitlines()
    assert len(lines) == 2  # the other manifest's tasks, which the run does not have


@pytest.mark.parametrize(("generator", "is_refused"), [(TrainedSpy, True), (PromptedSpy, False)])
def test_a_question_generator_is_refused_only_if_it_is_fitted(generator, is_refused):
    def with_query(folder, content):
        rows = [("train", "cat"), ("test", "dog"), ("test", content)]
        rows = [(split, "x", ASKED, image, f"{number}.bmp", image) for number, (split, image) in enumerate(rows)]
        return manifest_of(folder, rows, "asking", episodes=[(0, "support", "x", "q1"), (0, "query", "x", "q2")])

    unscored(reference_models.train, generator, with_query("own", "cow"), "run")
    with refused(is_refused):
        assert reference_models.predict("run", manifest=with_query("other", "cat")).exists()
