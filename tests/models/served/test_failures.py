"""A flaky server, a killed command and parallel requests give the answers of a clean run, and no failure is scored."""

import os
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import benchmark_builder as cvb
import reference_models
from tests import forked
from tests.models.served.chat_server import DROP, PATIENCE, ChatServer, Response, checksum_reply, error, reply
from tests.models.served.stored import predictions, record


@pytest.fixture
def clean(evaluate):
    """The predictions of a run on another server, which never fails."""
    with ChatServer() as other:
        evaluate(out="clean", api=other.url)
    lines = predictions("clean/predictions.jsonl")
    assert len({line["answer"] for line in lines}) == 20
    return lines


def test_a_flaky_server_gives_the_same_answers(chat, evaluate, clean):
    half_a_body = Response('{"choices": [', headers={"Content-Length": 99})
    faults = [error(429), error(503), DROP, half_a_body, Response("<html>Bad gateway</html>", 502)]

    def respond(request):
        if request.attempt < 2:
            return faults[(int(request.question[1:-1]) + request.attempt) % len(faults)]
        return checksum_reply(request)

    chat.respond = respond
    evaluate()
    assert predictions() == clean
    assert len(chat.requests) == 60


def test_a_retry_waits_as_long_as_the_server_asks(chat, evaluate, monkeypatch):
    waits = []
    monkeypatch.setattr("openai._base_client.time", SimpleNamespace(**vars(time) | {"sleep": waits.append}))
    chat.respond = lambda request: reply("yes") if request.attempt else error(429, **{"Retry-After": 17})
    evaluate(limit=2)
    assert waits == [17, 17]


def test_a_request_that_times_out_is_retried_and_not_scored(chat, evaluate):
    chat.respond = lambda request: chat.hang()
    with pytest.raises(cvb.CvbError, match=r"(?s)2 requests .* no reply in time .* Raise --timeout"):
        evaluate(limit=2, timeout=0.1, retries=1)
    chat.wait_for_requests(4)
    assert not Path("run").exists()


def test_the_parallel_limit_is_reached_and_never_passed_while_one_request_is_slow(chat, evaluate):
    first_five = threading.Barrier(5, timeout=PATIENCE)

    def respond(request):
        if request in chat.requests[:5]:
            first_five.wait()
        if request.question == "Q0?":
            chat.wait_for_requests(20)
        return reply("yes")

    chat.respond = respond
    evaluate(parallel=5, retries=0, settings={"training.eval_batch_size": 2})
    assert (chat.most_open_requests, len(chat.requests)) == (5, 20)


def test_failed_requests_leave_no_score_and_only_they_are_sent_again(chat, evaluate, clean, caplog):
    chat.respond = lambda request: error(500, "Oh.") if request.question in ("Q3?", "Q9?") else checksum_reply(request)
    with pytest.raises(cvb.CvbError, match=r"(?s)2 requests .* 2 times, first at q3: HTTP 500 \(Oh.\).*18 of 20"):
        evaluate(retries=1)
    assert {path.name for path in Path("run").glob("[!.]*")} == {"run.json", "provenance"}
    for other in [{"model": "llava:13b"}, {"settings": {"model.instruction": "Be brief."}}]:
        with pytest.raises(cvb.CvbError, match="holds another run"):
            evaluate(**other)
    [replies_file] = Path("run").glob(".predictions-*/replies.jsonl")
    with replies_file.open("ab") as file:
        file.write(b'\n[3,{"text":"to')  # as a full disk leaves it
    Path("run").rename("moved")
    with ChatServer() as restarted:
        evaluate(out="moved", api=restarted.url, parallel=1, timeout=9, retries=0)
    assert [request.question for request in restarted.requests] == ["Q3?", "Q9?"]
    assert predictions("moved/predictions.jsonl") == clean
    assert "came from 2 URLs" in caplog.text


def test_questions_that_always_fail_can_be_left_out_of_the_score(chat, evaluate, twenty, caplog):
    blocked = [f"Q{number}?" for number in range(5, 14)]
    chat.respond = lambda request: error(400, "Blocked.") if request.question in blocked else reply("yes")
    with pytest.raises(cvb.CvbError, match=r"(?s)8 requests .* the other 7\..*--skip-failed N"):
        evaluate(parallel=1)
    with pytest.raises(cvb.CvbError, match="9 requests"):
        evaluate(parallel=1, skip_failed=8)
    score = evaluate(skip_failed=9)
    assert [line["question_id"] for line in predictions()] == [f"q{number}" for number in [*range(5), *range(14, 20)]]
    assert [metrics["accuracy"] for metrics in score.tasks.values()] == [100, 100]
    assert score.signature_parts.questions is not None
    assert record()["notes"]["skipped_questions"] == [f"q{number}" for number in range(5, 14)]
    assert "leaves out 9 questions" in caplog.text

    chat.respond = lambda request: reply("yes")
    control = reference_models.predict("run", shuffle_images=True, api=chat.url)
    assert cvb.score(control, twenty).signature_parts.questions == score.signature_parts.questions


@pytest.mark.parametrize(
    ("response", "message", "requests"),
    [
        (error(401), "wants a key. Put the key into CVB_API_KEY", 1),
        (error(404, "No such model."), r"No such model.*has a model 'llava:7b'", 1),
        (Response("", 307, {"Location": "/elsewhere"}), "a redirect", 1),
        (error(400, "Unsupported: temperature"), "Unsupported: temperature.*model.request", 8),
        (Response("<!doctype html>"), "a web page.*/v1", 8),
        (error(200, "Unexpected endpoint."), "Unexpected endpoint.*/v1", 8),
        (Response({"choices": []}), "no choices", 8),
        (Response([1]), "no choices", 8),
        (reply("ye", "abort"), "broke the reply off", 8),
        (DROP, "the connection failed.*the server runs", 8),
    ],
)
def test_a_wrong_command_stops_early_with_the_remedy(chat, evaluate, response, message, requests):
    chat.respond = lambda request: response
    with pytest.raises(cvb.CvbError, match=message):
        evaluate(parallel=1, retries=0)
    assert len(chat.requests) == requests
    assert not Path("run").exists()


def test_a_url_needs_its_version_and_may_have_the_protocols_path(chat, evaluate):
    with pytest.raises(cvb.CvbError, match=r"HTTP 404 \(Not Found\).*ends in /v1"):
        evaluate(api=chat.url.removesuffix("/v1"), skip_failed=20)
    evaluate(api=f" {chat.url}/chat/completions/?api-version=7 ", limit=2)
    assert chat.requests[-1].path == "/v1/chat/completions?api-version=7"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_command_repeats_only_the_requests_in_flight(chat, evaluate, twenty, clean, stop):
    chat.respond = lambda request: checksum_reply(request) if request in chat.requests[:7] else chat.hang()
    process = forked.start("eval", "llava:7b", "--manifest", twenty.path, "--out", "run", "--api", chat.url)
    chat.wait_for_requests(7 + 8)
    os.kill(process.pid, stop)
    process.join(PATIENCE / 2)  # while the server still holds the requests
    assert process.exitcode == (1 if stop == signal.SIGINT else -stop)
    assert not Path("run/scores.json").exists()
    chat.respond = checksum_reply
    evaluate()
    assert len(chat.requests) == 20 + 8
    assert predictions() == clean
