"""A secret setting loses its whole value, however it is written, and the text around it stays."""

import pytest

from reference_models.storage.secrets import without_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('api_key   = "abc"\nseed = 1', 'api_key   = "KEY"\nseed = 1'),
        ('api_key= "abc"', 'api_key= "KEY"'),
        ("API_KEY\t='abc'", "API_KEY\t='KEY'"),
        ('api_keys = [\n"abc", "def"]\nseed = [1]', 'api_keys = "KEY"\nseed = [1]'),
        (r'password = "two \" words" # mine', 'password = "KEY" # mine'),
        ('secret = """two\nlines"""', 'secret = "KEY"'),
        ("{'method.api_key': 'a b', 'method.weight': 2}", "{'method.api_key': 'KEY', 'method.weight': 2}"),
        ("--set method.hf_token=abc --seed 1", "--set method.hf_token=KEY --seed 1"),
        ("--set 'method.password=a b' --seed 1", "--set 'method.password=KEY' --seed 1"),
        ("model.max_new_tokens = 3", "model.max_new_tokens = 3"),
    ],
)
def test_the_value_is_replaced(text, expected):
    assert without_secrets(text) == expected
