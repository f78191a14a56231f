import os

import pytest

import reference_models
from tests.hand_made import hand_made, with_images
from tests.models.served.chat_server import ChatServer


@pytest.fixture(autouse=True)
def _no_keys_and_no_backoff(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name == "CVB_API_KEY":
            monkeypatch.delenv(name)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0)


@pytest.fixture
def chat():
    with ChatServer() as running:
        yield running


@pytest.fixture(scope="session")
def twenty(tmp_path_factory):
    """The questions `Q0?` to `Q19?` with the ids `q0` to `q19`, in two tasks. Every answer is "yes"."""
    rows = [{"split": "test", "task": "ab"[number // 10], "question": f"Q{number}?"} for number in range(20)]
    rows += [{"split": split, "task": task} for split in ("train", "val") for task in "ab"]
    return with_images(hand_made(tmp_path_factory.mktemp("twenty"), rows))


@pytest.fixture
def evaluate(chat, twenty):
    def run(model="llava:7b", out="run", manifest=twenty, api=chat.url, **options):
        return reference_models.evaluate(model, manifest, out, api=api, **options)

    return run
