"""Turns any text into LaTeX that prints the text, and that compiles without a package."""

import re
import unicodedata

# Prints the character where the document can: with XeTeX, LuaTeX, the CJK package, or a font encoding that has it.
# Elsewhere it prints the code point, where the character itself would stop pdfLaTeX.
CHARACTER_MACRO = r"\cvbcharacter"
CHARACTER_DEFINITION = (
    rf"\providecommand{{{CHARACTER_MACRO}}}[2]{{\ifdefined\Umathchar#1\else\ifdefined\CJKfamily#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[}U+#2{]}\fi\fi\fi}%"
)

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega"
)
_MATHEMATICS = {chr(0x3B1 + number): f"\\{name}" for number, name in enumerate(_GREEK.split()) if name != "-"}
_MATHEMATICS |= {
    unicodedata.lookup(f"GREEK CAPITAL LETTER {name.replace('Lambda', 'Lamda')}"): f"\\{name}"
    for name in ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega")
}
_MATHEMATICS |= {
    "\N{GREEK SMALL LETTER OMICRON}": "o",
    "\N{GREEK LUNATE EPSILON SYMBOL}": r"\epsilon",
    "\N{GREEK PHI SYMBOL}": r"\phi",
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "\N{TILDE OPERATOR}": r"\sim",
    "\N{SCRIPT SMALL L}": r"\ell",
    "±": r"\pm",
    "≥": r"\geq",
    "≤": r"\leq",
    "≠": r"\neq",
    "≈": r"\approx",
    "∞": r"\infty",
    "∈": r"\in",
    "∇": r"\nabla",
    "∂": r"\partial",
    "√": r"\surd",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "↔": r"\leftrightarrow",
    "⇒": r"\Rightarrow",
}
_MATHEMATICS |= {digit: f"_{number}" for number, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_MATHEMATICS |= {digit: f"^{number}" for number, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}

_ONLY_IN_T1 = "ĄąĘęĮįŲųǪǫÐðÞþĐđŊŋ«»„\u2039\u203a\u201a\u02db"  # LaTeX's default font encoding lacks these
_IN_EVERY_DOCUMENT = re.compile(r"[ -~\xa1-\xff\u2013\u2014\u2018\u2019\u201c\u201d\u2026]")

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_ESCAPES |= {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
_ESCAPES |= {mark: f"\\{mark}" for mark in "&%$#_{}"}
_ESCAPES |= {mark: f"${command}$" for mark, command in _MATHEMATICS.items()}
_ESCAPES |= {letter: rf"{{\fontencoding{{T1}}\selectfont {letter}}}" for letter in _ONLY_IN_T1}


def escaped(text: str) -> str:
    """Return the text as one line of LaTeX.

    If the result has `CHARACTER_MACRO`, the file needs `CHARACTER_DEFINITION` before it.
    """
    line = unicodedata.normalize("NFC", " ".join(text.split()))
    with_commands = "".join(map(_character, line))
    return re.sub(r"([-',])(?=\1)", r"\1{}", with_commands)  # TeX joins two of these into another sign


def _character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if _IN_EVERY_DOCUMENT.match(character):
        return character
    code_point = f"{ord(character):04X}"
    if not character.isprintable():
        return f"{{[}}U+{code_point}{{]}}"
    return f"{CHARACTER_MACRO}{{{character}}}{{{code_point}}}"
