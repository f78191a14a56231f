"""Keeps a user's raw LaTeX within a width. Only TeX knows how wide such a label is, so TeX breaks its lines."""

import re
from itertools import pairwise

# Sets its second argument as it is, or as a paragraph if that is wider than its first argument.
BOX_MACRO = r"\cvbfit"
BOX_DEFINITION = (
    rf"\providecommand{{{BOX_MACRO}}}[2]{{{{\sbox0{{#2}}\ifdim\wd0>#1\relax"
    r"\parbox[b]{#1}{\raggedright\strut#2\strut}\else\usebox0\fi}}%"
)

_FONT_COMMAND = r"\\(?:text(?:bf|it|tt|sc|sf|rm|sl|subscript|superscript)|emph)\b"
_MATHEMATICS = r"\$(?:\\.|[^$\\])*\$"
# An argument of any other command may be a key, as that of \cite is, which must stay as it is.
_COMMAND = r"\\[A-Za-z]+\*?(?:\[[^]]*\]|\{(?:[^{}]|\{[^{}]*\})*\})*"
_TOKEN = re.compile(rf"{_FONT_COMMAND}|{_MATHEMATICS}|{_COMMAND}|\\.|.")
_CITATION = "(Kirkpatrick et al., 2017)"  # as wide as what an unknown command may print


def boxed(latex: str, ems: int) -> str:
    """Return the LaTeX in a box of at most this width. A file that has such a box needs `BOX_DEFINITION` before it."""
    words: list[list[str]] = [[]]
    for token in _TOKEN.findall(latex):
        words[-1].append(token)
        if token == " ":
            words.append([])
    text = "".join(_breakable(tokens, ems) for tokens in words)
    return f"{BOX_MACRO}{{{ems}em}}{{{text}}}"


def printed_text(latex: str) -> str:
    """Return a plain text that is about as wide as what the LaTeX prints."""
    text = re.sub(_MATHEMATICS, lambda formula: re.sub(r"\\[A-Za-z]+|[$^_]", "i", formula[0]), latex)
    text = re.sub(_FONT_COMMAND, "", text)
    return re.sub(r"[{}\\]", "", re.sub(_COMMAND, _CITATION, text))


def _breakable(tokens: list[str], ems: int) -> str:
    """Return a word's tokens as one text. If the word may be wider than the box, it may break between its letters."""
    if sum(token.isalnum() for token in tokens) <= ems * 1.2:
        return "".join(tokens)
    text = tokens[0]
    for previous, token in pairwise(tokens):
        text += rf"\allowbreak {token}" if previous.isalnum() and token.isalnum() else token
    return text
