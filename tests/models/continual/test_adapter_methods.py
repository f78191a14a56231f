"""`routed-lora`, `reg-lora` and `moe-lora` against their formulas, and the projector that trains beside adapters."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import benchmark_builder as cvb
import reference_models
from reference_models.continual import trainer
from reference_models.storage.json_files import read_lines

# The miniature model's words and its limit on an answer are then the same in every stage.
BRIEF = {"training.steps": 12, "training.lookahead": True, "model.max_new_tokens": 3}


class Finished:
    """A run's method, and its stage, model and test samples as the last stage has left them."""

    def __init__(self, name, manifest, folder, order="oks", settings=()):
        finished = self

        class Kept(reference_models.METHODS[name]):
            def measure(self, stage, model, samples):
                finished.method, finished.stage, finished.model, finished.samples = self, stage, model, samples
                return super().measure(stage, model, samples)

        self.folder = Path(folder)
        options = {"model": "vlm", "preset": "tiny", "order": order, "settings": BRIEF | dict(settings)}
        reference_models.train(Kept, manifest, folder, label=name, **options)

    def weights(self, stage):
        return load_file(self.folder / f"stage-{stage}/model.safetensors")

    def answers(self, stage):
        lines = read_lines(self.folder / f"stage-{stage}/predictions.jsonl")
        return {(line["task"], line["question_id"]): line["answer"] for line in lines}


@pytest.fixture(scope="module")
def routed(few, tmp_path_factory):
    return Finished("routed-lora", few, tmp_path_factory.mktemp("routed") / "run")


def embeddings(model, sample):
    """The mean of the miniature LLaVA's patches and the mean of the prompt's words, without cvb's embedder."""
    network, processor = model.base.network, model.base._chat._processor
    pixels = processor.image_processor(sample.image(), return_tensors="pt")["pixel_values"]
    ids = processor.tokenizer(sample.prompt(""), add_special_tokens=False)["input_ids"]
    with torch.no_grad():
        patches = network.model.vision_tower(pixels).last_hidden_state[0]
    return patches.mean(0).numpy(), network.get_input_embeddings().weight[ids].mean(0).numpy()


def cosine(first, second):
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def test_a_question_mixes_the_adapters_by_its_mean_cosine_to_each_tasks_mean_embeddings(routed):
    keys = []
    for task in routed.stage.order:
        images, texts = zip(*(embeddings(routed.model, sample) for sample in routed.stage.training[task]), strict=True)
        keys.append((np.mean(images, 0), np.mean(texts, 0)))
    for sample in routed.samples[::5]:
        image, text = embeddings(routed.model, sample)
        both = np.exp([(cosine(image, image_key) + cosine(text, text_key)) / 2 / 0.05 for image_key, text_key in keys])
        text_only = np.exp([cosine(text, text_key) / 0.05 for _, text_key in keys])
        mixtures = routed.model.mixtures([sample, replace(sample, image_path=""), replace(sample, task="other")])
        expected = [both / both.sum(), text_only / text_only.sum(), both / both.sum()]
        np.testing.assert_allclose(mixtures, expected, atol=1e-4)


def test_images_of_one_name_in_two_folders_have_their_own_embeddings(routed):
    manifest = SimpleNamespace(image=lambda path: Image.new("RGB", (32, 32), Path(path).parent.name))
    paths = ["red/1.png", "blue/1.png", "red/1.png"]
    samples = [replace(routed.samples[0], image_path=path, manifest=manifest) for path in paths]
    images, _ = routed.model.base.input_embeddings(samples)
    np.testing.assert_allclose(images, [embeddings(routed.model, sample)[0] for sample in samples], atol=1e-4)


