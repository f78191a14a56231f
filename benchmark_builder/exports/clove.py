"""The JSON files of the authors' CLOVE release, so that code written for it runs on a rebuild."""

from pathlib import Path
from typing import Any

import msgspec

from benchmark_builder.atomic import new_file
from benchmark_builder.console import log
from benchmark_builder.errors import CvbError
from benchmark_builder.manifest.reading import Manifest
from benchmark_builder.sharing.clove_release import SEPARATOR, SPLITS, file_name, stage


def write(manifest: Manifest, out: Path, split: str, tasks: list[str]) -> None:
    """Write two files per task under `out/json`. The authors' `train` is ours, and their `val` is `split`."""
    known = manifest.columns()
    if "scene_graph" not in known:
        raise CvbError(f"{manifest.name} is no CLOVE manifest: it has no scene graphs.")
    if "predicted_scene_graph" not in known:
        log.warning("A rebuild has no predicted scene graphs, so pred_scene_graph_seq is empty.")
    benchmark = "clove-scene" if "answer_scope" in known else "clove-function"
    for task in tasks:
        letter = manifest.tasks[task]
        for role, ours in (("train", "train"), ("test", split)):
            rows = manifest._arrow(ours, filters=[("task", "==", task)]).to_pylist()
            records = [
                _record(row) | {"stage": stage(benchmark, task, letter), "set_name": SPLITS[role]} for row in rows
            ]
            name = file_name(benchmark, task, letter, role)
            if len(Path(name).parts) != 2:
                raise CvbError(f"The task {task!r} cannot be part of a file's name.")
            with new_file(out / "json" / name) as draft:
                draft.write_bytes(msgspec.json.encode(records))


def _record(row: dict[str, Any]) -> dict[str, Any]:
    image, tokens = row["image_id"].rpartition(":")[2], row.get("ocr_tokens") or []
    return {
        "question_id": row["question_id"],
        "question": row["question"],
        "answer": row["answer"],
        "answers": row["answers"] * 10 if len(row["answers"]) == 1 else row["answers"],
        "image_id": image,
        "image_source": "textvqa" if row["source"] == "textvqa" else "vg",
        "feature_path": f"{image}.npy",
        "gt_scene_graph_seq": [phrase + SEPARATOR for phrase in row["scene_graph"]],
        "gt_scene_graph_mask": row["scene_graph_mask"],
        "pred_scene_graph_seq": [phrase + SEPARATOR for phrase in row.get("predicted_scene_graph") or ()],
        "program": row.get("program") or [],
        "raw_question_type": {},
        "gqa_question": row["source"] == "gqa",
        "supporting_fact": [{"triplet": triplet} for triplet in row.get("facts") or ()],
        "ocr": tokens,
        "ocr_tokens": tokens,
        "ocr_info": [
            {"word": word, "bounding_box": _box(*corners)}
            for word, corners in zip(tokens, row.get("ocr_boxes") or (), strict=False)
        ],
    }


def _box(left: float, top: float, right: float, bottom: float) -> dict[str, float]:
    return {"top_left_x": left, "top_left_y": top, "width": right - left, "height": bottom - top}
