"""The turns of a conversation, and what all the ways of tokenising them share."""

import re
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

IGNORED = -100  # a label that the loss does not count
# transformers switches a tokenizer's padding on and off for each call, so two calls must not overlap.
TOKENIZING = threading.Lock()


class Turn(NamedTuple):
    """A turn is a user's message, with the reply if that is known."""

    text: str
    image: Image.Image | None
    reply: str | None = None


def images_of(turns: Sequence[Turn]) -> list[Image.Image]:
    return [turn.image for turn in turns if turn.image is not None]


def token_ids(tokenizer: Any, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
    with TOKENIZING:
        return tokenizer(list(texts), add_special_tokens=add_special_tokens)["input_ids"]


def special_token_pattern(tokenizer: Any) -> re.Pattern[str]:
    """Return a pattern that matches each of the tokenizer's special tokens, such as "<image>"."""
    special_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    special_tokens.sort(key=len, reverse=True)
    return re.compile("|".join(re.escape(token) for token in special_tokens))
