"""Real-kmeans: replays real samples, chosen as the nearest to the centres of clusters."""

from collections.abc import Sequence

import torch

from reference_models.continual.method import Method, Stage
from reference_models.continual.samples import Sample
from reference_models.continual.univqa import UniVQA
from reference_models.json_files import read_lines, write_lines

_MEMORY = "memory.jsonl"


class RealKmeans(Method):
    def before_task(self, stage: Stage, model: UniVQA) -> Sequence[Sample]:
        kept = read_lines(stage.earlier[-1].folder / _MEMORY) if stage.earlier else []
        by_id = {(one.task, one.question_id): one for earlier in stage.earlier for one in earlier.samples}
        self._memory = [by_id[record["task"], record["question_id"]] for record in kept]
        return self._memory

    def after_task(self, stage: Stage, model: UniVQA) -> None:
        from sklearn.cluster import KMeans

        with torch.inference_mode():
            summaries = torch.cat([model.encode(batch).summary for batch in stage.batches(stage.samples)]).cpu().numpy()
        rng, size = stage.random("memory"), int(stage.settings.memory.share * len(stage.samples))
        new = []
        if clusters := min(size // stage.number, len(summaries)):
            distances = KMeans(clusters, random_state=rng.getrandbits(31)).fit_transform(summaries)
            new = [stage.samples[at] for at in sorted(set(distances.argmin(axis=0)))]
        memory = new + rng.sample(self._memory, min(size - len(new), len(self._memory)))
        write_lines(stage.folder / _MEMORY, [{"task": one.task, "question_id": one.question_id} for one in memory])
