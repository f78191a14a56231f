import pytest

from benchmark_builder import CvbError
from benchmark_builder.questions.tasks import format_tasks, parse_tasks

LETTERS = {"object": "o", "attribute": "a", "relation": "r"}


@pytest.mark.parametrize(
    "given",
    ["ro", "RO", "r,o", "r o", "relation,object", "Relation; Object", "['relation', 'object']", ["r", "object"]],
)
def test_spellings(given):
    assert parse_tasks(given, LETTERS) == ["relation", "object"]


def test_a_name_beats_letters():
    assert parse_tasks("ab", {"ab": "a", "b c": "b"}) == ["ab"]
    assert parse_tasks("b c", {"ab": "", "b c": ""}) == ["b c"]


@pytest.mark.parametrize(
    ("given", "message"), [("oo", "twice"), ("ox", "o=object"), ("objct", "'object'"), ("", "empty")]
)
def test_mistakes(given, message):
    with pytest.raises(CvbError, match=message):
        parse_tasks(given, LETTERS)


@pytest.mark.parametrize("tasks", [["yes, no", "color|hue"], ["a", "b"], ["b", "a"], ["a,b"], ["it's", "[x]"]])
def test_any_names_are_read_back(tasks):
    letters = dict.fromkeys(["yes, no", "color|hue", "a", "b", "a,b", "it's", "[x]"], "")
    assert parse_tasks(format_tasks(tasks, letters), letters) == tasks
