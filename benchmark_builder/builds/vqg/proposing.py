"""Proposes categories for frequent answers that have none, from the wording of their questions."""

from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmark_builder.builds import recipes
from benchmark_builder.builds.context import BuildContext, choose_sources
from benchmark_builder.builds.vqg.categories import answer_categories
from benchmark_builder.builds.vqg.pipelines import VQG23_FILES, vqa_and_genome
from benchmark_builder.builds.vqg.recipe import Vqg23Recipe
from benchmark_builder.core import seeded_hash
from benchmark_builder.core.atomic import new_file
from benchmark_builder.core.errors import CvbError
from benchmark_builder.core.folders import PathLike
from benchmark_builder.manifest.output_paths import check_output
from benchmark_builder.tables.spreadsheet import to_csv

_PER_ANSWER = 200  # the most questions that are used for one answer, so that "yes" does not drown the rest


def propose_categories(
    *,
    sources: PathLike | None = None,
    sample: bool = False,
    recipe: PathLike | None = None,
    top: int = 50,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return the `top` most frequent answers outside VQG-23, with a `category`, its `confidence`, and an `example`.

    The categories are proposals to review. They are written to `out` as a table that `categories.changes` takes. An
    existing file may have been reviewed, so it is replaced only with `overwrite`.
    """
    recipe_file = None if recipe is None else Path(recipe)
    context = BuildContext(choose_sources(sources, sample), recipe_file=recipe_file)
    resolved = recipes.resolve("vqg23", Vqg23Recipe, context.recipe_file, {}, sample=False)
    context.sources.require(VQG23_FILES)
    categories = answer_categories(resolved.categories, context)
    if out is not None:
        out = Path(out).expanduser()
        check_output(out, [recipe, *context.files_read])
        if out.exists() and not overwrite:
            raise CvbError(f"{out} exists, and may hold your review. Choose another --out, or pass --overwrite.")
    rows, new_answer_counts = _sample_questions(categories, top, resolved.seed, context)
    proposals = _proposals(rows, categories, new_answer_counts)
    if out is not None:
        with new_file(out) as draft:
            draft.write_text(to_csv(proposals), encoding="utf-8")
    return proposals


def _sample_questions(
    categories: dict[str, str], top: int, seed: int, context: BuildContext
) -> tuple[pd.DataFrame, pd.Series]:
    """Return a sample of questions, and the counts of the `top` most frequent answers that have no category.

    The sample has questions for those answers, and for the answers in `categories`.
    """
    columns = ["question_id", "question", "answer"]
    rows = pd.concat([batch[columns] for batch in vqa_and_genome(categories, context)], ignore_index=True)
    counts = rows["answer"].value_counts().sort_index()
    counts = counts.drop([*categories, ""], errors="ignore").nlargest(top)
    rows = rows[rows["answer"].isin([*categories, *counts.index])]
    sort_keys = seeded_hash.uniform(rows["question_id"], seed, "propose")
    rank = seeded_hash.rank_within(rows, ["answer"], sort_keys)
    return rows[rank < _PER_ANSWER].sort_values("question_id"), counts


def _proposals(rows: pd.DataFrame, categories: dict[str, str], new_answer_counts: pd.Series) -> pd.DataFrame:
    """Return a proposal for each new answer, from a classifier trained on the questions whose answer has a category."""
    known = rows[rows["answer"].isin(list(categories))]
    new = rows[rows["answer"].isin(new_answer_counts.index)]
    labels = known["answer"].map(categories)
    if new.empty or labels.nunique() < 2:
        raise CvbError("There is nothing to propose: it takes answers with a category, and some without.")

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression(max_iter=300))
    # These weights leave a tenth of the penalty, whose own argument differs between scikit-learn's versions.
    weights = [10] * len(known)
    model.fit(known["question"], labels, logisticregression__sample_weight=weights)
    probabilities = pd.DataFrame(model.predict_proba(new["question"]), index=new["answer"], columns=model.classes_)
    votes = probabilities.groupby("answer").mean()
    return pd.DataFrame(
        {
            "category": votes.idxmax(axis=1),
            "questions": new_answer_counts,
            "confidence": votes.max(axis=1),
            "example": new.groupby("answer")["question"].first(),
        },
        index=new_answer_counts.index,
    ).reset_index()
