"""Questions as LLaVA's evaluation scripts read them, and for the training split as its trainer does too."""

from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.atomic import new_file
from benchmark_builder.console import log
from benchmark_builder.exports.prompts import prompts
from benchmark_builder.exports.selection import Selection


def write(selection: Selection, out: Path) -> None:
    """JSON Lines; but training questions in a `.json` file are one list, which is what LLaVA's trainer loads."""
    is_training = selection.split == "train"
    records = [_question(row) | (_conversation(row) if is_training else {}) for row in prompts(selection)]
    encoder, is_list = msgspec.json.Encoder(), is_training and out.suffix.lower() == ".json"
    with new_file(out) as draft:
        draft.write_bytes(encoder.encode(records) if is_list else encoder.encode_lines(records))
    log.info(f"Pass --image-folder {selection.manifest._sources.root.resolve()} to LLaVA.")
    if is_training and not is_list:
        log.info("LLaVA's trainer loads one JSON list. For that, let --out end in .json.")


def _question(row: dict[str, Any]) -> dict[str, Any]:
    image = {"image": row["image"]} if row["image"] else {}
    return {"question_id": row["question_id"], **image, "text": row["text"], "category": row["task"]}


def _conversation(row: dict[str, Any]) -> dict[str, Any]:
    prompt = "<image>\n" * bool(row["image"]) + row["text"]
    turns = [{"from": "human", "value": prompt}, {"from": "gpt", "value": row["reply"]}]
    return {"id": row["question_id"], "split": "train", "conversations": turns}
