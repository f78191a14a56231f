"""The prompts of the families that have no chat template."""

import pytest
import torch
from PIL import Image

from benchmark_builder import CvbError
from reference_models.models.vlm.turns import Turn
from tests.models.vlm.questions import EIGHT, MIXED, ask, batch_of


@pytest.mark.parametrize(
    ("family", "text", "decoder_text"),
    [
        ("paligemma", "<image>" * 4 + "<s>answer en what colour\nred</s>", None),
        ("paligemma_templated", "<image>" * 4 + "<s>answer en what colour\nred</s>", None),
        ("blip2", "<image><image><s>Question: what colour Answer: red\n", None),
        ("blip2_t5", "<image><image>Question: what colour Short answer:</s>", "<pad>red"),
        ("instructblip", "<image><image><s>Question: what colour Short answer: red</s>", None),
        ("instructblip_t5", "<image><image>Question: what colour Short answer:</s>", "<pad>red"),
        ("florence2", "<image><image><s>what colour</s>", "</s><s>red"),
        ("pixtral_without_template", "<s>[INST][IMG][IMG_END]what colour[/INST]red</s>", None),
    ],
)
def test_a_family_is_prompted_as_its_authors_did(model_of, family, text, decoder_text):
    model = model_of(family, image_size=8)
    batch = batch_of(model, EIGHT[:1])
    decode = model._chat._tokenizer.decode
    assert decode(batch["input_ids"][0]) == text
    if decoder_text:
        assert decode(batch["decoder_input_ids"][0]) == decoder_text


def test_paligemma_gets_what_its_processor_makes_of_a_suffix(model_of):
    model = model_of("paligemma", instruction="Be brief.")
    sample = EIGHT[4]
    prompt = f"<image>answer en {sample.question} Be brief."
    expected = model._chat._processor(sample.image(), prompt, suffix=sample.answer, return_tensors="pt")
    inputs = model._chat.inputs([model._prompts.conversation(sample, sample.answer)])
    for name in ("input_ids", "pixel_values"):
        torch.testing.assert_close(inputs[name], expected[name])
    assert inputs["token_type_ids"].tolist() == [[0] * (inputs["input_ids"].shape[1] - 3) + [1] * 3]


def test_the_qformer_reads_the_question_of_each_image_and_no_answer(model_of):
    model = model_of("instructblip")
    ids = batch_of(model, MIXED)["qformer_input_ids"]
    texts = model._chat._processor.qformer_tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert texts == [f"Question: {sample.question} Short answer:" for sample in MIXED if sample.image_path]


@pytest.mark.parametrize("family", ["old_blip2", "old_instructblip"])
@torch.no_grad()
def test_a_checkpoint_without_an_image_token_has_the_queries_before_its_text(model_of, family):
    model = model_of(family)
    network = model.network
    alone = batch_of(model, EIGHT[:1])
    image_inputs = {name: tensor for name, tensor in alone.items() if name.startswith(("pixel", "qformer"))}
    queries = network.get_image_features(**image_inputs).pooler_output
    words = network.get_input_embeddings()(alone["input_ids"][:, 2:])
    expected = network.language_model(inputs_embeds=torch.cat([queries, words], 1)).logits[0, -3:-1]
    torch.testing.assert_close(model.scores(batch_of(model, MIXED))[0, :2], expected, atol=1e-4, rtol=1e-3)


def test_examples_come_before_the_question_and_after_its_image(model_of):
    chat = model_of("blip2")._chat
    ids = chat.inputs([[Turn("what", None, "red"), Turn("and", Image.new("RGB", (8, 8)))]])["input_ids"]
    assert chat._tokenizer.decode(ids[0]) == "<image><image><s>Question: what Answer: red\nQuestion: and Answer:"


@pytest.mark.parametrize(("question", "answer"), [("what " * 130, "red"), ("what", "red " * 130)], ids=["asks", "says"])
def test_a_text_beyond_the_last_position_is_refused(model_of, question, answer):
    with pytest.raises(CvbError, match="this model has only 128 positions"):
        batch_of(model_of("florence2"), [ask(question, answer, "red")])


@pytest.mark.parametrize("family", ["paligemma", "blip2", "instructblip_t5", "florence2", "mistral3"])
def test_bfloat16_gives_nearly_the_same_loss_and_answers_every_row(model_of, family):
    exact, rounded = (model_of(family, dtype=dtype) for dtype in ("float32", "bfloat16"))
    batch = batch_of(exact, MIXED)
    torch.testing.assert_close(rounded.loss(batch), exact.loss(batch), atol=0, rtol=0.05)
    assert len(rounded.generate(MIXED)) == len(MIXED)


@pytest.mark.parametrize("family", ["mistral3", "pixtral_without_template"])
def test_examples_with_their_own_images_are_answered_in_a_batch_as_singly(model_of, family):
    model = model_of(family)
    turns = [Turn(sample.question, sample.image(), sample.answer) for sample in EIGHT]
    conversations = [[turns[0], turns[5], turns[2]._replace(reply=None)], [turns[3], turns[4]._replace(reply=None)]]
    singly = [model._chat.replies(model.network, [conversation], model._images)[0] for conversation in conversations]
    assert model._chat.replies(model.network, conversations, model._images) == singly
    assert singly[0] != singly[1]
