"""The prompts that the exports give to an instruction-tuned model."""

from typing import Any

from benchmark_builder.console import log
from benchmark_builder.errors import CvbError, a_few, counted
from benchmark_builder.manifest.reading import Manifest


def prompts(manifest: Manifest, split: str, tasks: list[str]) -> list[dict[str, Any]]:
    """Rows with `question_id`, `image`, `text`, `task` and `answers`. An ambiguous id gets its task in front."""
    known = manifest.columns(split)
    columns = [
        name
        for name in ("question_id", "task", "image_path", "question", "answer", "answers", "ocr_tokens")
        if name in known
    ]
    rows = manifest.table(split, columns=columns)
    ids = rows["question_id"]
    rows = rows.assign(question_id=ids.mask(ids.duplicated(keep=False), rows["task"] + "/" + ids))
    rows = rows[rows["task"].isin(tasks)]
    if rows.empty:
        raise CvbError(f"The {split} split of {manifest.name} has no such questions.")
    if rows["image_path"].isna().any():
        raise CvbError(f"{manifest.name} has rows without an image_path. Import a table that has that column.")

    sources = manifest._sources
    places = {path: sources.locate(path) for path in rows["image_path"].unique()}
    if absent := [place for place in places.values() if not (sources.root / place).is_file()]:
        log.warning(f"{counted(len(absent), 'image')} not unpacked under {sources.root}: {a_few(absent, 3)}.")
    text = _vqa_prompt if manifest.kind == "answering" else _vqg_prompt
    return [
        {
            "question_id": row["question_id"],
            "image": places[row["image_path"]],
            "text": text(row),
            "task": row["task"],
            "answers": list(row["answers"]),
        }
        for row in rows.to_dict("records")
    ]


def _vqa_prompt(row: dict[str, Any]) -> str:
    """LLaVA-1.5's wording, so that scores compare with those it reports."""
    tokens = [] if row.get("ocr_tokens") is None else list(row["ocr_tokens"])
    hint = f"Reference OCR token: {', '.join(tokens)}\n" if tokens else ""
    return f"{row['question']}\n{hint}Answer the question using a single word or phrase."


def _vqg_prompt(row: dict[str, Any]) -> str:
    return "Write one short question about this photo" + (
        f' whose answer is "{row["answer"]}".' if row["answer"] else "."
    )
