"""Has a model answer questions, in batches and resumably, and writes the predictions."""

import hashlib
import shutil
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn

from benchmark_builder import CvbError
from benchmark_builder.runs.settings import without_memory_settings
from reference_models.data.samples import CutText, Sample
from reference_models.devices import processes
from reference_models.devices.out_of_memory import ShrinkingBatches
from reference_models.devices.runtime import attention_backends, log, mixed_precision, seed_of
from reference_models.interfaces.answerer import Answerer
from reference_models.interfaces.context import Context
from reference_models.interfaces.outputs import REPEATED_OUTPUTS, Repeatable, checked_texts
from reference_models.presets import as_json
from reference_models.storage.checkpoints import checksum, trained_weights
from reference_models.storage.json_files import read_lines, write_lines
from reference_models.storage.resumable import resumable_map

_MOST_FILES = 50  # of finished answers. An interruption thus loses a fiftieth of the work, or one batch.

_Line = str | dict[str, str]  # an answer in the file of a finished part: its text, or {"cut": text} for a `CutText`


@runtime_checkable
class _KeepsReplies(Protocol):
    """A model with this method, as a served model, takes all samples at once and keeps its own unfinished work."""

    def answer_keeping_replies(self, samples: Sequence[Sample], folder: Path) -> list[dict[str, str] | None]:
        """Return the fields of each sample's prediction, or None for a sample to leave out. Work waits in `folder`."""


def answer(model: Answerer, samples: Sequence[Sample], batch_size: int) -> list[str]:
    """Return the model's answer to each sample, and leave a torch module in evaluation mode.

    If memory runs out, the batches become smaller.
    """
    return _answer(model, samples, ShrinkingBatches(batch_size, "answering"))


def _answer(model: Answerer, samples: Sequence[Sample], batches: ShrinkingBatches) -> list[str]:
    def generate(batch: Sequence[Sample]) -> list[str]:
        return checked_texts(model.generate(batch), len(batch), model, "sample")

    if isinstance(model, nn.Module):
        model.eval()
    with torch.no_grad(), attention_backends(), mixed_precision():
        return [text for texts in batches.map(generate, samples) for text in texts]


def write_answers(
    model: Answerer, samples: Sequence[Sample], context: Context, label: dict[str, Any], out: Path
) -> None:
    """Write a prediction for each sample, with the `label` added. Finished parts wait beside `out` until the end."""
    label = label | dict(context.marks)
    if isinstance(model, _KeepsReplies):
        _write_replies(model, samples, context, label, out)
        return
    batches = ShrinkingBatches(context.settings.training.eval_batch_size, "answering")
    order = list(range(len(samples)))
    if model.answers_by_image:
        order.sort(key=lambda index: samples[index].image_path or "")
    ordered_samples = [samples[index] for index in order]
    digest = _digest(model, ordered_samples, context, out)
    folder = out.with_name(f".predictions-{digest}")
    with processes.main_first():
        part_size = _part_size(folder, len(samples), batches.size)
    parts = [ordered_samples[start : start + part_size] for start in range(0, len(samples), part_size)]

    def answer_part(part: Sequence[Sample]) -> list[list[_Line]]:
        torch.manual_seed(seed_of(context.seed, part[0].question_id))
        return [[_as_line(text) for text in _answer(model, part, batches)]]

    files = [[folder / f"{number}.jsonl"] for number in range(len(parts))]
    lines_by_part = resumable_map(answer_part, parts, files, "Answering", " parts")
    if not processes.rank():
        lines = [line for part_lines in lines_by_part for line in part_lines]
        _warn_of_cut_answers(model, lines, out)
        line_by_index = dict(zip(order, lines, strict=True))
        predictions = (_prediction(sample, line_by_index[index], label) for index, sample in enumerate(samples))
        write_lines(out, predictions)
        shutil.rmtree(folder, ignore_errors=True)
    processes.wait()


