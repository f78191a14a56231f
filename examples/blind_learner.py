"""A continual learner that never sees an image and remembers only its last task.

It answers with the commonest answer to the same first three words. Usage: blind_learner.py MANIFEST OUT
"""

import json
import sys
from pathlib import Path

import benchmark_builder as cvb


def opening(question):
    """Return the question's first three words, in lower case."""
    return " ".join(question.lower().split()[:3])


def commonest(answers):
    return answers.mode()[0]


manifest = cvb.load(sys.argv[1])
out = Path(sys.argv[2])
test = manifest.table("test", columns=["question_id", "question"])
order = list(manifest.tasks)
lines = []
for stage, task in enumerate(order, 1):
    train = manifest.table("train", tasks=[task], columns=["question", "answer"])
    openings = train["question"].map(opening)
    answer_by_opening = train.groupby(openings)["answer"].agg(commonest)
    fallback = commonest(train["answer"])
    for row in test.itertuples():
        answer = answer_by_opening.get(opening(row.question), fallback)
        lines.append(json.dumps({"question_id": row.question_id, "answer": answer, "trained_on": order[:stage]}))

out.parent.mkdir(parents=True, exist_ok=True)
out.write_text("\n".join(lines) + "\n")
