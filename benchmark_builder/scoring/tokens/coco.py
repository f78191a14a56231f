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
_SPLIT_FIRST = 3  # of those: a tag, or the first half of a word that is cut in two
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
    """Lower-case tokens, without punctuation."""
    lower = text.translate(_RESPELT).lower()
    if _PLAIN.fullmatch(lower) and not _CUT_IN_TWO.search(lower):
        return lower.removesuffix("?").split()
    tokens, at = [], 0
    joined = {one.start(): one[0].lower() for one in _JOINED.finditer(text)} if len(text) == len(lower) else {}
    while at < len(lower):
        found = [(match[0] if (match := pattern.match(lower, at)) else "") for pattern in _TOKENS]
        token = joined.get(at) or next(filter(None, found[:_SPLIT_FIRST]), None) or max(found, key=len)
        at += len(token) or 1
        if token and not _DROPPED.fullmatch(token):
            tokens.append(_BRACKETS.get(token, token))
    return tokens