def _write_replies(
    model: _KeepsReplies, samples: Sequence[Sample], context: Context, label: dict[str, Any], out: Path
) -> None:
    """Write the predictions of a model that keeps its own replies. If any is left out, the rest are a subset."""
    digest = _digest(model, samples, context, out)
    folder = out.with_name(f".predictions-{digest}")
    replies = model.answer_keeping_replies(samples, folder)
    if None in replies:
        label = label | {"subset": True}
    predictions = []
    for sample, fields in zip(samples, replies, strict=True):
        if fields is not None:
            predictions.append({"question_id": sample.question_id, "task": sample.task} | fields | label)
    write_lines(out, predictions)
    shutil.rmtree(folder, ignore_errors=True)


def repeatable_answers(model: Answerer, samples: Sequence[Sample], context: Context, file: Path) -> Repeatable:
    """Return some of the answers that `write_answers` has written to `file` for these samples, to be repeated.

    They are whole batches from the first to the last, so that they cover several tasks and have their earlier padding.
    """
    stored = {(line["task"], line["question_id"]): line["answer"] for line in read_lines(file)}
    answered = [sample for sample in samples if (sample.task, sample.question_id) in stored]
    if not answered:
        raise CvbError(f"{file} is damaged: it answers none of the run's questions.")
    if model.answers_by_image:
        answered.sort(key=lambda sample: sample.image_path or "")
    size = context.settings.training.eval_batch_size
    batches = [answered[start : start + size] for start in range(0, len(answered), size)]
    gaps = ceil(REPEATED_OUTPUTS / size)
    numbers = sorted({index * (len(batches) - 1) // gaps for index in range(gaps + 1)})
    chosen = [batches[number] for number in numbers]

    def write_again(attempt: int) -> list[str]:
        texts = []
        for batch in chosen:
            torch.manual_seed(seed_of(context.seed + attempt, batch[0].question_id))
            texts += answer(model, batch, size)
        return texts

    return Repeatable([stored[sample.task, sample.question_id] for batch in chosen for sample in batch], write_again)


def _as_line(text: str) -> _Line:
    if isinstance(text, CutText):
        return {"cut": str(text)}
    return text


def _prediction(sample: Sample, line: _Line, label: dict[str, Any]) -> dict[str, Any]:
    text = line["cut"] if isinstance(line, dict) else line
    return {"question_id": sample.question_id, "task": sample.task, "answer": text} | label


def _warn_of_cut_answers(model: Answerer, lines: Sequence[_Line], out: Path) -> None:
    cut_count = sum(isinstance(line, dict) for line in lines)
    if cut_count:
        log.warning(
            f"{cut_count:,} of {len(lines):,} answers were cut before they ended, in {out}. "
            f"For longer ones, set a higher {model.length_setting} in a new run."
        )


def _digest(model: object, samples: Sequence[Sample], context: Context, out: Path) -> str:
    """Return a hash that tells this work from any other work that may have been left unfinished beside `out`."""
    place = "" if isinstance(model, _KeepsReplies) else str(context.folder.resolve())  # paid replies survive a move
    run = [out.name, place, context.seed, context.manifest.fingerprint, context.inputs_digest]
    settings = without_memory_settings(as_json(context.settings), method="")
    weights = trained_weights(model) if isinstance(model, nn.Module) else {}
    digest = hashlib.sha256(repr([run, settings, checksum(weights)]).encode())
    for sample in samples:
        digest.update(repr([sample, sample.manifest is None]).encode())
        if sample.choices or sample.hint or sample.wording != "bare":
            digest.update(repr([sample.choices, sample.hint, sample.wording]).encode())
    return digest.hexdigest()[:12]


def _part_size(folder: Path, samples: int, batch_size: int) -> int:
    """Return how many answers go into each file. Work that has begun keeps its size, even with another batch size."""
    first_file = folder / "0.jsonl"
    if first_file.exists():
        return len(read_lines(first_file))
    for file in folder.glob("*.jsonl"):  # of other processes. Without the first, nothing says where these begin.
        file.unlink()
    batches_per_file = ceil(samples / batch_size / _MOST_FILES)
    return max(1, batch_size * batches_per_file)


def protocol(context: Context) -> dict[str, Any]:
    """Return the keys that mark a prediction as following the novel-composition protocol, or none if it does not."""
    group = context.settings.training.novel_group
    if group and "group" in context.manifest.columns():
        return {"novel_group": group}
    return {}
