"""An `AutoModelForImageTextToText` behind its prompt: conversations go in, and tensors or replies come out."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal

import torch
from tokenizers import Tokenizer
from torch import Tensor

from benchmark_builder import CvbError
from reference_models.data.samples import CutText
from reference_models.devices.runtime import fastest_dtype, to_device
from reference_models.interfaces.context import Context
from reference_models.models.chatting import LEAST_NEW_TOKENS, shrunk
from reference_models.models.vlm import families, mllama
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.models.vlm.miniature import miniature_model
from reference_models.models.vlm.outputs import network_inputs
from reference_models.models.vlm.parts import language_model
from reference_models.models.vlm.plain import PlainPrompts
from reference_models.models.vlm.templated import TemplatedPrompts
from reference_models.models.vlm.turns import IGNORED, TOKENIZING, Turn, special_token_pattern, token_ids
from reference_models.settings.types import Count, Section
from reference_models.storage.hub import pretrained

LONGEST_FILE = "longest-reply.json"  # in a run or a stage: the tokens of its longest training reference

_LEAST_FOR_MINIATURE = 4
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


class ChatSettings(Section, frozen=True, kw_only=True):
    """`presets/vlm/paper.toml` says what each of these settings means."""

    name: str
    dtype: Literal["auto", "bfloat16", "float32"]
    image_size: Count
    max_length: Count
    max_new_tokens: Count
    decoding: Literal["greedy", "model"] = "model"


def load(settings: ChatSettings, context: Context, several_images: bool = False) -> tuple["Chat", Any]:
    """Load a model, and return its `Chat`, which tokenises, and its frozen network.

    `several_images` says whether a conversation may have more than one image. A model that cannot be used is refused
    before its weights are downloaded.
    """
    name = settings.name or str(miniature_model(context))
    dtype = fastest_dtype() if settings.dtype == "auto" else getattr(torch, settings.dtype)
    config = pretrained("AutoConfig", name)
    families.refuse_unsupported(name, config)
    chat = Chat(pretrained("AutoProcessor", name), config, settings)
    if several_images and isinstance(chat.prompts, PlainPrompts):
        raise CvbError(
            f"{name} takes one image in a prompt, so the examples cannot have theirs. "
            "Set model.example_images=false or model.shots=0."
        )
    network = pretrained("AutoModelForImageTextToText", name, dtype).requires_grad_(False)
    context.note(base_dtype=str(dtype).removeprefix("torch."))
    if isinstance(chat.prompts, PlainPrompts):
        network.config.image_token_id = chat.prompts.image_token_id
    if config.model_type == "mllama":
        mllama.skip_cross_attention_without_image(network)
    if settings.decoding == "greedy":
        _keep_only_special_ids(network)

    def longest_reference() -> int:
        if context.manifest.kind == "asking":
            return chat.most_tokens({sample.question for sample in context.samples})
        return chat.most_tokens({answer for sample in context.samples for answer in sample.answers})

    if not settings.max_new_tokens:
        chat.allow_replies_of(context.stored(LONGEST_FILE, int, longest_reference))
    return chat, network


def _keep_only_special_ids(network: Any) -> None:
    """Empty the generation config, from which `generate` takes whatever it is not given.

    BLIP-2 and InstructBLIP leave generation to their language model, which has a config of its own.
    """
    for part in (network, language_model(network)):
        config = getattr(part, "generation_config", None)
        if config is not None:
            special_ids = {key: getattr(config, key, None) for key in _SPECIAL_IDS}
            part.generation_config = type(config)(**special_ids)


class Chat:
    """A chat turns conversations into a network's inputs, on the CPU, with the prompt of the network's family."""

    def __init__(self, processor: Any, config: Any, settings: ChatSettings) -> None:
        form = families.prompt_form(config, processor)
        if form is None:
            processor.chat_template = families.chat_template(settings.name, config, processor)
        self._processor = processor
        self._tokenizer = processor.tokenizer
        self._settings = settings
        self._tokenizer.padding_side = "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._special = special_token_pattern(self._tokenizer)
        self.prompts = TemplatedPrompts(processor) if form is None else PlainPrompts(processor, config, form)
        least_new_tokens = LEAST_NEW_TOKENS if settings.name else _LEAST_FOR_MINIATURE
        self.max_new_tokens = settings.max_new_tokens or least_new_tokens
        if settings.image_size and hasattr(processor.image_processor, "max_image_size"):
            _use_one_tile(processor, settings.image_size)

    @property
    def backend_tokenizer(self) -> Tokenizer:
        return self._tokenizer.backend_tokenizer

    def most_tokens(self, texts: Collection[str]) -> int:
        """Return the number of tokens in the longest of the texts, or 0 if there is no text."""
        if not texts:
            return 0
        return max(len(ids) for ids in self.token_ids(list(texts)))

    def allow_replies_of(self, tokens: int) -> None:
        """Raise the limit on a reply to 1.5 times `tokens`, plus its end. A limit in the settings stays as it is."""
        if not self._settings.max_new_tokens:
            self.max_new_tokens = max(self.max_new_tokens, tokens * 3 // 2 + 1)

    def inputs(self, conversations: Sequence[Sequence[Turn]], limit: int = 0) -> dict[str, Tensor]:
        """Return the network's keyword arguments. If the last turns have replies, include the replies and `labels`.

        Otherwise there must be room for `limit` new tokens, by default the chat's own limit.
        """
        inputs = self.prompts.inputs([[self._prepared(turn) for turn in turns] for turns in conversations])
        lengths = inputs["attention_mask"].sum(1)
        if "labels" not in inputs:
            lengths = lengths + (limit or self.max_new_tokens)
        elif "decoder_input_ids" in inputs:
            lengths = lengths + (inputs["labels"] != IGNORED).sum(1)
        self._refuse_too_long(conversations, lengths)
        return inputs

    def _prepared(self, turn: Turn) -> Turn:
        """Return the turn with its image resized, and with no special token in its texts."""
        image = None if turn.image is None else shrunk(turn.image, self._settings.image_size)
        reply = None if turn.reply is None else self._as_text(turn.reply)
        return Turn(self._as_text(turn.text), image, reply)

    def _refuse_too_long(self, conversations: Sequence[Sequence[Turn]], lengths: Tensor) -> None:
        """Raise a `CvbError` if one of the conversations' `lengths`, in tokens, is above a limit."""
        longest = conversations[int(lengths.argmax())]
        first_line = longest[-1].text.partition("\n")[0]
        need = f"{first_line!r} takes {lengths.max()} tokens with its image and answer"
        if isinstance(self.prompts, PlainPrompts) and 0 < self.prompts.max_positions < lengths.max():
            raise CvbError(
                f"{need}, and this model has only {self.prompts.max_positions} positions. Nothing is cut: "
                "shorten the prompt, or change model.name."
            )
        max_length = self._settings.max_length
        if 0 < max_length < lengths.max():
            raise CvbError(
                f"{need}, and model.max_length is {max_length}. Nothing is cut: raise that, or lower model.image_size."
            )

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return token_ids(self._tokenizer, texts)

    @torch.no_grad()
    def replies(
        self, network: Any, conversations: Sequence[Sequence[Turn]], images: ImageCache, limit: int = 0
    ) -> list[str]:
        """Return the network's reply to each conversation, by greedy search. A reply without an end is a `CutText`.

        A reply has at most `limit` tokens, by default the chat's own limit.
        """
        inputs = network_inputs(network, to_device(self.inputs(conversations, limit)))
        end_ids = self._end_ids(network)
        with images.serving(network):
            ids = network.eval().generate(
                **inputs,
                max_new_tokens=limit or self.max_new_tokens,
                do_sample=False,
                num_beams=1,
                eos_token_id=end_ids,
                pad_token_id=self._tokenizer.pad_token_id,
            )
        given_ids = inputs.get("decoder_input_ids", inputs["input_ids"])
        new_ids = ids[:, given_ids.shape[1] :].tolist()
        with TOKENIZING:
            texts = [text.strip() for text in self._tokenizer.batch_decode(new_ids, skip_special_tokens=True)]
        replies: list[str] = []
        for row, text in zip(new_ids, texts, strict=True):
            is_cut = set(row).isdisjoint(end_ids)
            replies.append(CutText(text) if is_cut else text)
        return replies

    def _end_ids(self, network: Any) -> list[int]:
        """Return the ids that end a reply: the prompt's end tokens, and the network's own end tokens."""
        network_ends = network.generation_config.eos_token_id
        if not isinstance(network_ends, list):
            network_ends = [network_ends]
        candidates = [*self.prompts.end_ids, *network_ends]
        return [token_id for token_id in candidates if token_id is not None]

    def _as_text(self, text: str) -> str:
        """Put a space into each special token, such as "<image>", that the text happens to hold, so it stays text."""

        def with_space(match: re.Match[str]) -> str:
            token = match[0]
            return f"{token[0]} {token[1:]}"

        return self._special.sub(with_space, text)


def _use_one_tile(processor: Any, size: int) -> None:
    """Make each image one tile of `size` pixels. SmolVLM and Idefics3 would enlarge it and cut it into 17 tiles."""
    image_processor = processor.image_processor
    native_size = image_processor.max_image_size["longest_edge"]
    pixels_per_token = native_size // round(processor.image_seq_len**0.5)
    size = min(size, native_size)
    if size % pixels_per_token:
        raise CvbError(f"For this model, model.image_size must be a multiple of {pixels_per_token}.")
    image_processor.do_image_splitting = False
    processor.image_seq_len = (size // pixels_per_token) ** 2
    tile = {"longest_edge": size}
    image_processor.size = tile
    image_processor.max_image_size = tile
