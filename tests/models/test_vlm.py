"""Hugging Face vision-language models, with the faults that others have reported."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import benchmark_builder as cvb
import reference_models
from benchmarks.gpu_check import stand_ins
from reference_models import Sample
from reference_models.continual.answering import answer
from reference_models.models.vlm.chat import Chat
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.models.vlm.outputs import network_inputs
from reference_models.models.vlm.turns import IGNORED
from reference_models.storage.json_files import read_lines
from tests.models.watching import watched

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def idefics(tmp_path_factory):
    return stand_ins.smolvlm(tmp_path_factory.mktemp("model"), full_size=False)


@pytest.fixture
def trained(briefly):
    """The model after its first task, and that stage."""

    def train(model="vlm", **settings):
        seen = []
        briefly(watched("finetune", lambda _, *given: seen.extend(given)), order="oa", model=model, settings=settings)
        return seen[1], seen[0]

    return train


def test_only_the_answer_and_its_end_are_labelled_though_padding_is_that_end(trained):
    model, stage = trained()
    tokenizer, known = model._chat._tokenizer, stage.samples[0].answer
    samples = [Sample("t", f"{known} " * 5, (known,)), Sample("t", "", (f"{known} {known}",))]
    batch, word, end = model.collate(samples, random.Random(0)), tokenizer.vocab[known], tokenizer.eos_token_id
    assert tokenizer.pad_token_id == end == batch["input_ids"][1, 0]
    assert batch["labels"].tolist() == [[IGNORED, word, end], [word, word, end]]
    assert (batch["input_ids"] == tokenizer.bos_token_id).sum(1).tolist() == [1, 1]

    batch = stage.batch(samples[:1])
    labels = torch.nn.functional.pad(batch["labels"], [batch["input_ids"].shape[1] - 2, 0], value=IGNORED)
    torch.testing.assert_close(model.loss(batch), model.network(**batch | {"labels": labels}).loss)


def test_a_tokenizer_that_adds_a_start_token_gives_no_second_one(trained):
    from tokenizers.processors import TemplateProcessing

    model, _ = trained()
    tokenizer = model._chat._tokenizer
    adding = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)])
    tokenizer.backend_tokenizer.post_processor = adding
    for _ in ("with the template's own", "without"):
        ids = model.collate([Sample("t", "why <image> </s> ?", ("<s>",))], random.Random(0))["input_ids"]
        assert [(ids == one).sum() for one in (tokenizer.bos_token_id, tokenizer.eos_token_id)] == [1, 1]
        model._chat._processor.chat_template = model._chat._processor.chat_template.removeprefix("<s>")


def test_it_learns_and_answers_alike_in_batches_of_one_and_eight(trained):
    model, stage = trained(**{"training.steps": 60})
    samples = [*stage.samples[:5], *stage.training["attribute"][:3]]
    together = model.generate(samples)
    assert len({len(one.question.split()) for one in samples}) > 1 < len(set(together))
    assert together == [model.generate([one])[0] for one in samples]
    assert (
        sum(map(str.__eq__, model.generate(latest := stage.training["attribute"]), (one.answer for one in latest))) > 18
    )


@pytest.mark.parametrize("name", ["", "idefics"])
def test_an_image_is_encoded_once_and_gives_the_same_logits(trained, idefics, name):
    model, stage = trained(**{"model.name": name and idefics})
    first, second, third = list({one.image_path: one for one in stage.samples}.values())[:3]
    encoded, logits = [], []
    layer = next(one for one in model.network.modules() if isinstance(one, torch.nn.Conv2d))
    layer.register_forward_hook(lambda module, inputs, output: encoded.append(len(output)))
    model.network.lm_head.register_forward_hook(lambda module, inputs, output: logits.append(output))
    model._images = ImageCache()
    model.generate([first, second, first])
    logits.clear()
    model.generate(later := [third, second, third, first])
    assert encoded == [2, 1]
    inputs = network_inputs(
        model.network, model._chat.inputs([model._prompts.conversation(one, None) for one in later])
    )
    model.network.generate(**inputs, max_new_tokens=1)
    torch.testing.assert_close(logits[0], logits[-1])


def test_an_encoded_image_is_not_used_again_once_its_pixels_or_the_tower_have_changed(trained):
    model, stage = trained()
    first, second = list({one.image_path: one for one in stage.samples}.values())[:2]
    encoded = []
    layer = next(one for one in model.network.modules() if isinstance(one, torch.nn.Conv2d))
    layer.register_forward_hook(lambda module, inputs, output: encoded.append(output))
    for sample in (first, first, first.with_image_of(second)):
        model.generate([sample])
    layer.weight.data.neg_()
    answer(model, [second], 1)
    assert len(encoded) == 3


def test_greedy_search_takes_no_penalty_from_the_models_generation_config(few):
    options = {"preset": "tiny", "limit": 8, "tasks": "o"}
    reference_models.evaluate("vlm", few, "plain", **options)
    config = shutil.copytree("plain/base-model", Path("penalised")) / "generation_config.json"
    penalties = {"repetition_penalty": 50.0, "no_repeat_ngram_size": 1, "suppress_tokens": list(range(8, 200))}
    config.write_text(json.dumps(json.loads(config.read_text()) | penalties))
    options["settings"] = {"model.max_new_tokens": 4}
    reference_models.evaluate("plain/base-model", few, "without", **options)
    reference_models.evaluate("./penalised", few, "greedy", **options)
    options["settings"]["model.decoding"] = "model"
    reference_models.evaluate("./penalised", few, "as-stored", **options)
    without, greedy, stored = (read_lines(Path(run, "predictions.jsonl")) for run in ("without", "greedy", "as-stored"))
    assert without == greedy != stored


@pytest.mark.parametrize("name", ["", "idefics"])
def test_a_row_without_an_image_is_asked_as_text(briefly, few, miniature, jsonl, idefics, monkeypatch, name):
    paths = few.table("train")["image_path"].unique()
    rows = []
    for at, split in enumerate(["train", "test", "test"]):
        rows.append({"question_id": f"image-{at}", "split": split, "question": "Which?", "image_path": paths[at]})
        rows.append({"question_id": f"text-{at}", "split": split, "question": "How many?"})
    manifest = cvb.import_manifest(jsonl("mixed.jsonl", [row | {"answer": "four"} for row in rows]), sources=miniature)
    turns, inputs = [], Chat.inputs
    monkeypatch.setattr(
        Chat, "inputs", lambda chat, some, limit=None: turns.extend(one[-1] for one in some) or inputs(chat, some)
    )
    settings = {"model.name": name and idefics, "training.eval_batch_size": 2, "training.steps": 1}
    briefly("finetune", order=None, manifest=manifest, model="vlm", settings=settings)
    assert len(read_lines(reference_models.predict("run", shuffle_images=True))) == 4
    seen = {(turn.text, turn.image is None, turn.reply) for turn in turns}
    assert seen == {(text, text == "How many?", reply) for text in ("Which?", "How many?") for reply in ("four", None)}


def test_a_length_limit_is_refused_by_name_before_training_and_leaves_no_run(briefly):
    with pytest.raises(cvb.CvbError, match=r"takes \d+ tokens .* model\.max_length is 12"):
        briefly("finetune", model="vlm", settings={"model.max_length": 12})
    assert not Path("run").exists()


@pytest.mark.parametrize("fault", ["it lacks", "the model has no"])
def test_a_checkpoint_holds_only_the_adapters_and_must_fit_exactly(briefly, fault):
    briefly("finetune", order="o", model="vlm", settings={"model.lora_modules": "q_proj,v_proj"})
    adapted = json.loads(Path("run/run.json").read_text())["notes"]["adapted_modules"]
    assert adapted == [f"model.language_model.layers.0.self_attn.{name}_proj" for name in "qv"]
    weights = load_file(path := "run/stage-1/model.safetensors")
    assert weights.keys() == {f"network.{name}.lora_{matrix}.task1.weight" for name in adapted for matrix in "AB"}
    name, weight = weights.popitem()
    surplus = {name: weight, name.replace("task1", "default"): weight.clone()}
    save_file(weights | ({} if fault == "it lacks" else surplus), path, {"format_version": "1"})
    with pytest.raises(cvb.CvbError, match=fault):
        reference_models.predict("run")


def test_a_folder_trains_in_bfloat16_with_checkpointing_and_its_vision_tower(trained, idefics):
    large = {"model.dtype": "bfloat16", "model.gradient_checkpointing": True, "model.lora_vision": True}
    model, stage = trained(idefics, **large, **{"model.image_size": 64})
    dtypes = {(one.requires_grad, one.dtype) for one in model.parameters()}
    assert dtypes == {(False, torch.bfloat16), (True, torch.float32)}
    learnt = [name for name, one in model.named_parameters() if "lora_B" in name and one.any()]
    assert {name.split(".")[2] for name in learnt} == {"vision_model", "connector", "text_model"}
    assert stage.batch(stage.samples[:2])["pixel_values"].shape == (2, 1, 3, 64, 64)


def test_two_processes_learn_what_one_does(briefly, few):
    briefly("ewc", "one", "oa", model="vlm", settings={"training.accumulation": 2})
    launch = "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port"
    train = f"-m benchmark_builder train ewc --manifest {few.path} --out two --model vlm --preset tiny --order oa"
    command = [sys.executable, "-m", *launch.split(), str(free_port()), *train.split(), "--set", "training.steps=4"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | loopback, timeout=400)
    assert (ended.returncode, ended.stdout.count("average_accuracy")) == (0, 1), ended.stderr
    assert json.loads(Path("two/run.json").read_text())["environment"]["processes"] == 2
    one, two = (load_file(f"{run}/stage-2/model.safetensors") for run in ("one", "two"))
    assert torch.cat([(one[name] - two[name]).flatten() for name in one]).abs().mean() < 1e-4
    assert len(read_lines(Path("two/predictions.jsonl"))) == len(read_lines(Path("one/predictions.jsonl")))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_eval_takes_a_subset_resumes_and_has_a_control(cli, few, monkeypatch):
    batches, replies = [], Chat.replies

    def cut_off_once(self, network, conversations, *rest):
        batches.append(len(conversations))
        if len(batches) == 2:
            raise KeyboardInterrupt
        return replies(self, network, conversations, *rest)

    monkeypatch.setattr(Chat, "replies", cut_off_once)
    command = f"eval vlm --manifest {few.path} --out run --preset tiny --limit 7 --tasks oa".split()
    assert [cli(*command, "--set", "training.eval_batch_size=3").exit_code for _ in range(3)] == [1, 0, 0]
    assert batches == [3, 3, 3, 1]
    score = json.loads(Path("run/scores.json").read_text())
    assert {task: one["questions"] for task, one in score["tasks"].items()} == {"object": 4, "attribute": 3}
    control = cvb.score(reference_models.predict("run", shuffle_images=True), few)
    assert control.signature == score["signature"].replace("|cvb:", "|images:shuffled|cvb:")
    assert "Question only" in cvb.write_report("run", "table.md").read_text()
    assert "limit was 7" in cli(*command, "--limit", 8, "--set", "training.eval_batch_size=3").stderr


def test_eval_asks_with_the_support_as_examples(vqg23, monkeypatch):
    seen, replies = [], Chat.replies
    monkeypatch.setattr(Chat, "replies", lambda *given: seen.extend(given[2]) or replies(*given))
    assert "episodes:1-of-" in reference_models.evaluate("vlm", vqg23, "run", preset="tiny", limit=1).signature
    episode = next(vqg23.episodes())
    for (*examples, asked), query in zip(seen, episode.query.itertuples(), strict=True):
        own = set(episode.support.query("task == @query.task")["question"])
        assert [turn.reply in own and turn.image is not None for turn in examples] == [True, True]
        assert (asked.reply, query.answer in asked.text) == (None, True)


def test_smolvlm_answers_in_kind_and_its_revision_is_recorded(hub, data):
    manifest = cvb.build("vqacl", sources=data / "larger", tasks="color", settings={"duplicates.enabled": False})
    small = {"model.image_size": 192, "model.dtype": "float32"}
    reference_models.evaluate(SMOLVLM, manifest, "run", preset="small", limit=4, settings=small)
    colours = set(manifest.table("train")["answer"])
    assert sum(one["answer"].lower() in colours for one in read_lines(Path("run/predictions.jsonl"))) >= 3
    assert len(json.loads(Path("run/run.json").read_text())["revisions"][SMOLVLM]) == 40
