import json

import pandas as pd
import pytest

from benchmark_builder.builds.clove.programs import assign
from benchmark_builder.builds.clove.recipe import FunctionRecipe
from benchmark_builder.builds.recipes import resolve
from benchmark_builder.questions.funnel import Funnel

RULES = resolve("clove-function", FunctionRecipe, None, {}, sample=False).programs


def task_of(*steps):
    """A step is `operation:argument`. One without an argument takes two inputs, as in GQA."""
    program = [
        {"operation": operation, "argument": argument, "dependencies": [0] if argument else [0, 1]}
        for operation, _, argument in (step.partition(":") for step in steps)
    ]
    rows = pd.DataFrame({"question_id": ["gqa:1"], "program": [json.dumps(program)]})
    return next(iter(assign(rows, RULES, Funnel())["task"]), None)


@pytest.mark.parametrize(
    ("steps", "task"),
    [
        (["query:name"], "object"),
        (["query:place "], "object"),
        (["choose name:cat|dog"], "object"),
        (["filter color:red", "query:name"], "attribute"),
        (["query:color"], "attribute"),
        (["verify:wet"], "attribute"),
        (["choose weather:sunny|cloudy"], "attribute"),
        (["choose gender:male|female"], "attribute"),
        (["relate:_,on,s (2)", "query:color"], "relation"),
        (["relate:cup,on,s (-)", "exist:?"], "relation"),
        (["filter:wet", "verify rel:cup,on,s (2)"], "relation"),
        (["choose rel:cup,on|under,s (2)"], "relation"),
        (["relate:cup,same color,_ (2)", "query:name"], "relation"),
        (["relate:_,on,s (2)", "select:a (3)", "same color"], "logical"),
        (["different:type"], "logical"),
        (["select:a (3)", "common"], "logical"),
        (["select:a (3)", "choose less healthy"], "logical"),
        (["select:a (3)", "choose fluffier"], "logical"),
        (["exist:?"], None),
        (["filter color:red", "exist:?"], None),
        (["verify place:beach"], None),
        (["verify color:red", "verify size:small", "and"], None),
        (["verify rel:cup,on,s (2)", "verify size:small", "or"], None),
        (["count:?"], None),
        ([], None),
    ],
)
def test_the_first_rule_that_fits_wins(steps, task):
    assert task_of("select:thing (1)", *steps) == task


def test_an_empty_program_fits_nothing():
    assert task_of() is None
