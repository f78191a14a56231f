"""Has a model answer questions, in batches and resumably, and writes the predictions."""

import hashlib
import shutil
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import torch

from benchmark_builder import CvbError
from reference_models.data.samples import CutText, Sample
from reference_models.devices import processes
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import attention_backends, log, mixed_precision, seed_of
from reference_models.interfaces.context import Context
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.presets import as_json
from reference_models.settings.memory import without_memory_settings
from reference_models.storage.checkpoints import checksum, trained_weights
from reference_models.storage.json_files import read_lines, write_lines
from reference_models.storage.resumable import resumable_map

_MOST_FILES = 50  # of finished answers. An interruption thus loses a fiftieth of the work, or one batch.


def answer(model: VqaModel, samples: Sequence[Sample], batch_size: int) -> list[str]:
    """The model's answer to each sample, in smaller batches if memory runs out. It is left in evaluation mode."""
    return _answer(model, samples, ShrinkingBatches(batch_size, "answering"))


def _answer(model: VqaModel, samples: Sequence[Sample], batches: ShrinkingBatches) -> list[str]:
    def generate(some: Sequence[Sample]) -> list[str]:
        found = model.generate(some)
        if isinstance(found, str) or len(found) != len(some) or not all(isinstance(one, str) for one in found):
            raise CvbError(f"{type(model).__name__}.generate must return one string for each sample.")
        return found

    model.eval()
    with torch.no_grad(), attention_backends(), mixed_precision():
        return [text for found in batches.map(generate, samples) for text in found]


def write_answers(
    model: VqaModel, samples: Sequence[Sample], context: Context, label: dict[str, Any], out: Path
) -> None:
    """Write a prediction for each sample, with the `label` added. Finished parts wait beside `out` until the end."""
    batches = ShrinkingBatches(context.settings.training.eval_batch_size, "answering")
    label = label | dict(context.marks)
    order = list(range(len(samples)))
    if model._answers_by_image:
        order.sort(key=lambda at: samples[at].image_path or "")
    folder = out.with_name(f".predictions-{_digest(model, [samples[at] for at in order], context, out)}")
    with processes.main_first():
        step = _part_size(folder, len(samples), batches.size)
    parts = [[samples[at] for at in order[start : start + step]] for start in range(0, len(samples), step)]

    def answer_part(part: Sequence[Sample]) -> list[list[str | dict[str, str]]]:
        torch.manual_seed(seed_of(context.seed, part[0].question_id))
        return [[{"cut": str(text)} if isinstance(text, CutText) else text for text in _answer(model, part, batches)]]

    files = [[folder / f"{number}.jsonl"] for number in range(len(parts))]
    found = [one for part in resumable_map(answer_part, parts, files, "Answering", " parts") for one in part]
    if not processes.rank():
        answers = [one["cut"] if isinstance(one, dict) else one for one in found]
        if cut := sum(isinstance(one, dict) for one in found):
            log.warning(
                f"{cut:,} of {len(found):,} answers were cut before they ended, in {out}. "
                f"For longer ones, set a higher {model._length_setting} in a new run."
            )
        pairs = ((samples[at], text) for at, text in sorted(zip(order, answers, strict=True)))
        write_lines(
            out, ({"question_id": one.question_id, "task": one.task, "answer": text} | label for one, text in pairs)
        )
        shutil.rmtree(folder, ignore_errors=True)
    processes.wait()


def _digest(model: VqaModel, samples: Sequence[Sample], context: Context, out: Path) -> str:
    """Text that tells this work from any other that may have been left unfinished beside `out`."""
    run = [out.name, str(context.folder.resolve()), context.seed, context.manifest.fingerprint, context.inputs_digest]
    settings = without_memory_settings(as_json(context.settings), method="")
    digest = hashlib.sha256(repr([run, settings, checksum(trained_weights(model))]).encode())
    for sample in samples:
        digest.update(repr([sample, sample.manifest is None]).encode())
    return digest.hexdigest()[:12]


def _part_size(folder: Path, samples: int, batch_size: int) -> int:
    """How many answers go into each file. Work that has begun keeps its number, though the batch size has changed."""
    if (first := folder / "0.jsonl").exists():
        return len(read_lines(first))
    for file in folder.glob("*.jsonl"):  # of other processes. Without the first, nothing says where these begin.
        file.unlink()
    return batch_size * ceil(samples / batch_size / _MOST_FILES) or 1


def protocol(context: Context) -> dict[str, Any]:
    """The keys by which a prediction says that it follows the novel-composition protocol, if it does."""
    group = context.settings.training.novel_group
    return {"novel_group": group} if group and "group" in context.manifest.columns() else {}
