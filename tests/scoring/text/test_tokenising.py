import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmark_builder.scoring.tokens.tokenising import _with_nltk, tokenise, tokenise_plain
from tests.oracle import real_questions


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("What's the man's T-shirt?", "what 's the man 's t-shirt ?"),
        ('Isn\'t it "red",or (blue)...', "is n't it `` red '' , or ( blue ) ."),
        ("is the <unk> on a <unk>?", "is the <unk> on a <unk> ?"),
        ("Cannot 1,000 cost $3.50", "can not 1,000 cost $ 3.50"),
        ("a\rb\fc\u2028d|||e", "a b c d e"),
        ("", ""),
    ],
)
def test_tokens_and_a_second_pass(text, tokens):
    assert tokenise(text) == tokenise(tokens) == tokens.split()


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(["a", "1", "s", " ", " ", "-", "'s", "?", "<unk>", "gon", "na", "t", "is", "\n"])).map(
        "".join
    )
)
def test_the_short_cut_equals_nltk(text):
    assert tokenise(text) == _with_nltk(text)
    assert tokenise_plain(pa.array([text.upper()]))[0].as_py() in (None, " ".join(tokenise(text)))


def test_real_questions(data):
    for text, _ in real_questions(data / "sources"):
        assert tokenise(text) == _with_nltk(text.lower()) == tokenise(" ".join(tokenise(text)))
