from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.build_context import BuildContext
from benchmark_builder.recipes import resolve
from benchmark_builder.sources.folder import Sources
from benchmark_builder.vqg.categories import answer_categories, normalise_answers
from benchmark_builder.vqg.recipe import Vqg23Recipe


def test_visual_genomes_answers():
    written = {"A chair.": "chair", "Two.": "2", "On the table.": "on table", "None.": "none", "No one.": "no one"}
    rows = normalise_answers(pd.DataFrame({"answer": list(written)}), {"none": "other", "no one": "other"})
    assert rows["answer"].tolist() == list(written.values())


def test_the_real_list_refined(data):
    recipe = resolve("vqg23", Vqg23Recipe, None, {}, sample=False).categories
    categories = answer_categories(recipe, BuildContext(Sources.at(data / "sources")))
    assert len(categories) >= 579
    assert set(categories.values()) == {*recipe.train, *recipe.test}
    mended = {"elephants": "animal", "giraffe": "animal", "apples": "food", "man": "people", "on table": "predicate"}
    assert {answer: categories[answer] for answer in mended} == mended
    plurals = [answer for answer in categories if answer.endswith("s") and answer[:-1] in categories]
    apart = {word for word in plurals if categories[word] != categories[word[:-1]]}
    assert apart == {"lights", "oranges", "shorts"}  # other words than their singulars


def test_a_users_table_adds_a_category(sources):
    Path("mine.csv").write_text("Answer;Category\nWhiteboard;Office\nprinter;office\n")
    settings = {
        "categories.changes": "vqg23_categories.csv,mine.csv",
        "categories.test": "office,animal",
        "episodes.ways": 2,
    }
    with pytest.raises(cvb.CvbError, match=r"vqg23_categories\.csv, line \d+: category 'activity' is in neither"):
        cvb.build("vqg23", sources=sources, settings=settings)
    settings["categories.test"] = [*resolve("vqg23", Vqg23Recipe, None, {}, False).categories.test, "office"]
    rows = cvb.build("vqg23", sources=sources, settings=settings).table("test", tasks="office")
    assert set(rows["answer"]) == {"whiteboard", "printer"}


def test_a_proposal_follows_the_wording_and_is_a_table_of_changes(sources):
    proposals = cvb.propose_categories(sources=sources, out="proposed.csv")
    assert proposals.set_index("answer").loc["whiteboard", "category"] == "furniture"
    settings = {"categories.changes": ["vqg23_categories.csv", "proposed.csv"]}
    assert "whiteboard" in set(
        cvb.build("vqg23", sources=sources, settings=settings).table("test", tasks="furniture")["answer"]
    )
