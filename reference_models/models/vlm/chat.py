"""Any `AutoModelForImageTextToText` behind its chat template: conversations go in, and tensors or replies come out."""

import inspect
import re
import threading
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor

from benchmark_builder import CvbError
from reference_models.data.samples import CutText
from reference_models.devices.runtime import fastest_dtype, to_device
from reference_models.interfaces.context import Context
from reference_models.models.vlm.image_cache import ImageCache
from reference_models.models.vlm.miniature import miniature_model
from reference_models.settings.types import Count, Section
from reference_models.storage.hub import pretrained

IGNORED = -100  # a label that the loss does not count
LONGEST_FILE = "longest-reply.json"  # in a run or a stage: the tokens of its longest training reference

_LEAST_NEW_TOKENS, _LEAST_FOR_MINIATURE = 32, 4
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
_PROBE = "zq"  # an answer that no template contains
# transformers switches a tokenizer's padding on and off for each call, so two calls must not overlap.
_TOKENIZING = threading.Lock()


class ChatSettings(Section, frozen=True, kw_only=True):
    """`presets/vlm/paper.toml` says what each means."""

    name: str
    dtype: Literal["auto", "bfloat16", "float32"]
    image_size: Count
    max_length: Count
    max_new_tokens: Count
    decoding: Literal["greedy", "model"] = "model"


class Turn(NamedTuple):
    """A user's message, with the reply if it is known."""

    text: str
    image: Image.Image | None
    reply: str | None = None


def load(settings: ChatSettings, context: Context) -> tuple["Chat", Any]:
    """The tokenising half of a model, and its frozen network."""
    name = settings.name or str(miniature_model(context))
    dtype = fastest_dtype() if settings.dtype == "auto" else getattr(torch, settings.dtype)
    chat = Chat(pretrained("AutoProcessor", name), settings)
    network = pretrained("AutoModelForImageTextToText", name, dtype).requires_grad_(False)
    context.note(base_dtype=str(dtype).removeprefix("torch."))
    if settings.decoding == "greedy":  # `generate` takes from the network's own config whatever it is not given
        own = network.generation_config
        network.generation_config = type(own)(**{name: getattr(own, name, None) for name in _SPECIAL_IDS})

    def longest_reference() -> int:
        if context.manifest.kind == "asking":
            return chat.most_tokens({sample.question for sample in context.samples})
        return chat.most_tokens({answer for sample in context.samples for answer in sample.answers})

    if not settings.max_new_tokens:
        chat.allow_replies_of(context.stored(LONGEST_FILE, int, longest_reference))
    return chat, network


