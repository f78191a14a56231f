"""SmolVLM-256M on three small tasks with real images, by methods that train adapters, beside its controls.

Usage: adapters.py SOURCES FOLDER [METHOD]... It resumes.

As in UCIT, the tasks differ in the form of their answers: a sentence about a GQA image, and then a number and a colour
about COCO images.
"""

import json
import sys
from pathlib import Path

import pandas as pd

import benchmark_builder as cvb
import reference_models

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
METHODS = ["untrained", "finetune", "routed-lora", "reg-lora", "o-lora"]
RULES = {"sentence": "any", "count": "textvqa", "color": "textvqa"}
ROWS_PER_TASK = {"train": 320, "test": 150}  # The `small` preset's updates take 320 samples.


def sentence_rows(sources, split):
    """Returns GQA's questions that have an answer in a full sentence."""
    release_split = "val" if split == "test" else split
    questions = json.loads((sources / f"gqa/{release_split}_balanced_questions.json").read_text())
    rows = [
        {
            "question_id": f"gqa:{question_id}",
            "image_id": f"gqa:{question['imageId']}",
            "image_path": f"gqa/images/{question['imageId']}.jpg",
            "task": "sentence",
            "question": f"{question['question']}\nAnswer with a full sentence.",
            "answers": [question["fullAnswer"]],
        }
        for question_id, question in questions.items()
        if question.get("fullAnswer")
    ]
    return pd.DataFrame(rows)


def three_tasks(sources, folder):
    """Returns the manifest, which is made on first use."""
    if (folder / "three-tasks").exists():
        return cvb.load(folder / "three-tasks")
    vqacl = cvb.build("vqacl", sources=sources, out=folder / "vqacl")
    splits = []
    for split, size in ROWS_PER_TASK.items():
        sentences = sentence_rows(sources, split)
        short_answers = vqacl.table(split, tasks=["count", "color"], columns=list(sentences))
        rows = pd.concat([sentences, short_answers]).assign(split=split)
        splits.append(rows.groupby("task", sort=False).sample(size, random_state=0))
    table = folder / "three-tasks.parquet"
    pd.concat(splits).to_parquet(table)
    return cvb.import_manifest(table, folder / "three-tasks", sources=sources, accuracy=RULES)


def main(sources, folder, methods):
    manifest = three_tasks(sources, folder)
    runs = folder / "runs"
    for method in methods:
        run = runs / method
        if method == "untrained":
            reference_models.evaluate(MODEL, manifest, run, preset="small", label=method)
        else:
            reference_models.train(method, manifest, run, model=MODEL, preset="small", order=list(RULES), label=method)
        control = run / "predictions-three-tasks-test-shuffled.jsonl"
        if not control.exists():
            reference_models.predict(run, shuffle_images=True, out=control)
    print(cvb.write_report([runs], folder / "table.md", per="task").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or METHODS)
