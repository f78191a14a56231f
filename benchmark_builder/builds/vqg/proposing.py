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

_PER_ANSWER = 200  # questions, so that "yes" does not drown the rest


def propose_categories(
    *,
    sources: PathLike | None = None,
    sample: bool = False,
    recipe: PathLike | None = None,
    top: int = 50,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The `top` most frequent answers outside VQG-23, with a `category`, its `confidence`, and an `example`.

    They are proposals to review. `out` gets them as a table that `categories.changes` takes. A file that is there
    may have been reviewed, so it is replaced only with `overwrite`.
    """
    context = BuildContext(choose_sources(sources, sample), recipe_file=None if recipe is None else Path(recipe))
    resolved = recipes.resolve("vqg23", Vqg23Recipe, context.recipe_file, {}, sample=False)
    context.sources.require(VQG23_FILES)
    categories = answer_categories(resolved.categories, context)
    if out is not None:
        out = Path(out).expanduser()
        check_output(out, [recipe, *context.files_read])
        if out.exists() and not overwrite:
            raise CvbError(f"{out} exists, and may hold your review. Choose another --out, or pass --overwrite.")
    columns = ["question_id", "question", "answer"]
    rows = pd.concat([batch[columns] for batch in vqa_and_genome(categories, context)], ignore_index=True)

    counts = rows["answer"].value_counts().sort_index().drop([*categories, ""], errors="ignore").nlargest(top)
    rows = rows[rows["answer"].isin([*categories, *counts.index])]
    rank = seeded_hash.rank_within(rows, ["answer"], seeded_hash.uniform(rows["question_id"], resolved.seed, "propose"))
    rows = rows[rank < _PER_ANSWER].sort_values("question_id")
    known, new = rows[rows["answer"].isin(list(categories))], rows[rows["answer"].isin(counts.index)]
    if new.empty or known["answer"].map(categories).nunique() < 2:
        raise CvbError("There is nothing to propose: it takes answers with a category, and some without.")

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression(max_iter=300))
    weights = [10] * len(known)  # a tenth of the penalty, whose own argument differs between scikit-learn's versions
    model.fit(known["question"], known["answer"].map(categories), logisticregression__sample_weight=weights)
    votes = pd.DataFrame(model.predict_proba(new["question"]), new["answer"], model.classes_).groupby("answer").mean()
    proposals = pd.DataFrame(
        {
            "category": votes.idxmax(axis=1),
            "questions": counts,
            "confidence": votes.max(axis=1),
            "example": new.groupby("answer")["question"].first(),
        },
        index=counts.index,
    ).reset_index()
    if out is not None:
        with new_file(out) as draft:
            draft.write_text(to_csv(proposals), encoding="utf-8")
    return proposals
