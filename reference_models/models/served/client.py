"""Sends one chat request through the `openai` library, which retries it, and reads what comes back."""

import hashlib
import json
import threading
from collections.abc import Mapping
from typing import Any

import msgspec
import openai

from reference_models.devices.runtime import log
from reference_models.models.served.replies import Failure, Outcome, Reply
from reference_models.models.served.server import KEY_VARIABLE, Server, without_key

_CONNECT_SECONDS = 10.0
_LONGEST_QUOTE = 300  # characters of a server's message
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # values of `finish_reason`
_CHECK_URL = "Check --api, which usually ends in /v1."
_CHECK_SERVER = "Look at the server's log or status page."


class _Part(msgspec.Struct):
    type: str
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None


class Client:
    """A client asks one model on one server. Threads may share it. No text that it returns holds the key."""

    def __init__(self, server: Server, model: str) -> None:
        self._server = server
        self._model = model
        self._key = server.key()
        self._server_digest = hashlib.sha256(server.url.encode()).hexdigest()[:8]
        self._first_retry = threading.Lock()
        self._library = openai.OpenAI(
            base_url=server.url,
            api_key=self._key or "none",  # without a value, the library would read OPENAI_API_KEY
            default_query=server.query,
            timeout=openai.Timeout(server.timeout, connect=min(server.timeout, _CONNECT_SECONDS)),
            max_retries=server.retries,
            on_retry=self._tell_of_first_retry,
            # A redirect would take the images elsewhere, and a proxy cannot reach this machine's own server.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not server.is_local),
        )
        self._headers: dict[str, str | openai.Omit] = {}
        if not server.is_openai:  # the library adds the user's organisation, project and OPENAI_CUSTOM_HEADERS
            names = [name for name in self._library.default_headers if name.lower() not in _PLAIN_HEADERS]
            self._headers = {name: openai.omit for name in names if name.lower() != "authorization"}
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.omit

    def close(self) -> None:
        self._library.close()

    def ask(self, messages: list[Any], fields: Mapping[str, Any]) -> Reply | Failure:
        """Return the model's reply to the messages, or why there is none. `fields` go into the request as they are.

        No error of the library leaves this method, since such an error holds the request with its key.
        """
        try:
            response = self._library.chat.completions.with_raw_response.create(
                model=self._model, messages=messages, extra_body=fields, extra_headers=self._headers
            )
        except openai.APIStatusError as error:
            return self._failure_of_status(error.status_code, error.response.text)
        except openai.APITimeoutError:
            remedy = "Check that the server can be reached. Raise --timeout, or lower --parallel."
            return Failure(f"no reply in time (--timeout is {self._server.timeout:g} s)", remedy)
        except openai.APIConnectionError as error:
            cause = f"the connection failed{self._quoted(str(error.__cause__ or ''))}"
            return Failure(cause, "Check that the server runs, and that --api has its host and port.")
        return self._read(response.text)

    def _read(self, body: str) -> Reply | Failure:
        """Return the reply in the body of a response whose status says that all is well."""
        try:
            content = json.loads(body)
        except ValueError:
            cause = "the server sent a web page" if body.lstrip().startswith("<") else "the server sent no JSON"
            return Failure(cause, _CHECK_URL)
        if isinstance(content, dict) and content.get("error"):
            return Failure(
                f"the server sent an error{self._quoted(_message_in(body))}", f"{_CHECK_URL} {_CHECK_SERVER}"
            )
        try:
            completion = msgspec.convert(content, _Completion)
            choice = completion.choices[0]
        except (ValueError, IndexError):
            return Failure("the server's JSON has no choices with a message", _CHECK_URL)
        if choice.finish_reason in _BROKEN_OFF:
            return Failure(f"the server broke the reply off (finish_reason is {choice.finish_reason})", _CHECK_SERVER)
        text, outcome = _text_and_outcome(choice)
        return Reply(self._storable(text), outcome, self._storable(completion.model or ""), self._server_digest)

    def _failure_of_status(self, status: int, body: str) -> Failure:
        cause = f"HTTP {status}{self._quoted(_message_in(body))}"
        if 300 <= status < 400:
            return Failure(f"HTTP {status}, a redirect", "Give --api the server's final URL.", is_general=True)
        if status == 401:  # its message often shows a part of the key
            if self._key:
                return Failure("HTTP 401, the key was refused", f"Check the key in {KEY_VARIABLE}.", is_general=True)
            remedy = f"Put the key into {KEY_VARIABLE}. cvb sends OPENAI_API_KEY only to OpenAI."
            return Failure("HTTP 401, the server wants a key", remedy, is_general=True)
        if status in (404, 405):
            return Failure(cause, f"{_CHECK_URL} Check that the server has a model {self._model!r}.", is_general=True)
        if status in (402, 403):
            return Failure(cause, f"Check that the key in {KEY_VARIABLE} has credit, and may use this model.")
        if status == 413:
            return Failure(cause, "The request is too large. Lower model.image_size in a new run.")
        if status == 429:
            return Failure(cause, "Check your quota. Lower --parallel, or raise --retries.")
        if status in (400, 422):
            remedy = "If every request fails, check that the model takes images, or omit a refused field, as with "
            return Failure(cause, remedy + """--set 'model.request={"temperature": null}'.""")
        return Failure(cause, _CHECK_SERVER)

    def _storable(self, text: str) -> str:
        """Return the text without the key, and without half characters, which a reply that was cut can end in."""
        return without_key(text, self._key, keeps_plain_words=True).encode(errors="replace").decode()

    def _quoted(self, message: str) -> str:
        """Return the message as one short line in brackets, or "" for an empty message."""
        line = " ".join(without_key(message, self._key).split())
        printable = "".join(character for character in line[:_LONGEST_QUOTE] if character.isprintable())
        return f" ({printable})" if printable else ""

    def _tell_of_first_retry(self, event: openai.RetryEvent) -> None:
        """Say why the run waits. The lock is never released, so only the first retry is told."""
        if self._first_retry.acquire(blocking=False):
            cause = f"HTTP {event.status_code}" if event.reason == "http" else event.reason
            log.info(f"A request has failed ({cause}). Each request is tried up to {event.max_attempts} times.")


def _text_and_outcome(choice: _Choice) -> tuple[str, Outcome]:
    """Return the text to score, and how the reply has ended. A refusal's words are no answer, so it has no text."""
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return "", "refused"
    content = choice.message.content or ""
    if isinstance(content, list):
        if any(part.type == "refusal" for part in content):
            return "", "refused"
        content = "".join(part.text for part in content if part.type == "text")
    text = content.strip()
    if choice.finish_reason in ("length", "max_tokens"):
        return text, "cut"
    return text, "complete" if text else "empty"


def _message_in(body: str) -> str:
    """Return the message in the body of an error, wherever OpenAI, vLLM or Ollama put it. A web page has none."""
    try:
        content = json.loads(body)
    except ValueError:
        return "" if body.lstrip().startswith("<") else body
    for name in ("error", "message", "detail"):
        if isinstance(content, dict) and name in content:
            content = content[name]
    return str(content)
