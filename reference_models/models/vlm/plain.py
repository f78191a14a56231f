"""Tokenises conversations for the families without a chat: PaliGemma, BLIP-2, InstructBLIP and Florence-2.

Their processors are not called with the text. They cannot mix rows with and without an image, BLIP-2's puts the padding
between the image and the question, and InstructBLIP's would give the answer to the Q-Former.
"""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmark_builder import CvbError
from reference_models.models.vlm.families import PromptForm
from reference_models.models.vlm.turns import IGNORED, TOKENIZING, Turn, images_of, token_ids

_LEARNT_POSITIONS = ("opt", "bart")  # language models with an embedding for each position, and none beyond


class PlainPrompts:
    """This makes a network's inputs from a `PromptForm`. A conversation has at most one image."""

    def __init__(self, processor: Any, config: Any, form: PromptForm) -> None:
        self._processor = processor
        self._tokenizer = processor.tokenizer
        self._config = config
        self._form = form
        self.image_token_id: int = config.image_token_id
        if self.image_token_id is None:
            # Older BLIP-2 checkpoints have no such token. Any id that no row holds can mark the image's place.
            self.image_token_id = self._tokenizer.pad_token_id
        if self.image_token_id == self._tokenizer.eos_token_id:
            raise CvbError(f"The config.json of {config.name_or_path} lacks image_token_index. Add it.")
        self.end_ids: list[int] = [self._tokenizer.eos_token_id]  # the first is the one that training teaches
        if form.reply_ends_with_newline:
            newline_ids = [ids[0] for ids in token_ids(self._tokenizer, ["\n", "\n\n"]) if len(ids) == 1]
            self.end_ids = [*newline_ids, *self.end_ids]
        self.max_positions = 0  # no limit
        if config.text_config.model_type in _LEARNT_POSITIONS:
            self.max_positions = config.text_config.max_position_embeddings

    def inputs(self, conversations: Sequence[Sequence[Turn]]) -> dict[str, Tensor]:
        """Return the network's keyword arguments. If the last turns have replies, include the replies and `labels`."""
        prompts = [self._prompt_ids(turns) for turns in conversations]
        replies = [self._reply_ids(turns[-1]) for turns in conversations]
        if self._form.decoder_start:
            inputs = self._encoder_decoder_inputs(prompts, replies)
        else:
            inputs = self._decoder_inputs(prompts, replies)
        if conversations[0][-1].reply is None:
            del inputs["labels"]
        return inputs | self._image_inputs(conversations)

    def _decoder_inputs(self, prompts: list[list[int]], replies: list[list[int]]) -> dict[str, Tensor]:
        """Return each prompt followed by its reply. The padding is on the left, so all rows end together."""
        rows = [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]
        inputs = self._ids_and_mask(rows, "left")
        reply_ids = _padded(replies, IGNORED, "left")
        prompt_width = inputs["input_ids"].shape[1] - reply_ids.shape[1]
        inputs["labels"] = torch.nn.functional.pad(reply_ids, [prompt_width, 0], value=IGNORED)
        if self._form.is_bidirectional:  # among the tokens of type 0; a token of type 1 is hidden from earlier ones
            inputs["token_type_ids"] = (inputs["labels"] != IGNORED).long()
        return inputs

    def _encoder_decoder_inputs(self, prompts: list[list[int]], replies: list[list[int]]) -> dict[str, Tensor]:
        """Return the prompts for the encoder and the replies for the decoder. Padding on the right moves no token."""
        inputs = self._ids_and_mask(prompts, "right")
        decoder_rows = [[*self._form.decoder_start, *reply[:-1]] for reply in replies]
        inputs["decoder_input_ids"] = _padded(decoder_rows, self._tokenizer.eos_token_id, "right")
        inputs["labels"] = _padded(replies, IGNORED, "right")
        return inputs

    def _ids_and_mask(self, rows: list[list[int]], side: str) -> dict[str, Tensor]:
        """Pad the rows with the end token, since the padding token may mark the image's place."""
        ones = [[1] * len(row) for row in rows]
        input_ids = _padded(rows, self._tokenizer.eos_token_id, side)
        return {"input_ids": input_ids, "attention_mask": _padded(ones, 0, side)}

    def _prompt_ids(self, turns: Sequence[Turn]) -> list[int]:
        """Return the ids of the image's place, of the earlier turns with their replies, and of the last question."""
        form = self._form
        examples = [f"{self._question(turn)} {turn.reply}" for turn in turns[:-1]]
        separator = "\n" if form.reply_ends_with_newline else " "
        text = form.start + separator.join([*examples, self._question(turns[-1])]) + form.finish
        text_ids = token_ids(self._tokenizer, [text], add_special_tokens=not form.start)[0]
        if not images_of(turns):
            return text_ids
        return [self.image_token_id] * form.image_tokens + text_ids

    def _question(self, turn: Turn) -> str:
        """Return the turn's text in the family's form, on one line. A newline ends PaliGemma's prompt."""
        return self._form.question.format(turn.text.replace("\n", " "))

    def _reply_ids(self, turn: Turn) -> list[int]:
        """Return the ids of the turn's reply and of its end, or no ids if the turn has no reply."""
        if turn.reply is None:
            return []
        reply = turn.reply.replace("\n", " ") if self._form.reply_ends_with_newline else turn.reply
        if self._form.finish or self._form.decoder_start or not reply:
            return token_ids(self._tokenizer, [reply])[0] + self.end_ids[:1]
        # The reply continues the prompt's line, and tokenizers differ in how they join a space to a word.
        question = self._question(turn)
        question_ids, line_ids = token_ids(self._tokenizer, [question, f"{question} {reply}"])
        return line_ids[len(question_ids) :] + self.end_ids[:1]

    def _image_inputs(self, conversations: Sequence[Sequence[Turn]]) -> dict[str, Tensor]:
        """Return the pixels of the rows that have an image. The network fills the images' places in that order."""
        with_image = [turns for turns in conversations if images_of(turns)]
        if not with_image and not self._form.has_qformer:
            return {}
        if not with_image:  # these networks demand pixels, but do not use them if no row has a place for them
            with_image = [[Turn("", Image.new("RGB", (32, 32)))]]
        images = [image for turns in with_image for image in images_of(turns)]
        inputs = {"pixel_values": self._processor.image_processor(images, return_tensors="pt")["pixel_values"]}
        if self._config.model_type == "instructblip":
            inputs |= self._qformer_inputs([self._question(turns[-1]) for turns in with_image])
        return inputs

    def _qformer_inputs(self, questions: list[str]) -> dict[str, Tensor]:
        """Return the questions for InstructBLIP's Q-Former, which reads as many tokens as it has positions."""
        positions = self._config.qformer_config.max_position_embeddings
        options = {"padding": True, "padding_side": "right", "truncation": True, "max_length": positions}
        with TOKENIZING:
            encoded = self._processor.qformer_tokenizer(questions, return_tensors="pt", **options)
        return {"qformer_input_ids": encoded["input_ids"], "qformer_attention_mask": encoded["attention_mask"]}


def _padded(rows: list[list[int]], filler: int, side: str) -> Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=filler, padding_side=side)
