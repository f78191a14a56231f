"""Keeps keys, addresses and the home folder out of the texts that a run stores about its making."""

import os
import re

from benchmark_builder.core.places import without_home

_KEY_VARIABLES = ("CVB_API_KEY", "OPENAI_API_KEY", "HF_TOKEN", "WANDB_API_KEY")
_SHORTEST_KEY = 12  # a shorter key, such as "none", may be a plain word
_KEY = r"\b(?:sk-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16})"
_URL = re.compile(r"""\b[a-z][a-z0-9+]*://[^\s'"]+""", re.IGNORECASE)
_SECRET_NAME = r"(?:api[_-]?key|(?:access|auth|api|hf)_token|secret|password)s?"
# A setting such as `method.api_key`, with its value: on a command line, in TOML, or in a Python dictionary.
_SECRET_SETTING = re.compile(
    "("
    + _SECRET_NAME
    + r"""['"]?[ \t]*[=:][ \t]*)
    (\[[^\]]*\] | "{3}.*?"{3} | '{3}.*?'{3} | "(?:\\.|[^"\\])*" | '[^']*' | [^\s'",}]+)""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# On a command line, quotes go around the whole of a setting whose value has spaces.
_QUOTED_SETTING = re.compile(rf"('[\w.]*{_SECRET_NAME}=)[^']+", re.IGNORECASE)


def has_key(text: str) -> bool:
    """Return whether the text holds a key from the environment, or a key in a well-known form."""
    return _keys().search(text) is not None


def without_secrets(text: str) -> str:
    """Return the text with `KEY` for each key, `URL` for each URL, and `~` for the user's home folder."""
    text = _QUOTED_SETTING.sub(r"\1KEY", _keys().sub("KEY", text))
    text = _SECRET_SETTING.sub(_without_value, text)
    return without_home(_URL.sub("URL", text))


def _without_value(setting: re.Match[str]) -> str:
    """Return a secret setting with `KEY` for its value. A text or a list becomes a text, so that TOML stays valid."""
    name, value = setting.groups()
    quote = {"'": "'", '"': '"', "[": '"'}.get(value[0], "")
    return f"{name}{quote}KEY{quote}"


def _keys() -> re.Pattern[str]:
    values = [os.environ.get(variable, "").strip() for variable in _KEY_VARIABLES]
    return re.compile("|".join([*(re.escape(value) for value in values if len(value) >= _SHORTEST_KEY), _KEY]))