def test_with_one_hot_weights_a_task_is_answered_as_in_its_own_stage(routed, monkeypatch):
    order = list(routed.stage.order)

    def one_hot(samples):
        return torch.eye(3)[[order.index(sample.task) for sample in samples]]

    alone = {}
    for stage in (1, 2, 3):  # with only that stage's adapter on, by peft's own switch
        for layer in routed.model.base.lora_layers():
            layer.set_adapter(f"task{stage}")
        own = [sample for sample in routed.samples if sample.task == order[stage - 1]]
        alone |= dict(zip(own, routed.model.base.generate(own), strict=True))
    monkeypatch.setattr(routed.model, "mixtures", one_hot)
    assert routed.model.generate(routed.samples) == [alone[sample] for sample in routed.samples]
    first_task = {(sample.task, sample.question_id): alone[sample] for sample in alone if sample.task == order[0]}
    assert first_task.items() <= routed.answers(1).items()
    assert len(set(alone.values())) > 2


def test_a_layer_adds_each_adapters_update_by_its_rows_weight(routed):
    layer = routed.model.base.lora_layers()[0]
    mixtures = torch.tensor([[0.5, 0.25, 0.25], [0.0, 0.1, 0.9]])
    inputs = torch.randn(2, 3, layer.in_features)
    updates = torch.stack([layer.get_delta_weight(name) for name in layer.lora_A])
    expected = layer.base_layer(inputs) + torch.einsum("ra,aoi,rti->rto", mixtures, updates, inputs)
    with routed.model._mixing(mixtures):
        torch.testing.assert_close(layer(inputs), expected)
        torch.testing.assert_close(layer(inputs.flatten(0, 1)), expected.flatten(0, 1))  # as in OPT's layers
    torch.testing.assert_close(layer(inputs), layer.base_layer(inputs) + inputs @ updates[2].T)


def test_batching_changes_no_routed_answer_even_where_tasks_have_other_limits(routed, monkeypatch):
    monkeypatch.setattr(routed.model.base, "_task_limits", {routed.stage.order[1]: 5})
    samples = [*routed.samples[1::2], *routed.samples[::2]]
    assert routed.model.generate(samples) == [routed.model.generate([sample])[0] for sample in samples]


def test_a_routed_task_trains_only_its_own_adapter_with_the_others_off(routed):
    stages = [routed.weights(number) for number in (1, 2, 3)]
    for earlier in stages[:2]:
        assert all(torch.equal(weight, stages[2][name]) for name, weight in earlier.items() if ".lora_" in name)
    model = routed.model
    model.generate(routed.samples[:2])
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
    assert trained
    assert all(".task3." in name for name in trained)
    assert all(layer.active_adapters == ["task3"] for layer in model.base.lora_layers())


def test_the_routers_accuracy_is_in_the_stages_the_record_and_the_table(routed, tmp_path):
    order = list(routed.stage.order)
    chosen = routed.model.mixtures(routed.samples).argmax(1).numpy()
    own = np.array([order.index(sample.task) for sample in routed.samples])
    expected = np.mean([100 * np.mean(chosen[own == task] == task) for task in range(3)])
    stored = [json.loads((routed.folder / f"stage-{number}/measured.json").read_text()) for number in (1, 3)]
    assert stored == [{"router accuracy": 100}, {"router accuracy": pytest.approx(expected)}]
    assert expected > 60
    table = cvb.write_report(routed.folder, tmp_path / "table.md").read_text()
    assert f"The router accuracy of routed-lora is {expected:.4g}." in table


def test_the_routers_accuracy_counts_wrong_choices_and_each_task_once(routed, monkeypatch):
    first, second, third = ([sample for sample in routed.samples if sample.task == task] for task in routed.stage.order)
    monkeypatch.setattr(routed.model, "mixtures", lambda samples: torch.tensor([[0.4, 0.3, 0.3]] * len(samples)))
    figures = routed.method.measure(routed.stage, routed.model, [*first, second[0], third[0]])
    assert figures == {"router accuracy": pytest.approx(100 / 3)}


