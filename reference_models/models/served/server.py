"""The server that a command asks, and the key for it. A run stores neither, so each command names its server."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from math import inf
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from benchmark_builder import CvbError

KEY_VARIABLE = "CVB_API_KEY"

_OPENAI_ORIGIN = "https://api.openai.com"
_EXAMPLE = "http://localhost:8000/v1"
_MOST_PARALLEL = 1000  # the client library opens no more connections
_SECRET_LENGTH = 12  # so many characters of a key are a secret. A shorter key, such as "none", may be a plain word.


@dataclass(frozen=True)
class Server:
    """This says where requests go, and how they are sent. None of it changes a reply, so all may change on resuming."""

    url: str  # without a query, and without a final slash
    query: dict[str, str]
    parallel: int = 8  # requests at one time
    timeout: float = 300.0  # seconds that one attempt waits for the server
    retries: int = 8  # of each request
    skip_failed: int = 0  # so many questions may be left out, if their requests fail

    def __post_init__(self) -> None:
        if not 1 <= self.parallel <= _MOST_PARALLEL:
            raise CvbError(f"--parallel must be from 1 to {_MOST_PARALLEL:,}, and is {self.parallel}.")
        if not 0 < self.timeout < inf:
            raise CvbError(f"--timeout must be a number of seconds above 0, and is {self.timeout}.")
        if self.retries < 0 or self.skip_failed < 0:
            raise CvbError("--retries and --skip-failed must be 0 or more.")

    @property
    def is_openai(self) -> bool:
        return f"{self.url}/".lower().startswith(f"{_OPENAI_ORIGIN}/")

    @property
    def is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")

    def key(self) -> str:
        """Return the key from the environment, or "" if there is none. `OPENAI_API_KEY` is only for OpenAI."""
        variables = [KEY_VARIABLE, "OPENAI_API_KEY"] if self.is_openai else [KEY_VARIABLE]
        for variable in variables:
            key = os.environ.get(variable, "").strip()
            if not re.fullmatch(r"[!-~]*", key):
                raise CvbError(f"{variable} has a space or another character that no key has. Set it to the key alone.")
            if key:
                return key
        return ""


def server_at(url: str | None, **options: Any) -> Server | None:
    """Return the server at the URL of `--api`, or None without a URL. An option that is None has its default."""
    given = {name: value for name, value in options.items() if value is not None}
    if url is None:
        if given:
            flag = next(iter(given)).replace("_", "-")
            raise CvbError(f"--{flag} is for a served model. Name its server with --api URL.")
        return None
    base_url, query = _split(url.strip())
    if find_spec("openai") is None:
        raise CvbError("--api needs the `api` extra: pip install 'cvb[api]'")
    return Server(base_url, query, **given)


def _split(url: str) -> tuple[str, dict[str, str]]:
    """Return the URL up to the protocol's own paths, and its query. No error quotes the URL, which may hold a key."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", url):
        raise CvbError(f"--api must be a whole URL, such as {_EXAMPLE}.")
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    if "@" in parts.netloc or query.keys() - {"api-version"}:
        raise CvbError(
            "--api takes no user, no password, and no query other than api-version. "
            f"Put a key into the environment variable {KEY_VARIABLE}."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path}", query


def without_key(text: str, key: str, keeps_plain_words: bool = False) -> str:
    """Return the text with "[key]" for each word that holds the key, or a long part of the key.

    With `keeps_plain_words`, a key so short that it could be an answer is not looked for.
    """
    if not key or (keeps_plain_words and len(key) < _SECRET_LENGTH):
        return text
    length = min(len(key), _SECRET_LENGTH)
    pieces = [key[start : start + length] for start in range(len(key) - length + 1)]

    def hidden(word: re.Match[str]) -> str:
        return "[key]" if any(piece in word[0] for piece in pieces) else word[0]

    return re.sub(r"\S+", hidden, text)
