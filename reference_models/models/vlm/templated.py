"""Tokenises conversations with a model's chat template and its processor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from reference_models.models.vlm import mllama
from reference_models.models.vlm.turns import IGNORED, TOKENIZING, Turn, images_of, special_token_pattern, token_ids

_PROBE = "zq"  # an answer that no template contains


class TemplatedPrompts:
    """This makes the inputs of a decoder-only network. It pads on the left, so all rows end together."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._tokenizer = processor.tokenizer
        self._before_reply, self._end = self._reply_format()
        self.end_ids: list[int] = [self._tokenizer.convert_tokens_to_ids(self._end)]

    def inputs(self, conversations: Sequence[Sequence[Turn]]) -> dict[str, Tensor]:
        """Return the network's keyword arguments. If the last turns have replies, include the replies and `labels`."""
        prompts = [self._prompt(turns) for turns in conversations]
        replies = [turns[-1].reply for turns in conversations]
        texts = [self._with_reply(prompt, reply) for prompt, reply in zip(prompts, replies, strict=True)]
        images = [images_of(turns) for turns in conversations]
        has_start = bool(self._tokenizer.bos_token) and texts[0].startswith(self._tokenizer.bos_token)
        options = {"padding": True, "add_special_tokens": not has_start, "return_tensors": "pt"}
        with TOKENIZING:
            if any(images) and not all(images) and type(self._processor).__name__ == "MllamaProcessor":
                inputs = mllama.process(self._processor, texts, images, **options)
            else:
                inputs = dict(self._processor(text=texts, images=images if any(images) else None, **options))
        if replies[0] is not None:
            inputs["labels"] = self._labels(inputs["input_ids"], prompts, texts)
        return inputs

    def _with_reply(self, prompt: str, reply: str | None) -> str:
        if reply is None:
            return prompt
        return prompt + self._before_reply + reply + self._end

    def _labels(self, input_ids: Tensor, prompts: Sequence[str], texts: Sequence[str]) -> Tensor:
        """Return the ids with `IGNORED` everywhere but in the replies. Each text is a prompt followed by its reply.

        A reply and its end token are labelled by their position, because padding may be that same token.
        """
        ids_of_prompts = token_ids(self._tokenizer, prompts)
        ids_of_texts = token_ids(self._tokenizer, texts)
        reply_lengths: list[int] = []
        for prompt_ids, text_ids in zip(ids_of_prompts, ids_of_texts, strict=True):
            reply_lengths.append(len(text_ids) - _shared_length(prompt_ids, text_ids))
        distance_from_end = torch.arange(input_ids.shape[1], 0, -1)
        is_before_reply = distance_from_end > torch.tensor(reply_lengths)[:, None]
        return input_ids.masked_fill(is_before_reply, IGNORED)

    def _prompt(self, turns: Sequence[Turn]) -> str:
        """Return the conversation as text, up to where the last reply begins."""
        unanswered = turns[-1]._replace(reply=None)
        messages = _messages([*turns[:-1], unanswered])
        return self._rendered(messages, add_generation_prompt=True)

    def _rendered(self, messages: list[dict[str, Any]], **options: bool) -> str:
        """Return the messages in the template. A model that can think first, such as Qwen3.5, is told not to."""
        if "enable_thinking" in str(self._processor.chat_template):
            options["enable_thinking"] = False
        return self._processor.apply_chat_template(messages, tokenize=False, **options)

    def _reply_format(self) -> tuple[str, str]:
        """Return the text that the template puts between the prompt and a reply, and the token that ends a reply."""
        turns = [Turn("?", None, _PROBE)]
        prompt = self._prompt(turns)
        conversation = self._rendered(_messages(turns))
        before, _, after = conversation.rpartition(_PROBE)
        before_reply = before[len(prompt) :] if before.startswith(prompt) else ""
        special_token = special_token_pattern(self._tokenizer).search(after)
        end = special_token[0] if special_token else self._tokenizer.eos_token
        return before_reply, end


def _messages(turns: Sequence[Turn]) -> list[dict[str, Any]]:
    messages = []
    for text, image, reply in turns:
        content = [{"type": "text", "text": text}]
        if image is not None:
            content.insert(0, {"type": "image"})
        messages.append({"role": "user", "content": content})
        if reply is not None:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
    return messages


def _shared_length(prompt_ids: list[int], text_ids: list[int]) -> int:
    """Return how many ids the two lists begin with alike. A reply's first token may merge with the prompt's last."""
    for position, (prompt_id, text_id) in enumerate(zip(prompt_ids, text_ids, strict=False)):
        if prompt_id != text_id:
            return position
    return len(prompt_ids)
