"""METEOR's own tokeniser, which runs after ours."""

import re
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from benchmark_builder.scoring.text.corpus import completed
from benchmark_builder.scoring.text.meteor.resources import jar_lines

_L = "A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u017e\u0400-\u0527\ua640-\ua66e\ua67e-\ua697\u1d00-\u1d7f"  # letters
_DOTS = "\ue002"  # shields a run of dots. The first rule has already set any such character apart.

# Quirk: each rule is one pass that uses up the neighbours it names, so "a-b-c" becomes "a b-c".
_RULES = [
    (re.compile(pattern, re.ASCII), replacement)
    for pattern, replacement in [
        (rf"([^{_L}0-9\s.,\-'`\u2018\u2019])", r" \1 "),
        (r"\.{2,}", rf" \g<0>{_DOTS} "),
        (r"(\D),(\D)", r"\1 , \2"),
        (r"(\d),(\D)", r"\1 , \2"),
        (r"(\D),(\d)", r"\1 , \2"),
        (r"[`\u2018\u2019]", "'"),
        (r"[\u201c\u201d]|''", ' " '),
        (r"\u2013", "-"),
        (r"--", "-"),
        (rf"([{_L}0-9.])-([{_L}0-9])", r"\1 \2"),
        (rf"([^{_L}])'([^{_L}])", r"\1 ' \2"),
        (rf"([^{_L}0-9])'([{_L}])", r"\1 ' \2"),
        (rf"([{_L}])'([^{_L}])", r"\1 ' \2"),
        (rf"([{_L}])'([{_L}])", r"\1 '\2"),
        (r"(\d)'s", r"\1 's"),
    ]
]
_WORD = re.compile(r"\S+", re.ASCII)
_LETTER = re.compile(f"[{_L}]")
_WIDE_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_TOKEN = r"(?:[a-z0-9]+|\?|'s|<unk>)"
_PLAIN = f"^(?:{_TOKEN}(?: {_TOKEN})*)?$"


def normalise(texts: pa.Array) -> pa.Array:
    """Return each text as METEOR's tokens, joined by spaces."""
    # Most texts are so plain that only two of the rules apply.
    spaced = pc.replace_substring(pc.replace_substring(texts, "'s", "' s"), "<unk>", "< unk >")
    plain_texts = pc.if_else(pc.match_substring_regex(texts, _PLAIN), spaced, None)
    return completed(plain_texts, texts, _by_the_rules)


def _by_the_rules(text: str) -> str:
    text = f" {text} "
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    words = _WORD.findall(text)
    following_words = [*words[1:], ""]
    text = " ".join(map(_full_stop, words, following_words))
    text = text.replace(f".{_DOTS}", ".")
    text = _WIDE_SPACE.sub(" ", text).lower()
    return " ".join(_WORD.findall(text))


def _full_stop(word: str, following: str) -> str:
    """Return the word with its final full stop set apart, unless the word seems to be an abbreviation."""
    if len(word) < 2 or not word.endswith("."):
        return word
    rest = word[:-1]
    if "." in rest and _LETTER.search(rest):
        return word.replace(".", "")
    only_before_numbers = _prefixes().get(rest)
    next_character = following[:1]
    if only_before_numbers is False or "a" <= next_character <= "z":
        return word
    if only_before_numbers and "0" <= next_character <= "9":
        return word
    return f"{rest} ."


@cache
def _prefixes() -> dict[str, bool]:
    """Return the abbreviations that keep their full stop, each with whether it does so only before a number."""
    lines = [line for line in jar_lines("nonbreaking/english.prefixes") if line.strip() and not line.startswith("#")]
    return {line.split()[0]: "#NUMERIC_ONLY#" in line for line in lines}