def test_the_penalty_is_the_new_updates_mean_size_where_earlier_updates_were_largest(few):
    small_batches = {"training.batch_size": 4}
    run = Finished("reg-lora", few, "run", settings=small_batches)
    sizes = []
    for layer in run.model.lora_layers():
        *earlier, new = (
            (layer.lora_B[name].weight @ layer.lora_A[name].weight).detach().abs() for name in layer.lora_A
        )
        noted = [update >= np.sort(update.flatten())[-82] for update in earlier]  # 2% of 64 by 64, rounded up
        assert 82 < (noted[0] | noted[1]).sum() <= 164
        sizes.append(new[noted[0] | noted[1]].mean())
        assert layer.active_adapters == ["task1", "task2", "task3"]
    assert run.method.extra_loss(run.model, None).item() == pytest.approx(2500 * np.mean(sizes), rel=1e-4)

    free = Finished("reg-lora", few, "free", settings=small_batches | {"method.strength": 1e-9})
    assert run.method.extra_loss(run.model, None) / 2500 < 0.5 * free.method.extra_loss(free.model, None) / 1e-9
    assert all(torch.equal(weight, run.weights(3)[name]) for name, weight in run.weights(2).items())


def test_the_penalty_is_zero_in_the_first_task_and_for_a_new_adapter(briefly, monkeypatch):
    penalties = []
    monkeypatch.setattr(
        trainer,
        "learn",
        lambda model, method, *rest, learn=trainer.learn: (
            penalties.append(method.extra_loss(model, None)),
            learn(model, method, *rest),
            penalties.append(method.extra_loss(model, None)),
        ),
    )
    briefly("reg-lora", order="ok", model="vlm")
    assert penalties[:3] == [0, 0, 0]
    assert penalties[3] > 0


def test_one_expert_equals_lora(few):
    plain = Finished("finetune", few, "plain", "ok", {"model.lora_dropout": 0.1})
    one = Finished("moe-lora", few, "one", "ok", {"model.lora_dropout": 0.1, "method.experts": 1})
    assert one.answers(2) == plain.answers(2)
    for name, weight in plain.weights(2).items():
        torch.testing.assert_close(one.weights(2)[name], weight, atol=1e-4, rtol=0)


def test_each_token_mixes_the_experts_by_its_gate_and_everything_trains_on_every_task(few):
    run = Finished("moe-lora", few, "run", "ok", {"model.gradient_checkpointing": True})
    layer = run.model.lora_layers()[0]
    inputs = torch.randn(2, 3, layer.in_features)
    shares = (inputs @ layer.lora_gate.linear.weight.T).softmax(-1)
    experts = zip(layer.lora_A["task1"].weight.chunk(4), layer.lora_B["task1"].weight.chunk(4, 1), strict=True)
    mixed = sum(shares[..., [number]] * (inputs @ a.T @ b.T) for number, (a, b) in enumerate(experts))
    torch.testing.assert_close(layer(inputs), layer.base_layer(inputs) + 2 * mixed)
    first, second = run.weights(1), run.weights(2)
    assert first.keys() == second.keys()
    assert sum("lora_gate" in name for name in first) == len(run.model.lora_layers())
    assert not any(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("moe-lora", {"method.experts": 3}, "3 experts cannot share a rank of 8"),
        ("routed-lora", {"model.lora_vision": True}, "frozen vision tower"),
        ("finetune", {"training.longer_tasks": [["colour", 2]]}, "names 'colour'"),
        ("finetune", {"training.schedule": "cosine", "training.decay_at": [2]}, "has no training.decay_at"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_work(briefly, method, settings, message):
    with pytest.raises(cvb.CvbError, match=message):
        briefly(method, model="vlm", settings=settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(("method", "dtype"), [("o-lora", "float32"), ("routed-lora", "bfloat16")])
def test_the_projector_trains_in_every_stage_at_its_own_rate_and_in_float32(few, method, dtype):
    settings = {"model.projector_lr": 1e-5, "model.dtype": dtype, "training.steps": 2, "training.warm_up": 0}
    run = Finished(method, few, "run", "ok", settings | {"training.decay_at": []})
    first, second = run.weights(1), run.weights(2)
    names = [name for name in first if "multi_modal_projector" in name]
    assert len(names) == 4
    for name in names:  # Adam moves a weight by about the rate in each of the two updates
        assert first[name].dtype == torch.float32
        assert (first[name] - second[name]).abs().max() == pytest.approx(2e-5, rel=0.1)
    again = read_lines(reference_models.predict("run", method=type(run.method)))
    assert {(line["task"], line["question_id"]): line["answer"] for line in again} == run.answers(2)
