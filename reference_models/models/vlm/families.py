"""Says, from a model's config and processor alone, how its family is prompted, or why it cannot be used."""

from dataclasses import dataclass
from typing import Any

from benchmark_builder import CvbError

# Mistral's instruction format, for the checkpoints of Pixtral and Mistral 3 that come without a template.
_MISTRAL_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ '[INST]' if message.role == 'user' }}"
    "{% for part in message.content %}{{ '[IMG]' if part.type == 'image' else part.text }}{% endfor %}"
    "{{ '[/INST]' if message.role == 'user' else eos_token }}{% endfor %}"
)


@dataclass(frozen=True)
class PromptForm:
    """This is the prompt of a family that was trained without a chat. The tokens of one image come before it."""

    question: str  # with {} for the question
    image_tokens: int
    start: str = ""  # before the prompt. If there is none, the tokenizer adds its own special tokens.
    finish: str = ""  # after the prompt
    decoder_start: tuple[int, ...] = ()  # the ids that the decoder of an encoder-decoder network begins with
    reply_ends_with_newline: bool = False
    is_bidirectional: bool = False  # whether a decoder-only network's prompt tokens all see each other
    has_qformer: bool = False


def refuse_unsupported(name: str, config: Any) -> None:
    """Raise a `CvbError` if the config shows that the model cannot write a reply to an image and a text."""
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

    is_for_retrieval = any(class_name.endswith("Retrieval") for class_name in config.architectures or [])
    if config.model_type == "vilt":
        reason = "ViLT chooses from a fixed list of answers, and writes no text"
    elif config.model_type == "blip":
        reason = (
            "the first BLIP has one network for captions, which takes no question, and one for VQA, which returns "
            "no logits. BLIP-2 and InstructBLIP work"
        )
    elif is_for_retrieval or type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        reason = f"this {config.model_type} model is not a vision-language model that writes text"
    else:
        return
    raise CvbError(f"cvb cannot use {name}: {reason}. Change model.name.")


def prompt_form(config: Any, processor: Any) -> PromptForm | None:
    """Return the prompt that the family's authors used, or None if the family is prompted with a chat template."""
    tokenizer = getattr(processor, "tokenizer", None)
    if tokenizer is None:
        return None
    if config.model_type == "paligemma":
        image_tokens = processor.image_seq_length
        return PromptForm("answer en {}", image_tokens, tokenizer.bos_token, "\n", is_bidirectional=True)
    if config.model_type == "florence2":
        start_ids = (config.text_config.decoder_start_token_id, tokenizer.bos_token_id)
        return PromptForm("{}", processor.num_image_tokens, tokenizer.bos_token, tokenizer.eos_token, start_ids)
    if config.model_type in ("blip-2", "instructblip"):
        return _qformer_form(config)
    return None


def _qformer_form(config: Any) -> PromptForm:
    """Return the prompt of BLIP-2 or InstructBLIP. Older processors lack the number of queries, but no config does."""
    queries = config.num_query_tokens
    short_answer = "Question: {} Short answer:"
    if not config.use_decoder_only_language_model:
        start_id = getattr(config.text_config, "decoder_start_token_id", None)
        if start_id is None:
            start_id = config.text_config.pad_token_id  # as in T5
        return PromptForm(short_answer, queries, decoder_start=(start_id,), has_qformer=True)
    if config.model_type == "instructblip":
        return PromptForm(short_answer, queries, has_qformer=True)
    return PromptForm("Question: {} Answer:", queries, reply_ends_with_newline=True, has_qformer=True)


def chat_template(name: str, config: Any, processor: Any) -> Any:
    """Return the chat template of a model that has no `PromptForm`, or raise a `CvbError` if none can be used."""
    if config.is_encoder_decoder:
        raise CvbError(
            f"cvb cannot use {name}: it does not know how the encoder-decoder family {config.model_type} is "
            "prompted. Change model.name."
        )
    template = getattr(processor, "chat_template", None)
    if not template and type(processor).__name__ == "PixtralProcessor":
        return _MISTRAL_TEMPLATE
    if not template or not hasattr(processor, "image_processor"):
        raise CvbError(
            f"{name} is not a vision-language model with a chat template, and cvb knows no other prompt for the "
            f"family {config.model_type}. Put a chat_template.jinja into its folder, or change model.name."
        )
    return template
