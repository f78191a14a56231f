import json
from pathlib import Path

import pandas as pd
import pytest

import benchmark_builder as cvb
from benchmark_builder.manifest.writing import Content, write_manifest
from benchmark_builder.questions.funnel import Funnel

WORDS = ["red", "red", "red", "blue"]


@pytest.fixture
def manifest(jsonl):
    rows = [
        {"question_id": f"{split}{task}{n}", "task": task, "split": split, "question": f"Is it {word}?", "answer": word}
        for split in ("train", "test")
        for task in "xy"
        for n, word in enumerate(WORDS)
    ]
    return cvb.import_manifest(jsonl("mine.jsonl", rows))


@pytest.fixture
def grouped():
    """Writes a manifest of (split, task, group, answer) rows, with the ids q0, q1 and so on. No import has groups."""

    def write(rows):
        table = pd.DataFrame(rows, columns=["split", "task", "group", "answer"])
        table = table.assign(
            question_id=[f"q{at}" for at in table.index], question=table["answer"], source="test", image_path=None
        )
        table = table.assign(image_id=table["question_id"], answers=[[answer] for answer in table["answer"]])
        content = Content("answering", table, {"x": "x", "y": "y"}, Funnel({"test": len(table)}))
        return write_manifest(Path("manifests/grouped"), "grouped", "user", content, checksums={})

    return write


@pytest.fixture
def run(manifest):
    def write(folder, label, order, final, **record):
        """Everything is right after the first task; after the second, the first has `final` of four right."""
        records = [
            {
                "question_id": f"test{task}{n}",
                "answer": "no" if stage == 2 and task == order[0] and n >= final else word,
                "trained_on": order[:stage],
            }
            for stage in range(1, len(order) + 1)
            for task in order[:stage]
            for n, word in enumerate(WORDS)
        ]
        Path(folder).mkdir(parents=True)
        Path(folder, "predictions.jsonl").write_text("\n".join(map(json.dumps, records)))
        Path(folder, "run.json").write_text(json.dumps({"label": label, **record}))

    return write


@pytest.fixture
def rows():
    """The table as a DataFrame by label: without the blind baselines, or with `blind` only those."""

    def read(paths="runs", blind=False, **options):
        table = pd.read_csv(cvb.write_report(paths, "a.csv", **options), index_col="Method")
        return table[(table["Role"] == "blind") == blind]

    return read


@pytest.fixture
def bold():
    """For each label that has bold figures in the Markdown table, the titles of their columns."""

    def read(paths="runs", **options):
        lines = cvb.write_report(paths, "a.md", **options).read_text().splitlines()
        titles, _, *body = (line[2:-2].split(" | ") for line in lines if line.startswith("|"))
        found = {cells[0]: [title for title, cell in zip(titles, cells, strict=True) if "**" in cell] for cells in body}
        return {label: its for label, its in found.items() if its}

    return read
