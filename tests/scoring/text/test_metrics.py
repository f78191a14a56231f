import random
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmark_builder.scoring.text import METRICS
from benchmark_builder.scoring.text.corpus import Corpus
from benchmark_builder.scoring.text.meteor import normalising
from benchmark_builder.scoring.tokens.tokenising import tokenise
from tests.oracle import real_questions, varied_pairs


@pytest.fixture
def compare(oracle, monkeypatch):
    monkeypatch.setenv("PATH", "")  # cvb has no Java

    def check(hypotheses, references, names=METRICS):
        flat = [text for texts in references for text in texts]
        size, bounds = len(hypotheses), np.cumsum([0, *map(len, references)])
        corpus = Corpus(
            pa.array([*hypotheses, *flat]), np.arange(size), size + np.arange(len(flat)), bounds, np.array([0, size])
        )
        expected = oracle(hypotheses, references)
        for name in names:
            rows, (whole, each) = METRICS[name].statistics(corpus), expected[name]
            wrong = np.flatnonzero(~(np.abs(METRICS[name].value(rows) - each) <= 1e-9))
            assert [(name, hypotheses[at], references[at]) for at in wrong[:5]] == []
            assert METRICS[name].value(rows.sum(axis=0)) == pytest.approx(whole, abs=1e-9)

    return check


def test_real_questions(data, compare):
    pairs = [
        [" ".join(tokenise(text)) for text in pair] for pair in varied_pairs(real_questions(data / "sources"))[::2]
    ]
    assert len(pairs) > 20_000
    compare([one for one, _ in pairs], [[other] for _, other in pairs])


WORDS = """
    what is the a of in on ? man men person guy cat cats dog run running ran big large larger photo picture image
    kind type sort how many number there are next to near beside added add university universe better good well axes
    <unk> 's n't `` '' , . 3.5 1,000 u.s. vs. no. pp.
    t-shirt a-b-c -- ... caf\u00e9 \u732b \U0001f600 an c0 o'clock 90's
"""


def sentence(rng, longest):
    return " ".join(rng.choices(WORDS.split()[: rng.choice([8, 40, 99])], k=rng.randint(1, longest)))


def test_several_references_repeats_symbols_and_long_or_empty_predictions(compare):
    rng = random.Random(0)
    hypotheses = ["", "what is it ?", *(sentence(rng, rng.choice([4, 12, 12, 150])) for _ in range(3000))]
    references = [[sentence(rng, 14) for _ in range(rng.randint(1, 3))] for _ in hypotheses]
    references[1].append(hypotheses[1])
    compare(hypotheses, references)


def test_meteors_own_tokeniser_on_raw_text(compare):
    rng = random.Random(0)
    pieces = [*"aB1s.,-'` ?\u2018\u2019\u201c\u2013\u00a0\u00d7\u0416", "Mr", "No", " ", "."]
    texts = [re.sub(" +", " ", "x" + "".join(rng.choices(pieces, k=rng.randint(1, 12)))).rstrip() for _ in range(4000)]
    # Against our tokens and a stranger, the score shows whether the jar made the same ones.
    compare(texts, [[text + " z"] for text in normalising.normalise(pa.array(texts)).to_pylist()], ["meteor"])


@given(st.lists(st.sampled_from(["a", "b1", "9", "s", "?", "'s", "<unk>"])).map(" ".join))
def test_the_short_cut_follows_the_rules(text):
    assert normalising.normalise(pa.array([text])).to_pylist() == [normalising._by_the_rules(text)]
