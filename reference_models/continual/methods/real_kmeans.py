"""Real-kmeans: replays real samples, chosen as the nearest to the centres of clusters."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from reference_models.continual.memory import groups_in_turn
from reference_models.data.samples import Sample
from reference_models.features.store import Array
from reference_models.interfaces.method import Method, Stage
from reference_models.interfaces.stored_size import Stored
from reference_models.interfaces.vqa_model import VqaModel
from reference_models.storage.json_files import read_lines, write_lines

_MEMORY = "memory.jsonl"
_TIE = 1e-4  # the relative difference below which two distances are equal


class RealKmeans(Method):
    needs = ("sample_embeddings",)

    def before_task(self, stage: Stage, model: VqaModel) -> Sequence[Sample]:
        kept = read_lines(stage.earlier[-1].folder / _MEMORY) if stage.earlier else []
        by_id = {(one.task, one.question_id): one for earlier in stage.earlier for one in earlier.samples}
        self._memory = [by_id[record["task"], record["question_id"]] for record in kept]
        return self._memory

    def stored_between_tasks(self, stage: Stage, model: VqaModel) -> Stored:
        return self._memory

    def after_task(self, stage: Stage, model: VqaModel) -> None:
        def embed(batch: Any) -> torch.Tensor:
            """A copy, since a model may give a view that keeps all the batch's activations in memory."""
            return model.sample_embeddings(batch).to("cpu", torch.float32, copy=True)

        with torch.inference_mode():
            embeddings = torch.cat(list(stage.map_batches(embed, stage.samples)))
        rng, settings = stage.random("memory"), stage.settings.memory
        size = settings.samples or int(settings.share * len(stage.samples))
        part, groups, new = size // stage.number, np.array([sample.group for sample in stage.samples]), []
        for number, group in enumerate(names := np.unique(groups)):
            indices, count = np.flatnonzero(groups == group), len(range(number, part, len(names)))
            new += [stage.samples[at] for at in indices[nearest_to_centres(embeddings.numpy()[indices], count, rng)]]
        if settings.samples:
            shuffled = rng.sample(self._memory, len(self._memory))
            by_task = ([one for one in shuffled if one.task == earlier.task] for earlier in stage.earlier)
            old = [one for samples in by_task for one in groups_in_turn(samples)[:part]]
        else:
            old = rng.sample(self._memory, min(size - len(new), len(self._memory)))
        write_lines(stage.folder / _MEMORY, [{"task": one.task, "question_id": one.question_id} for one in new + old])


def nearest_to_centres(points: Array, clusters: int, rng: random.Random) -> list[int]:
    """The indices of the points nearest to the centres that k-means finds. Two centres may share one."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import euclidean_distances

    if not (clusters := min(clusters, len(points))):
        return []
    centres = KMeans(clusters, random_state=rng.getrandbits(31)).fit(points).cluster_centers_
    distances = euclidean_distances(points.astype(np.float64), centres.astype(np.float64))
    # Both points of a cluster of two are equally near. The first is taken, whatever the rounding.
    is_nearest = distances <= distances.min(axis=0) * (1 + _TIE)
    return sorted(set(is_nearest.argmax(axis=0).tolist()))