class Chat:
    """Turns conversations into a network's inputs, on the CPU. They are padded on the left, so all end together."""

    def __init__(self, processor: Any, settings: ChatSettings) -> None:
        if not getattr(processor, "chat_template", None) or not hasattr(processor, "image_processor"):
            raise CvbError(f"{settings.name} is not a vision-language model with a chat template. Change model.name.")
        self._processor, self._tokenizer, self._settings = processor, processor.tokenizer, settings
        self._tokenizer.padding_side = "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        added = (token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special)
        self._special = re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))))
        self._before_reply, self._end = self._reply_format()
        self.max_new_tokens = settings.max_new_tokens or (_LEAST_NEW_TOKENS if settings.name else _LEAST_FOR_MINIATURE)
        if settings.image_size and hasattr(processor.image_processor, "max_image_size"):
            _use_one_tile(processor, settings.image_size)

    @property
    def backend_tokenizer(self) -> Tokenizer:
        return self._tokenizer.backend_tokenizer

    def most_tokens(self, texts: Collection[str]) -> int:
        """The length of the longest of the texts."""
        return max(map(len, self.token_ids(list(texts)))) if texts else 0

    def allow_replies_of(self, tokens: int) -> None:
        """Raise the limit on a reply to half as many tokens again, and its end. A limit that is set stays as it is."""
        if not self._settings.max_new_tokens:
            self.max_new_tokens = max(self.max_new_tokens, tokens * 3 // 2 + 1)

    def inputs(self, conversations: Sequence[Sequence[Turn]]) -> dict[str, Tensor]:
        """The network's keyword arguments. If the last turns have replies, those are included, and so are `labels`.

        A reply and its end token are labelled by their position: padding may be that same token.
        """
        prompts = list(map(self._prompt, conversations))
        replies = [turns[-1].reply for turns in conversations]
        texts = [
            prompt if reply is None else prompt + self._before_reply + self._as_text(reply) + self._end
            for prompt, reply in zip(prompts, replies, strict=True)
        ]
        images = [[self._resized(turn.image) for turn in turns if turn.image] for turns in conversations]
        has_start = bool(self._tokenizer.bos_token) and texts[0].startswith(self._tokenizer.bos_token)
        options = {"padding": True, "add_special_tokens": not has_start, "return_tensors": "pt"}
        with _TOKENIZING:
            inputs = dict(self._processor(text=texts, images=images if any(images) else None, **options))
        lengths = inputs["attention_mask"].sum(1) + (self.max_new_tokens if replies[0] is None else 0)
        if 0 < self._settings.max_length < lengths.max():
            raise CvbError(
                f"{conversations[lengths.argmax()][-1].text.splitlines()[0]!r} takes {lengths.max()} tokens with its "
                f"image and answer, and model.max_length is {self._settings.max_length}. Nothing is cut: raise that, "
                "or lower model.image_size."
            )
        if replies[0] is not None:
            ids = zip(self.token_ids(prompts), self.token_ids(texts), strict=True)
            counts = torch.tensor([len(whole) - _shared_length(prompt, whole) for prompt, whole in ids])
            from_the_end = torch.arange(inputs["input_ids"].shape[1], 0, -1)
            inputs["labels"] = inputs["input_ids"].masked_fill(from_the_end > counts[:, None], IGNORED)
        return inputs

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        with _TOKENIZING:
            return self._tokenizer(list(texts), add_special_tokens=False)["input_ids"]

    @torch.no_grad()
    def replies(self, network: Any, conversations: Sequence[Sequence[Turn]], images: ImageCache) -> list[str]:
        """The network's reply to each conversation, by greedy search. One that has not ended is a `CutText`."""
        inputs, tokenizer = network_inputs(network, to_device(self.inputs(conversations))), self._tokenizer
        own = network.generation_config.eos_token_id
        candidates = [tokenizer.convert_tokens_to_ids(self._end), *(own if isinstance(own, list) else [own])]
        ends = [one for one in candidates if one is not None]
        with images.serving(network):
            ids = network.eval().generate(
                **inputs,
                max_new_tokens=self.max_new_tokens,
                do_sample=False,
                num_beams=1,
                eos_token_id=ends,
                pad_token_id=tokenizer.pad_token_id,
            )
        new = ids[:, inputs["input_ids"].shape[1] :].tolist()
        with _TOKENIZING:
            texts = [text.strip() for text in tokenizer.batch_decode(new, skip_special_tokens=True)]
        return [CutText(text) if set(row).isdisjoint(ends) else text for row, text in zip(new, texts, strict=True)]

    def _prompt(self, turns: Sequence[Turn]) -> str:
        """The conversation as text, up to where the last reply begins."""
        return self._processor.apply_chat_template(
            self._messages([*turns[:-1], turns[-1]._replace(reply=None)]), add_generation_prompt=True, tokenize=False
        )

    def _messages(self, turns: Sequence[Turn]) -> list[dict[str, Any]]:
        messages = []
        for text, image, reply in turns:
            content = [{"type": "text", "text": self._as_text(text)}]
            if image is not None:
                content.insert(0, {"type": "image"})
            messages.append({"role": "user", "content": content})
            if reply is not None:
                messages.append({"role": "assistant", "content": [{"type": "text", "text": self._as_text(reply)}]})
        return messages

    def _reply_format(self) -> tuple[str, str]:
        """What the template puts between the prompt and a reply, and the token that ends a reply."""
        turns = [Turn("?", None, _PROBE)]
        prompt, whole = self._prompt(turns), self._processor.apply_chat_template(self._messages(turns), tokenize=False)
        before, _, after = whole.rpartition(_PROBE)
        end = self._special.search(after)
        return before[len(prompt) :] if before.startswith(prompt) else "", end[0] if end else self._tokenizer.eos_token

    def _as_text(self, text: str) -> str:
        """A question that happens to hold a special token, such as "<image>", must stay text."""
        return self._special.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)

    def _resized(self, image: Image.Image) -> Image.Image:
        if 0 < (size := self._settings.image_size) < max(image.size):
            return image.resize([max(1, round(side * size / max(image.size))) for side in image.size])
        return image


def network_inputs(network: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inputs without the labels, and with the pixels in the network's precision."""
    kept = {name: one for name, one in inputs.items() if name != "labels"}
    return {name: one.to(network.dtype) if one.is_floating_point() else one for name, one in kept.items()}


def last_logits(network: Any, inputs: dict[str, Tensor], count: int) -> Tensor:
    """(batch, count, vocabulary): the logits of the last positions. Most networks can skip the others."""
    skipping = {"logits_to_keep": count} if "logits_to_keep" in inspect.signature(network.forward).parameters else {}
    return network(**network_inputs(network, inputs), use_cache=False, **skipping).logits[:, -count:].float()


def _shared_length(one: list[int], other: list[int]) -> int:
    """How many ids the two begin with alike. A reply's first token may merge with the prompt's last."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))


def _use_one_tile(processor: Any, size: int) -> None:
    """SmolVLM and Idefics3 would enlarge any image and cut it into 17 tiles. Make it one tile of `size` pixels."""
    images = processor.image_processor
    native = images.max_image_size["longest_edge"]
    pixels_per_token = native // round(processor.image_seq_len**0.5)
    if (size := min(size, native)) % pixels_per_token:
        raise CvbError(f"For this model, model.image_size must be a multiple of {pixels_per_token}.")
    images.do_image_splitting, processor.image_seq_len = False, (size // pixels_per_token) ** 2
    images.size = images.max_image_size = {"longest_edge": size}
