"""Decoding one episode at the paper's size, beside beam search one question at a time."""

import random

import torch

import benchmark_builder as cvb
from benchmarks.speed.measuring import faster, timed
from reference_models.data.samples import SampleReader
from reference_models.devices.runtime import device
from reference_models.fewshot.data.examples import Examples
from reference_models.fewshot.data.vocabulary import Vocabularies, Vocabulary
from reference_models.fewshot.networks.beam_search import beam_search
from reference_models.fewshot.networks.fsvqg import Fsvqg
from tests.models.fewshot.plain_search import plain_search
from tests.models.presets import network_settings

_WORDS, _UPDATES = 8860, 40


def beside_plain_search(folders):
    """The maps are random. The model is first tuned on real questions, so that its beams end as real ones do."""
    manifest = cvb.build("vqg23", sources=folders.sources, out=folders.work / "vqg23", overwrite=True)
    episode, settings = next(manifest.episodes()), network_settings("paper").model
    words = sorted({word for question in episode.support["question"] for word in cvb.tokenise(question)})
    words = Vocabulary.of([*words, *(f"word{number}" for number in range(_WORDS - 4 - len(words)))])
    vocabularies = Vocabularies(words, words, [], list(manifest.tasks))
    torch.manual_seed(0)
    support, query = (
        Examples(
            SampleReader(manifest).of_rows(rows),
            vocabularies,
            lambda some: torch.rand(len(some), 49, 2048),
            settings.length,
        )
        for rows in (episode.support, episode.query)
    )
    model, rng = Fsvqg(settings, vocabularies, 2048).to(device()), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for _ in range(_UPDATES):
        optimizer.zero_grad()
        model(support.batch(rng.sample(range(len(support)), 10))).backward()
        optimizer.step()

    batch, found = query.batch(), {}
    ours = min(timed(lambda: found.update(ours=beam_search(model, batch, 5, 20).tolist()))() for _ in range(2))
    peer = timed(lambda: found.update(peer=plain_search(model, batch, 5, 20)))()
    assert list(map(words.text, found["ours"])) == list(map(words.text, found["peer"]))
    length = sum(map(len, found["peer"])) / len(query)
    yield faster(f"FS-VQG, {len(query)} questions of {length:.0f} tokens on average", ours, peer, 5)
