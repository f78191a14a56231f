"""A continual learner that never sees an image and remembers only its last task.

It answers with the commonest answer to the same first three words. Usage: blind_learner.py MANIFEST OUT
"""

import json
import sys
from pathlib import Path

import benchmark_builder as cvb


def opening(question):
    return " ".join(question.lower().split()[:3])


manifest, out = cvb.load(sys.argv[1]), Path(sys.argv[2])
test = manifest.table("test", columns=["question_id", "question"])
order, lines = list(manifest.tasks), []
for stage, task in enumerate(order, 1):
    train = manifest.table("train", tasks=[task], columns=["question", "answer"])
    learnt = train.groupby(train["question"].map(opening))["answer"].agg(lambda answers: answers.mode()[0])
    fallback = train["answer"].mode()[0]
    for row in test.itertuples():
        answer = learnt.get(opening(row.question), fallback)
        lines.append(json.dumps({"question_id": row.question_id, "answer": answer, "trained_on": order[:stage]}))

out.parent.mkdir(parents=True, exist_ok=True)
out.write_text("\n".join(lines) + "\n")
