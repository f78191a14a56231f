"""`--tokens coco`: the tokens that pycocoevalcap gets from Stanford's PTB tokeniser, without Java."""

import re

_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|rev|gen|sen|gov|capt|lt|sgt|st|mt|ft|ave|blvd|rd|jr|sr|vs|etc|inc|co|corp|ltd|bros|dept|est|tel"
    "|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|calif|fla|mich"
)
_CLITIC = r"'(?:s|m|d|re|ve|ll)(?![a-z])"
_PART = r"(?:[dol]'(?=[^\W_]{2}))?[^\W_]+"
# At each position the longest of these is the token, and the first wins a tie.
_TOKENS = [
    re.compile(pattern)
    for pattern in (
        r"</?[a-z][a-z0-9_:.-]*/?>",
        r"(?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b)|lem(?=me\b)|gim(?=me\b))",
        r"[a-z]*[a-mo-z](?=n't)",
        rf"n't(?![a-z])|{_CLITIC}|'[2-9]0s|'\d\d(?=\s|$)|'em\b|'n'|ma'am",
        rf"(?:{_ABBREVIATIONS})\.|no\.(?= ?\d)|[a-z](?:\.[a-z])+\.?|[a-z]\.(?![a-z])",
        r"(?:https?://|www\.|[a-z]+\.(?:com|net|org|edu)/)[^\s\"<>|()]+[^\s\"<>|.!?(){},-]",
        r"[a-z0-9][^\s\"<>|()]*@[^\s\"<>|().]+(?:\.[^\s\"<>|().]+)*",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        r"[a-z0-9][a-z0-9.,]*(?:-[a-z0-9]+)+",
        r"[^\W\d_][^\W_]*(?:[.!?][^\W\d_][^\W_]*)*",
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
        rf"{_PART}(?:[-_]{_PART})*",
        r"[#@][a-z_][a-z0-9_]*|[?!]+|\.{3,}|-{2,}|\*+|_+|#+|\S",
    )
]
_SPLIT_FIRST = 3  # so many patterns win even if they are shorter: a tag, or the first half of a word that is cut in two
_JOINED = re.compile(r"[A-Z]+(?:[&+][A-Z]+)+")  # as AT&T, which counts only in capitals
_PLAIN = re.compile(r"[a-z ]*\??")
_CUT_IN_TWO = re.compile("cannot|gimme|gonna|gotta|lemme|wanna")
_RESPELT = str.maketrans(
    {"\u2019": "'", "\u2018": "'", "\u201c": '"', "\u201d": '"', "£": "#", "€": "$", "\u2013": " -- ", "\u2014": " -- "}
)
# pycocoevalcap means to drop these too, but looks for their names in capitals.
_BRACKETS = dict(zip("()[]{}", ["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], strict=True))
_DROPPED = re.compile(r"""['"`.?!,:;\u2026-]|\.{3,}|-{2,4}""")


def coco_tokenise(text: str) -> list[str]:
    """Return the text's tokens in lower case, without punctuation."""
    lower = text.translate(_RESPELT).lower()
    if _PLAIN.fullmatch(lower) and not _CUT_IN_TWO.search(lower):
        return lower.removesuffix("?").split()
    joined_names: dict[int, str] = {}  # by the position where each starts
    if len(text) == len(lower):
        joined_names = {match.start(): match[0].lower() for match in _JOINED.finditer(text)}
    tokens: list[str] = []
    position = 0
    while position < len(lower):
        token = joined_names.get(position) or _token_at(lower, position)
        position += len(token) or 1
        if token and not _DROPPED.fullmatch(token):
            tokens.append(_BRACKETS.get(token, token))
    return tokens


def _token_at(text: str, position: int) -> str:
    """Return the token that starts at this position of the text, or "" if none does."""
    matches = [pattern.match(text, position) for pattern in _TOKENS]
    candidates = [match[0] if match else "" for match in matches]
    for candidate in candidates[:_SPLIT_FIRST]:
        if candidate:
            return candidate
    return max(candidates, key=len)
