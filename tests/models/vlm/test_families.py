"""What must hold for every family of vision-language model."""

import pytest
import torch

from reference_models.continual.methods.adapters.routed_lora import Routed
from reference_models.models.vlm.outputs import network_inputs
from reference_models.models.vlm.parts import language_model, projector, vision_tower
from reference_models.models.vlm.turns import IGNORED
from tests.models.vlm.miniatures import FAMILIES
from tests.models.vlm.questions import EIGHT, MIXED, ask, batch_of

CLOSE = {"atol": 2e-4, "rtol": 1e-3}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, model_of):
    return model_of(family)


@torch.no_grad()
def test_the_loss_covers_the_answer_and_its_end_and_nothing_else(model, family):
    tokenizer = model._chat._tokenizer
    batch = batch_of(model, MIXED)
    losses = []
    for sample, labels in zip(MIXED, batch["labels"], strict=True):
        *answer_ids, end_id = labels[labels != IGNORED].tolist()
        assert tokenizer.decode(answer_ids).removeprefix(" ") == sample.answer
        assert (
            tokenizer.decode([end_id]) == "\n" if family == "blip2" else tokenizer.added_tokens_decoder[end_id].special
        )
        losses.append(_loss_when_generating(model, sample, [*answer_ids, end_id]))
    torch.testing.assert_close(model.loss(batch), torch.stack(losses).mean(), **CLOSE)


def _loss_when_generating(model, sample, ids):
    """Return the mean loss of the ids when `generate` is made to write them, one by one, after the prompt alone.

    It cannot see a later token, so a training batch with the same loss does not leak the answer.
    """
    prompt = network_inputs(model.network, model._chat.inputs([model._prompts.conversation(sample, None)]))
    remaining = iter(ids)
    forcing = {"prefix_allowed_tokens_fn": lambda *_: [next(remaining)], "max_new_tokens": len(ids)}
    generated = model.network.generate(**prompt, **forcing, output_logits=True, return_dict_in_generate=True)
    return torch.nn.functional.cross_entropy(torch.cat(generated.logits), torch.tensor(ids))


@torch.no_grad()
def test_a_batch_answers_and_scores_as_its_rows_do_singly(model):
    assert model.generate(MIXED) == [model.generate([sample])[0] for sample in MIXED]
    batch = batch_of(model, MIXED)
    for sample, scores, embedding in zip(MIXED, model.scores(batch), model.sample_embeddings(batch), strict=True):
        alone = batch_of(model, [sample])
        tokens = alone["labels"].shape[1]
        torch.testing.assert_close(scores[:tokens], model.scores(alone)[0], **CLOSE)
        assert scores[tokens:].isneginf().all()
        torch.testing.assert_close(embedding, model.sample_embeddings(alone)[0], **CLOSE)


@torch.no_grad()
def test_the_image_changes_the_logits_and_the_embedding_but_the_answer_does_not(model):
    rows = [("red", "red"), ("red", "blue"), ("dark green", "red")]
    samples = [ask("what colour", answer, colour) for answer, colour in rows]
    batch = batch_of(model, samples)
    same = batch_of(model, samples[:1])
    negative = same | {"pixel_values": -same["pixel_values"]}  # of the same size
    assert (model.scores(same) - model.scores(negative)).abs().max() > 1e-3
    for first, other_image, other_answer in (model.scores(batch)[:, 0], model.sample_embeddings(batch)):
        assert (first - other_image).abs().max() > 1e-3
        torch.testing.assert_close(first, other_answer, **CLOSE)


def test_the_three_parts_are_found_and_only_the_language_model_is_adapted(model):
    network = model.network
    tower, language = set(vision_tower(network).modules()), set(language_model(network).modules())
    projecting = {module for part in projector(network) for module in part.modules()}
    assert any(isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d) for module in tower)
    assert network.get_input_embeddings() in language
    assert projecting
    assert language.isdisjoint(tower | projecting)
    known = tower | language | projecting | {network.get_output_embeddings()}
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.Linear):
            assert module in known or name.startswith("qformer.")
    assert set(model.lora_layers()) <= language


def test_50_updates_memorise_eight_answers(family, model_of):
    model = model_of(family, max_new_tokens=16)
    batch = batch_of(model, EIGHT)
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 1e-2, (0.8, 0.95))
    for _ in range(50):
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    answers = model.generate(EIGHT)
    assert answers == [sample.answer for sample in EIGHT]
    assert {type(answer) for answer in answers} == {str}  # none is cut


def test_checkpointing_gives_the_same_gradients_and_they_reach_the_tower(family, model_of):
    gradients = []
    for checkpointing in (False, True):
        model = model_of(family, lora_vision=True, gradient_checkpointing=checkpointing).train()
        model.loss(batch_of(model, MIXED)).backward()
        gradients.append({name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None})
    torch.testing.assert_close(*gradients)
    for part in (vision_tower(model.network), language_model(model.network)):
        assert any(weight.grad.any() for weight in part.parameters() if weight.grad is not None)


def test_routing_mixes_adapters_by_row_beside_a_projector_that_trains(family, model_of):
    base = model_of(family, projector_lr=1e-3, dtype="bfloat16" if family in ("qwen3_vl", "blip2") else "float32")
    model = Routed(base, tasks=2, temperature=0.05)
    model.add_adapter()
    images, texts = base.input_embeddings(MIXED)
    assert images.any(1).tolist() == [sample.image_path != "" for sample in MIXED]
    assert len(images.unique(dim=0)) > 2
    model.loss(batch_of(base, MIXED)).backward()
    _, projector_group = model.parameter_groups(1.0)
    assert all(weight.dtype == torch.float32 for weight in projector_group["params"])
    assert any(weight.grad.any() for weight in projector_group["params"] if weight.grad is not None)

    if base.network.dtype == torch.float32:  # bfloat16 rounds a batch differently
        for layer in base.lora_layers():
            torch.nn.init.normal_(layer.lora_B["task1"].weight, std=0.5)
        model.image_keys[:], model.text_keys[:] = images[:2], texts[:2]
        with torch.no_grad():
            answers = model.eval().generate(MIXED)
            assert answers == [model.generate([sample])[0] for sample in MIXED] != base.generate(MIXED)
