"""Reads what a run has left on the disk."""

import json
from pathlib import Path


def predictions(file="run/predictions.jsonl"):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def record(run="run"):
    return json.loads(Path(run, "run.json").read_text())


def all_bytes(folder="."):
    """The content of every file in the folder, hidden or not."""
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
