"""The prompts that the exports give to an instruction-tuned model."""

from pathlib import Path
from typing import Any

import pandas as pd

from benchmark_builder.core.console import log
from benchmark_builder.core.errors import CvbError, a_few, counted
from benchmark_builder.exchange.exports.images import image_files
from benchmark_builder.exchange.exports.selection import Selection


def prompts(selection: Selection, unpack_into: Path) -> tuple[list[dict[str, Any]], Path]:
    """Rows with `question_id`, `image`, `text`, `reply`, `task` and `answers`, and the folder that `image` starts from.

    An ambiguous id gets its task in front. `image` is None for a question without one. Zipped images are
    unpacked into `unpack_into`.
    """
    manifest, split, is_vqa = selection.manifest, selection.split, selection.manifest.kind == "answering"
    wanted = ("question_id", "task", "image_path", "question", "answer", "answers", "ocr_tokens")
    rows = manifest.table(split, columns=[name for name in wanted if name in manifest.columns(split)])
    ids = rows["question_id"]
    distinct = ids.mask(ids.duplicated(keep=False), rows["task"] + "/" + ids)
    rows = rows.assign(question_id=distinct)[selection.includes(rows)]
    _check(rows, selection)

    files = image_files(selection, rows["image_path"].dropna(), unpack_into)
    records = [
        {
            "question_id": row["question_id"],
            "image": files.relative.get(row["image_path"]),
            "text": _vqa_prompt(row, selection.ocr) if is_vqa else _vqg_prompt(row),
            "reply": row["answer" if is_vqa else "question"],
            "task": row["task"],
            "answers": list(row["answers"]),
        }
        for row in rows.to_dict("records")
    ]
    return records, files.folder


def _check(rows: pd.DataFrame, selection: Selection) -> None:
    """Refuse rows that make no prompt, and say what will differ among the prompts."""
    name, is_vqa = selection.manifest.name, selection.manifest.kind == "answering"
    if rows.empty:
        raise CvbError(f"The {selection.split} split of {name} has no such questions.")
    if is_vqa and len(empty := rows.loc[rows["question"].str.strip() == "", "question_id"]):
        raise CvbError(
            f"{name} has {counted(len(empty), 'empty question')}: {a_few(empty)}. "
            "Import it again, and name the questions' column with --column question=NAME."
        )
    without_image = int(rows["image_path"].isna().sum())
    if without_image == len(rows) or (without_image and not is_vqa):
        raise CvbError(f"{name} has rows without an image_path. Import a table that has that column.")
    if without_image:
        log.info(f"{counted(without_image, 'question')} without an image, exported as text only.")
    if is_vqa and "ocr_tokens" in rows and (count := int((rows["ocr_tokens"].dropna().map(len) > 0).sum())):
        how = "are in {}; --no-ocr leaves them out" if selection.ocr else "are left out of {}; --ocr puts them in"
        log.info(f"The OCR tokens {how.format(counted(count, 'prompt'))}. Scores with and without them do not compare.")


def _vqa_prompt(row: dict[str, Any], ocr: bool) -> str:
    """LLaVA-1.5's wording, so that scores compare with those it reports."""
    tokens = list(row["ocr_tokens"]) if ocr and row.get("ocr_tokens") is not None else []
    hint = f"Reference OCR token: {', '.join(tokens)}\n" if tokens else ""
    return f"{row['question']}\n{hint}Answer the question using a single word or phrase."


def _vqg_prompt(row: dict[str, Any]) -> str:
    return "Write one short question about this photo" + (
        f' whose answer is "{row["answer"]}".' if row["answer"] else "."
    )
