"""Models see a question's options, and no run starts that could not be scored."""

import json
from pathlib import Path

import msgspec
import pytest
from PIL import Image

import benchmark_builder as cvb
import reference_models
from benchmark_builder.manifest.metadata import Prompting, write_metadata
from reference_models import ImageDataset, Sample, running
from reference_models.models.vlm.chat import Chat

PROMPT = "Look.\nWhich?\nA. teal\nB. red\nAnswer with the option's letter from the given choices directly."


@pytest.fixture
def quiz(jsonl):
    """Import two tasks of questions with options. Only the test questions have an image."""
    shared = {"question": "Which?", "choices": ["teal", "red"], "hint": "Look.", "answer": "red"}
    rows = [shared | {"task": task, "split": split} for task in ("one", "two") for split in ("train", "test")]
    Image.new("RGB", (8, 8)).save("tile.png")
    for row in rows[1::2]:
        row.update(question="Which one?", image="tile.png")
    return lambda **options: cvb.import_manifest(jsonl("quiz.jsonl", rows), **options)


def test_training_replay_and_answering_have_the_options(briefly, quiz, monkeypatch):
    turns = set()
    inputs = Chat.inputs

    def watched_inputs(chat, conversations, limit=0):
        turns.update((turn.text.replace(" one?", "?"), turn.reply) for [turn] in conversations)
        return inputs(chat, conversations, limit)

    monkeypatch.setattr(Chat, "inputs", watched_inputs)
    briefly("real-rnd", "run", None, quiz(accuracy="choice"), {"training.steps": 1, "memory.share": 1.0}, model="vlm")
    assert turns == {(PROMPT, "B"), (PROMPT, None)}


def test_whole_prompts_keep_their_full_stop_and_their_tasks_limit(quiz, monkeypatch):
    manifest = quiz(columns={"choices": "", "hint": ""})
    prompting = Prompting(whole_prompts=["two"], max_new_tokens={"two": 256})
    write_metadata(manifest.path, msgspec.structs.replace(manifest.info, prompting=prompting))
    asked = []

    def replies(chat, network, conversations, images, limit):
        asked.extend((turn.text, limit) for [turn] in conversations)
        return ["Red."] * len(conversations)

    monkeypatch.setattr(Chat, "replies", replies)
    reference_models.evaluate("vlm", manifest.path, "run", preset="tiny", settings={"model.instruction": "Be brief."})
    assert asked == [("Which one?\nBe brief.", 4), ("Which one?", 256)]
    lines = Path("run/predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["answer"] for line in lines] == ["Red", "Red."]


@pytest.mark.parametrize("rule", ["exact", "vqa"])
def test_a_right_answer_is_right_whether_the_references_have_a_full_stop_or_not(jsonl, monkeypatch, rule):
    Image.new("RGB", (8, 8)).save("tile.png")
    references = {"sentences": "red.", "words": "red"}
    rows = [
        {"task": task, "question": f"Which {task}?", "answers": [answer] * 10, "image": "tile.png"}
        for task, answer in references.items()
    ]
    manifest = cvb.import_manifest(jsonl("quiz.jsonl", rows), accuracy=rule)
    monkeypatch.setattr(Chat, "replies", lambda chat, network, conversations, *_: ["red."] * len(conversations))
    score = reference_models.evaluate("vlm", manifest, "run", preset="tiny")
    assert [row["accuracy"] for row in score.tasks.values()] == [100, 100]


def test_a_dataset_and_a_sample_with_another_image_have_the_options(quiz):
    item = ImageDataset(quiz(), "train")[0]
    assert (item["choices"], item["hint"], item["prompt"], item["answer"]) == (["teal", "red"], "Look.", PROMPT, "B")
    sample = Sample("one", "Which?", choices=("teal", "red"), hint="Look.")
    assert sample.with_image_of(Sample("two", "Who?", choices=("x", "y"), wording="whole")).prompt() == PROMPT


@pytest.mark.parametrize("model", ["univqa", "siglip"])
def test_a_model_without_a_prompt_refuses_options(briefly, quiz, model):
    with pytest.raises(cvb.CvbError, match=r"cannot use the choices and hint.*--model vlm"):
        briefly("finetune", "run", None, quiz(accuracy="choice"), model=model)


def test_no_run_starts_without_a_fitting_rule_but_a_stored_one_finishes(briefly, quiz, monkeypatch, caplog):
    manifest = quiz()
    Path("sweep.toml").write_text('manifest = "manifests/quiz"\nmethod = "finetune"\nmodel = "vlm"\n')

    def evaluate():
        return reference_models.evaluate("vlm", manifest, "run", preset="tiny")

    for start in (
        evaluate,
        lambda: briefly("finetune", "run", None, manifest, model="vlm"),
        lambda: reference_models.sweep("sweep.toml", preset="tiny"),
        lambda: reference_models.Recorder(manifest, "run", label="mine"),
    ):
        with pytest.raises(cvb.CvbError, match=r"--accuracy one=choice.*Import the table again"):
            start()
        assert not Path("run").exists()

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(running, "check_rules", lambda *arguments, has_begun: None)
        evaluate()
    Path("run/scores.json").unlink()
    assert "textvqa" in evaluate().signature
    assert "This run has begun" in caplog.text
    assert "choice" in cvb.score("run", quiz(accuracy="choice")).signature
