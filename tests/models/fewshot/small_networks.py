"""Small networks in double precision, and random batches for them."""

import torch

from reference_models.fewshot.data.examples import Batch
from reference_models.fewshot.data.vocabulary import END, PAD, START, Vocabularies, Vocabulary
from reference_models.fewshot.run import METHODS
from reference_models.fewshot.settings import NetworkSettings

META = [
    (name, given)
    for name in ("meta-fsvqg", "meta-fsvqg-noss", "meta-iqan")
    for given in METHODS[name].network_class.accepts
]


def vocabularies(words, answer_words):
    return Vocabularies(
        *(Vocabulary.of(map(str, range(size - 4))) for size in (words, answer_words)), ["a", "b"], ["c"] * 16
    )


def small(name, given):
    torch.manual_seed(0)
    settings = NetworkSettings(given, 8, dropout=0.0, length=6, attention_penalty=1.0)
    return METHODS[name].network_class(settings, vocabularies(12, 8), 6).double()


def batch(size=8):
    questions = torch.cat(
        [torch.full((size, 1), START), torch.randint(4, 12, (size, 4)), torch.full((size, 1), END)], 1
    )
    questions[::2, -2:] = torch.tensor([END, PAD])
    classes = torch.randint(3, (size,))
    return Batch(torch.rand(size, 4, 6).double(), torch.randint(1, 8, (size, 4)), classes, classes, questions)
