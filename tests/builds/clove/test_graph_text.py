import json

import msgspec
import pytest

from benchmark_builder.builds.clove.graph_text import GraphText, ocr_graph
from benchmark_builder.sources.readers.gqa import Objects, Relation, SceneObject, Step

GRAPH = GraphText.of(
    {
        "1": SceneObject("plate", ("white",), (Relation("near", "1"), Relation("on", "99"))),
        "2": SceneObject("pizza", (), (Relation("on", "1"), Relation("to the left of", "3"))),
        "3": SceneObject("plate", ("blue", "small")),
        "4": SceneObject("pizza"),
        "5": SceneObject("cat"),
    }
)


def marked(graph, program, question="", answer=""):
    return [graph.items[at] for at in graph.relevant_items(program, question, answer)]


def test_names_attributes_and_relations_each_once():
    names = ["plate", "white plate", "pizza", "blue small plate", "cat"]
    assert GRAPH.items == [*names, "pizza on white plate", "pizza to the left of blue small plate"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("select", "dish (1)"), ("query", "name", (0,))], ["plate"]),
        ([("select", "plate (3) "), ("query", "color", (0,))], ["blue small plate"]),
        ([("select", "plate (1,3)"), ("same", "color", (0,))], ["white plate", "blue small plate"]),
        (
            [("select", "plate (1)"), ("filter color", "white", (0,)), ("relate", "_,on,s (2)", (1,))],
            ["pizza on white plate"],
        ),
        ([("select", "pizza (2)"), ("relate", "_,on,o (1)", (0,))], ["pizza on white plate"]),
        ([("select", "pizza (2)"), ("verify rel", "plate,under,o (1)", (0,))], ["pizza on white plate"]),
        ([("select", "cat (5)"), ("relate", "dog,near,s (-)", (0,)), ("exist", "?", (1,))], ["cat"]),
    ],
)
def test_the_program_marks(steps, expected):
    assert marked(GRAPH, [Step(*step) for step in steps], "Is a cat near the pizza?") == expected


@pytest.mark.parametrize("program", [[], [Step("select", "pizza (77)")]])
def test_without_usable_ids_the_words_mark(program):
    found = marked(GRAPH, program, "What are the pizzas in this location on?", "plate")
    assert found == ["white plate", "pizza", "blue small plate", "pizza on white plate"]


def test_ocr_tokens_are_marked_by_whole_words():
    items, mask = ocr_graph(["COCA-COLA", "Zero,", "ola", "-"], ["coca cola", "coke zero"])
    assert (items[0], mask) == ("[OCR] COCA-COLA", [1, 1, 0, 0])


def test_on_real_questions_the_mask_holds_the_annotated_answer(data):
    questions, graphs = (
        json.loads((data / f"gqa-aligned/{name}.json").read_text()) for name in ("questions", "sceneGraphs")
    )
    checked = 0
    for question in questions.values():
        objects = msgspec.convert(graphs[question["imageId"]]["objects"], Objects)
        program = msgspec.convert(question["semantic"], list[Step])
        found = marked(GraphText.of(objects), program, question["question"], question["answer"])
        assert len(found) <= 6
        for key in question["annotations"]["answer"].values():
            checked += 1
            assert any(objects[key].name in item for item in found), question["question"]
    assert checked > 50
