"""Whole runs of the families without a usual chat, and the refusals."""

import itertools
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import reference_models
from benchmark_builder import CvbError
from reference_models.models.vlm.model import Vlm
from reference_models.storage.json_files import read_lines

BRIEF = ["--preset", "tiny", "--set", "model.max_new_tokens=2"]


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("mistral3", "o-lora"),
        ("pixtral", "finetune"),
        ("paligemma", "lwf"),
        ("blip2", "real-kmeans"),
        ("instructblip_t5", "der++"),
    ],
)
def test_an_interrupted_run_resumes_predicts_and_evaluates(cli, few, folder_of, monkeypatch, family, method):
    train = ["train", method, "--model", folder_of(family), "--manifest", few.path, "--order", "oa", *BRIEF]
    for setting in ("training.steps=2", "training.batch_size=2", "memory.share=0.1"):
        train += ["--set", setting]
    assert cli(*train, "--out", "whole").exit_code == 0

    loss = Vlm.loss
    calls = itertools.count(1)

    def interrupted_loss(model, batch):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return loss(model, batch)

    monkeypatch.setattr(Vlm, "loss", interrupted_loss)
    assert cli(*train, "--out", "run").exit_code == 1
    assert Path("run/stage-1/model.safetensors").exists()
    assert cli(*train, "--out", "run").exit_code == 0
    resumed, whole = (load_file(f"{run}/stage-2/model.safetensors") for run in ("run", "whole"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert read_lines(Path("run/predictions.jsonl")) == read_lines(Path("whole/predictions.jsonl"))

    trained_answers = {row["question_id"]: row["answer"] for row in read_lines(Path("run/predictions.jsonl"))}
    assert {row["question_id"]: row["answer"] for row in read_lines(reference_models.predict("run"))} == trained_answers
    assert cli("eval", folder_of(family), "--manifest", few.path, "--out", "eval", "--limit", 3, *BRIEF).exit_code == 0
    assert len(read_lines(Path("eval/predictions.jsonl"))) == 3


def without_weights(folder, *other_files):
    return shutil.copytree(folder, "./model", ignore=shutil.ignore_patterns("*.safetensors", *other_files))


@pytest.mark.parametrize(
    ("model_type", "architecture", "reason"),
    [
        ("vilt", "ViltForQuestionAnswering", "fixed list of answers"),
        ("blip", "BlipForQuestionAnswering", "the first BLIP"),
        ("blip-2", "Blip2ForImageTextRetrieval", "not a vision-language model that writes text"),
        ("llama", "LlamaForCausalLM", "not a vision-language model that writes text"),
    ],
)
def test_a_family_that_cannot_work_is_refused_from_its_config_alone(cli, few, model_type, architecture, reason):
    transformers.AutoConfig.for_model(model_type, architectures=[architecture]).save_pretrained("model")
    for command in (["train", "finetune", "--order", "o", "--model"], ["eval"]):
        result = cli(*command, "./model", "--manifest", few.path, "--out", "run", *BRIEF)
        assert result.exit_code == 1
        assert reason in " ".join(result.stderr.split())
        assert not Path("run").exists()


def test_a_chat_family_without_its_template_is_refused_without_its_weights(few, folder_of):
    folder = without_weights(folder_of("llava"), "chat_template.*")
    with pytest.raises(CvbError, match=r"Put a chat_template\.jinja into its folder"):
        reference_models.evaluate(folder, few, "run", preset="tiny", limit=1)
    assert not Path("run").exists()


def test_examples_with_images_are_refused_where_a_prompt_has_one_image(vqg23, folder_of):
    options = {"preset": "tiny", "limit": 1}
    with pytest.raises(CvbError, match=r"one image in a prompt.*model\.example_images=false"):
        reference_models.evaluate(without_weights(folder_of("blip2")), vqg23, "run", **options)
    settings = {"model.example_images": False, "model.max_new_tokens": 2}
    reference_models.evaluate(str(folder_of("blip2")), vqg23, "run", settings=settings, **options)
    assert len(read_lines(Path("run/predictions.jsonl"))) == len(next(vqg23.episodes()).query)
