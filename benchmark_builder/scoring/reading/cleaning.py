"""`--clean`: takes the answer out of a chat model's reply. It never looks at a reference."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmark_builder.tables.coded import Coded

MARKS = r"[<\[*\\:]|(?i:answer is)"  # a reply with none of these, as most are, is clean already

_ANY_MARK = re.compile(MARKS)
_END_OF_REASONING = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_REASONING = re.compile(r"<(?:think|thinking|reasoning)\b.*", re.IGNORECASE | re.DOTALL)
_TAGGED = re.compile(
    r"<answer>(.*?)(?:</answer>|\Z)|<\|begin_of_box\|>(.*?)(?:<\|end_of_box\|>|\Z)", re.IGNORECASE | re.DOTALL
)
_BOX = re.compile(r"\\boxed\s*\{")
_FONT = re.compile(r"\\(?:text(?:bf|it|rm|tt|sf)?|math(?:bf|it|rm|tt|sf)|mbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")  # an escaped brace is text
_DEEPEST_FONTS = 3
_COMMON = 0.005  # of the replies
_END_TOKEN = re.compile(
    r"</s>|</answer>|<eos>|<end_of_\w+>|<\|(?:\w*end\w*|eot_id|eom_id)\|>|<.end.of.sentence.>|\[SEP\]"
)
_OTHER_TOKEN = re.compile(r"<s>|<bos>|<pad>|<\|\w+\|>|\[(?:CLS|PAD)\]")
_LEAD = re.compile(
    r"\A(?:(?:assistant|(?:final |short )?answer)\s*:|the (?:final |correct )?answer is\b:?)\s*", re.IGNORECASE
)
_WRAPPED = re.compile(r"""\*\*([^*]*)\*\*\.?|\['([^']*)'\]|\["([^"]*)"\]""")


@lru_cache(1 << 17)
def clean(reply: str) -> str:
    """Return the reply without reasoning, tags, special tokens and a lead such as "Answer:".

    A reply whose reasoning is unfinished gives "".
    """
    if not _ANY_MARK.search(reply):
        return reply.strip()
    text = _END_OF_REASONING.split(reply)[-1]
    tagged = _TAGGED.findall(text)
    text = "".join(tagged[-1]) if tagged else _REASONING.sub("", text)
    text = _unboxed(text)
    text = _without_special_tokens(text)
    text = _LEAD.sub("", text)
    wrapped = _WRAPPED.fullmatch(text)
    if wrapped:
        return "".join(wrapped.groups(""))
    return text


def _without_special_tokens(text: str) -> str:
    """Split the text at its end tokens, and return the first part that is not blank without its other tokens."""
    for part in _END_TOKEN.split(text):
        content = _OTHER_TOKEN.sub("", part).strip()
        if content:
            return content
    return ""


def marked_up(replies: Coded[str]) -> list[int]:
    """Return the positions of the replies that have reasoning, answer tags, a box or special tokens.

    Start and padding tokens count only if they are common: a model that copies words may predict one as a word.
    """
    texts = replies.values
    suspects = np.flatnonzero(pc.match_substring_regex(pa.array(texts, pa.large_string()), r"[<\[\\]")).tolist()

    def having(*patterns: re.Pattern[str]) -> NDArray[np.bool_]:
        codes = [code for code in suspects if any(pattern.search(texts[code]) for pattern in patterns)]
        return np.isin(replies.codes, codes)

    is_marked = having(_END_OF_REASONING, _REASONING, _TAGGED, _BOX, _END_TOKEN)
    has_other_token = having(_OTHER_TOKEN)
    if has_other_token.mean() >= _COMMON:
        is_marked |= has_other_token
    return np.flatnonzero(is_marked).tolist()


def _unboxed(text: str) -> str:
    """Return what the last `\\boxed{}` holds, without a font command around it. A text without a box stays as it is.

    If that box is not closed, the reply was cut off, and has no answer.
    """
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return text
    text = _up_to_closing_brace(text[boxes[-1].end() :]).strip()
    for _ in range(_DEEPEST_FONTS):
        font = _FONT.match(text)
        if font is None or text[font.end() : -1] != _up_to_closing_brace(text[font.end() :]):
            break
        text = text[font.end() : -1].strip()
    return text


def _up_to_closing_brace(text: str) -> str:
    """Return the text up to the brace that closes one that was opened before the text, or "" if there is none."""
    depth = 1
    for brace in _BRACE.finditer(text):
        if brace.group() == "{":
            depth += 1
        elif brace.group() == "}":
            depth -= 1
        if depth == 0:
            return text[: brace.start()]
    return ""
