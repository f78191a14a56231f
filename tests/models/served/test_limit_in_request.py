"""A limit in `model.request` overrules `model.max_new_tokens`, so the record and the advice must name that limit."""

import json

import pytest

from tests.models.served.chat_server import reply
from tests.models.served.stored import record


@pytest.mark.parametrize(
    ("fields", "limit", "setting"),
    [
        ({"max_completion_tokens": 4000, "max_tokens": None}, 4000, "max_completion_tokens in model.request"),
        ({"max_tokens": 5}, 5, "max_tokens in model.request"),
        ({"max_tokens": None}, None, "max_tokens in model.request"),
        ({"max_completion_tokens": None}, 32, "model.max_new_tokens"),
    ],
)
def test_the_record_and_the_warning_have_the_limit_that_was_sent(chat, evaluate, caplog, fields, limit, setting):
    chat.respond = lambda request: reply("ye", "length")
    evaluate(settings={"model.request": json.dumps(fields)}, limit=2)
    assert record()["notes"]["max_new_tokens"] == limit
    assert f"set a higher {setting} in a new run" in caplog.text
