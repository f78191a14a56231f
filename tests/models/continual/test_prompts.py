import random

import pytest

from reference_models.continual.replay.language_model import question_and_answer
from reference_models.continual.replay.prompts import draw_prompts
from reference_models.continual.replay.srm import ReplayRecord

GRAPH = ("cup", "red cup", "hat", "red hat", "table", "wooden table", "cup on table", "hat near table", "[OCR] exit")
FACTS = [["cup", "is used for", "drinking"], ["cup", "is a type of", "container"]]


@pytest.mark.parametrize(
    ("task", "prompts"),
    [
        ("Outdoors", {(item,) for item in GRAPH}),
        ("attribute", {("red cup",), ("red hat",), ("wooden table",)}),
        ("logical", {("red cup", "red hat"), ("red hat", "red cup")}),
        ("knowledge", {("cup is used for drinking", item) for item in ("cup", "red cup", "cup on table")}),
        ("scenetext", {("[OCR] exit",)}),
    ],
)
def test_each_tasks_rule(task, prompts):
    assert set(draw_prompts([ReplayRecord(task, GRAPH, (), "q", ("a",))], FACTS, 100, random.Random(0))) == prompts


@pytest.mark.parametrize(
    ("text", "pair"),
    [
        (" why? [ans] so <|endoftext|>[ans]", ("why?", "so")),
        ("why?[ans]so", None),
        ("why?<|endoftext|>[ans]so", None),
        ("why?[ans]so[ans]so<|endoftext|>", None),
        ("why?[que]how?[ans]so<|endoftext|>", None),
    ],
)
def test_the_filter(text, pair):
    assert question_and_answer(text) == pair
