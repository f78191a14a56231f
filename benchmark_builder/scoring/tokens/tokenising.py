"""The few-shot paper's tokeniser."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_DOTS = re.compile(r"\.+")
_AFTER_LETTER = re.compile(r"([a-z])([.,!?()])")
# NLTK would break <unk> apart and turn a closing quote into an opening one. Stand-ins carry them through.
_KEPT = {"<unk>": "\ue000", "''": "\ue001"}
_RESTORED = {stand_in: token for token, stand_in in _KEPT.items()}
_WORD = r"(?:[a-z0-9]+(?:-[a-z0-9]+)*(?:'s)?|'s|<unk>)"
# Most questions are only this, and need no more than a split. The words excepted are those that NLTK cuts in two.
_PLAIN = re.compile(rf"(?:{_WORD} +)*{_WORD}?\??")
_CUT_IN_TWO = re.compile("cannot|gimme|gonna|gotta|lemme|wanna")


def tokenise(text: str) -> list[str]:
    """Return the text's tokens in lower case, "?" among them. Text that is already tokenised keeps its tokens."""
    text = text.lower().replace("|||", " ")
    if _PLAIN.fullmatch(text) and not _CUT_IN_TWO.search(text):
        return text.replace("?", " ?").replace("'s", " 's").split()
    return _with_nltk(text)


def tokenise_plain(texts: pa.Array) -> pa.Array:
    """Return the tokens that `tokenise` gives each text, joined by spaces. A text that is not plain gets null."""
    texts = pc.ascii_lower(texts)
    is_plain = pc.and_not(
        pc.match_substring_regex(texts, f"^{_PLAIN.pattern}$"), pc.match_substring_regex(texts, _CUT_IN_TWO.pattern)
    )
    spaced = pc.replace_substring(pc.replace_substring(texts, "?", " ?"), "'s", " 's")
    return pc.if_else(is_plain, pc.ascii_trim(pc.replace_substring_regex(spaced, "  +", " "), " "), None)


def _with_nltk(text: str) -> list[str]:
    from nltk.tokenize import word_tokenize  # takes a second

    text = text.replace("<unk>", " <unk> ")
    text = _DOTS.sub(".", text)
    text = _AFTER_LETTER.sub(r"\1 \2 ", text)
    text = " ".join(_KEPT.get(word, word) for word in text.split())
    tokens = word_tokenize(text, preserve_line=True)
    return [_RESTORED.get(token, token) for token in tokens]
