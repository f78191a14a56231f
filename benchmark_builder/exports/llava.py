"""Questions as LLaVA's evaluation scripts read them."""

from pathlib import Path

import msgspec

from benchmark_builder.atomic import new_file
from benchmark_builder.console import log
from benchmark_builder.exports.prompts import prompts
from benchmark_builder.manifest.reading import Manifest


def write(manifest: Manifest, out: Path, split: str, tasks: list[str]) -> None:
    rows = [
        {"question_id": row["question_id"], "image": row["image"], "text": row["text"], "category": row["task"]}
        for row in prompts(manifest, split, tasks)
    ]
    with new_file(out) as draft:
        draft.write_bytes(msgspec.json.Encoder().encode_lines(rows))
    log.info(f"Pass --image-folder {manifest._sources.root.resolve()} to LLaVA.")
