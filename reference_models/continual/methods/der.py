"""DER++ (Buzzega and others, 2020): replays real samples, to match both their stored scores and their labels.

A sample's scores are stored at the end of its task, and not as it passes through a reservoir.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reference_models.continual.distillation import draw
from reference_models.continual.memory import remembered_of
from reference_models.data.samples import Sample
from reference_models.devices.runtime import to_device
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.settings.types import NonNegative, Positive, Section
from reference_models.storage.checkpoints import load_tensors, save_tensors

_SCORES = "scores.safetensors"


class _FirstChoice(random.Random):
    """Makes `collate` force the same answer for a sample in any batch, so that its scores can be compared."""

    def choice(self, items: Any) -> Any:
        return items[0]


class DerPlusPlus(Method):
    needs = ("scores",)

    class Settings(Section, frozen=True):
        alpha: NonNegative = 0.1  # the weight of the stored scores' mean squared error
        beta: NonNegative = 1.0  # the weight of the replayed samples' own loss
        top_k: Positive = 2000  # the highest scores kept per position, which matters only for a large vocabulary

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        self._stage, self._memory, parts = stage, list[Sample](), []
        for earlier in stage.earlier:
            kept, stored = _kept(stage, earlier), load_tensors(earlier.folder / _SCORES)[0]
            self._memory += kept
            parts.append((stored["scores"][: len(kept)], stored["outputs"][: len(kept)]))
        if self._memory:
            self._scores, self._outputs = _stack(parts)
        return []

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return [*self._memory, self._scores, self._outputs] if self._memory else []

    def extra_loss(self, model: VqaModel, batch: Any) -> Tensor | float:
        if not self._memory:
            return 0.0
        settings, (for_scores, _), (for_labels, rng) = (
            self._stage.settings.method,
            *(draw(self._stage, self._memory) for _ in range(2)),
        )
        labelled = self._stage.batch([self._memory[at] for at in for_labels], rng)
        return settings.alpha * self.score_error(model, for_scores) + settings.beta * model.loss(labelled)

    def score_error(self, model: VqaModel, indices: list[int]) -> Tensor:
        """The mean squared difference between these remembered samples' scores and their stored ones, where real."""
        now = model.scores(self._stage.batch([self._memory[at] for at in indices], _FirstChoice(0)))
        stored, outputs = (to_device(part[indices, : now.shape[1]]) for part in (self._scores, self._outputs))
        real, now = stored.isfinite(), now[:, : stored.shape[1]].float().gather(2, outputs.long())
        return (now - stored).where(real, 0).square().sum() / real.sum().clamp(min=1)

    @torch.no_grad()
    def after_task(self, stage: Stage, model: VqaModel) -> None:
        def best_scores(batch: Any) -> tuple[Tensor, Tensor]:
            scores = model.scores(batch).float()
            best, outputs = scores.topk(min(stage.settings.method.top_k, scores.shape[2]), sorted=False)
            return best.cpu(), outputs.where(best.isfinite(), 0).int().cpu()

        kept = _kept(replace(stage, number=stage.number + 1), stage)
        parts = list(stage.map_batches(best_scores, kept, rng=_FirstChoice(0)))
        scores, outputs = _stack(parts) if parts else (torch.zeros(0, 1, 1), torch.zeros(0, 1, 1, dtype=torch.int32))
        save_tensors(stage.folder / _SCORES, {"scores": scores, "outputs": outputs})


def _kept(stage: Stage, earlier: Stage) -> list[Sample]:
    return remembered_of(stage, earlier, stage.settings.memory.share, stage.settings.memory.samples)


def _stack(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Join pairs of scores and their outputs' numbers, each (samples, positions, k), padding the last two sizes."""
    positions, k = (max(scores.shape[axis] for scores, _ in parts) for axis in (1, 2))

    def pad(part: Tensor, value: float) -> Tensor:
        return functional.pad(part, [0, k - part.shape[2], 0, positions - part.shape[1]], value=value)

    return torch.cat([pad(one, -torch.inf) for one, _ in parts]), torch.cat([pad(one, 0) for _, one in parts])
