"""GQA's answer smoothing: drops questions with frequent answers, without changing the answers' order by frequency."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmark_builder.builds.clove.recipe import Smoothing
from benchmark_builder.core import seeded_hash
from benchmark_builder.questions.funnel import Funnel

_GROUP = ["task", "split", "answer_scope"]


def smooth(rows: pd.DataFrame, settings: Smoothing, seed: int, funnel: Funnel) -> pd.DataFrame:
    """Within each task, split and scope, cut each answer's questions down to its smoothed count, but at least one.

    GQA flips a coin for each question. Rounding gives the same count on average, without the noise.
    """
    if not settings.enabled or rows.empty:
        return rows
    key = [*_GROUP, "answer"]
    counts = rows.groupby(key).size().sort_values(ascending=False, kind="stable")
    targets = counts.astype(float).groupby(_GROUP).transform(lambda group: smoothed_counts(group, settings))
    quota = rows[key].join(targets.round().clip(lower=1).rename("quota"), on=key)["quota"]
    # New keys, with balanced questions still first. Reusing `sort_key` would make sampling favour the thinned answers.
    new_keys = np.floor(rows["sort_key"].to_numpy()) + seeded_hash.uniform(rows["question_id"], seed, "smooth")
    wanted = seeded_hash.rank_within(rows, key, new_keys) < quota
    return funnel.keep(rows, wanted, "smooth", "answer is too frequent")


def smoothed_counts(descending: Sequence[float], settings: Smoothing) -> NDArray[np.float64]:
    """Return the target number of questions for each answer, from the answers' counts in descending order.

    For each cut between the frequent answers (the head) and the rest (the tail), the head's total is capped relative to
    the tail's.
    """
    original = np.asarray(descending, dtype=float)
    counts = original.copy()
    tails = np.cumsum(original[::-1])[::-1]
    for cut in range(1, len(original)):
        if cut > 1 and tails[cut] / tails[0] <= settings.tail_limit:
            break
        head_share = min(settings.head_step * (cut + settings.head_offset), settings.head_limit)
        budget = 0.0 if cut == 1 else head_share * tails[cut] / (1 - head_share)
        if counts[:cut].sum() <= budget:
            continue
        ratio = min(settings.ratio + (cut - 1) * settings.ratio_step, settings.ratio_limit)
        weights = original[:cut].copy()
        for answer in reversed(range(cut - 1)):
            weights[answer] = min(weights[answer], ratio * weights[answer + 1])
        weights /= weights.sum()
        margin = settings.ratio if cut == 1 else settings.margin
        budget = max(budget, margin * original[cut] / weights[-1])
        counts[:cut] = np.minimum(counts[:cut], weights * budget)
    return counts
