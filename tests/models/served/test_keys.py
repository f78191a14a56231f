"""The key goes only to the server that the user has named, and is stored and shown nowhere."""

import logging
import traceback

import pytest

import benchmark_builder as cvb
from reference_models.models.served.server import server_at
from tests.models.served.chat_server import ChatServer, Response, error, reply
from tests.models.served.stored import all_bytes, predictions

KEY = "sk-test-0123456789/abcdefghij"


def test_a_server_that_echoes_the_key_gets_it_into_no_file_log_or_error(chat, evaluate, monkeypatch, caplog):
    monkeypatch.setenv("CVB_API_KEY", f"{KEY}\n")
    caplog.set_level(logging.DEBUG)

    def echo(request):
        header = request.headers["authorization"]
        faults = {
            "Q0?": error(400, f"Bad header {header}."),
            "Q1?": Response(f"Cut {header[:-4]}...", 500),
            "Q2?": error(200, header),
        }
        return faults.get(request.question, reply(f"You sent {header}", model=header))

    chat.respond = echo
    with pytest.raises(cvb.CvbError, match=r"Bad header Bearer \[key\]") as caught:
        evaluate(retries=0)
    unfinished = all_bytes()
    evaluate(retries=0, skip_failed=3)
    assert {request.headers["authorization"] for request in chat.requests} == {f"Bearer {KEY}"}
    assert b"You sent Bearer [key]" in unfinished
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert b"0123456789/" not in unfinished + all_bytes() + shown.encode()


def test_a_key_that_is_a_plain_word_changes_no_answer(chat, evaluate, monkeypatch):
    monkeypatch.setenv("CVB_API_KEY", "none")
    chat.respond = lambda request: reply("none")
    evaluate(limit=2)
    assert [line["answer"] for line in predictions()] == ["none", "none"]


def test_what_the_environment_holds_for_openai_goes_to_no_other_server(chat, evaluate, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Secret: {KEY}\nauthorization: Bearer {KEY}")
    with ChatServer() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        evaluate(limit=2)
    assert (len(chat.requests), other.requests) == (2, [])
    assert "authorization" not in chat.requests[0].headers
    assert KEY not in repr(chat.requests)


def test_openais_key_is_for_its_own_origin(monkeypatch):
    """No request is sent here."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert server_at("https://api.openai.com/v1").key() == KEY
    assert server_at("http://api.openai.com/v1").key() == ""
    assert server_at("https://api.openai.com.example/v1").key() == ""


def test_a_key_in_the_url_or_a_broken_key_is_refused_without_being_shown(chat, evaluate, monkeypatch):
    monkeypatch.setenv("CVB_API_KEY", "secret\nword")
    for url in (chat.url.replace("//", "//me:secret@"), f"{chat.url}?key=secret", chat.url):
        with pytest.raises(cvb.CvbError, match="CVB_API_KEY") as caught:
            evaluate(api=url)
        assert "secret" not in str(caught.value)
    assert (chat.requests, all_bytes()) == ([], b"")
