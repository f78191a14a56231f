"""Writes questions as LLaVA's evaluation scripts read them, and for the training split as its trainer does too."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.core.console import log
from benchmark_builder.exchange.exports.prompts import prompts
from benchmark_builder.exchange.exports.selection import Selection
from benchmark_builder.exchange.exports.writing import write_files


def write(selection: Selection, out: Path) -> None:
    """Write JSON Lines. Training questions in a `.json` file are one list instead, which LLaVA's trainer loads.

    LLaVA's loader of JSON Lines needs an image in every row, so the text-only rows go into a second file. Its trainer
    takes both kinds in one list.
    """
    is_training = selection.split == "train"
    is_list = is_training and out.suffix.lower() == ".json"
    rows, image_folder = prompts(selection, out.with_name(f"{out.stem}-images"))
    records: list[dict[str, Any]] = []
    for row in rows:
        record = _question(row)
        if is_training:
            record |= _conversation(row)
        records.append(record)
    encoder = msgspec.json.Encoder()
    if is_list:
        contents = {out: encoder.encode(records)}
    else:
        contents = {out: encoder.encode_lines([record for record in records if "image" in record])}
        text_only = [record for record in records if "image" not in record]
        if text_only:
            second_file = out.with_name(f"{out.stem}-text-only{out.suffix}")
            contents[second_file] = encoder.encode_lines(text_only)
            log.info(
                f"LLaVA's loader needs an image in every row, so the text-only questions are in {second_file}. "
                "Join the answers to both files before you score them."
            )
    write_files(contents, selection.manifest)
    log.info(f"Pass --image-folder {shlex.quote(str(image_folder))} to LLaVA.")
    if is_training and not is_list:
        log.info("LLaVA's trainer loads one JSON list. For that, let --out end in .json.")


def _question(row: dict[str, Any]) -> dict[str, Any]:
    image = {"image": row["image"]} if row["image"] else {}
    return {"question_id": row["question_id"], **image, "text": row["text"], "category": row["task"]}


def _conversation(row: dict[str, Any]) -> dict[str, Any]:
    prompt = "<image>\n" + row["text"] if row["image"] else row["text"]
    turns = [{"from": "human", "value": prompt}, {"from": "gpt", "value": row["reply"]}]
    return {"id": row["question_id"], "split": "train", "conversations": turns}
