"""A continual method of your own: replay the samples that the model found hardest.

Usage: own_method.py MANIFEST OUT
"""

import json
import sys

import torch

import reference_models


class HardestReplay(reference_models.Method):
    def after_task(self, stage, model):
        with torch.no_grad():
            losses = torch.stack([model.loss(batch) for batch in stage.batches(stage.samples, size=1)])
        # On disk, because a resumed run skips the finished stages.
        (stage.folder / "hardest.json").write_text(json.dumps(losses.argsort(descending=True).tolist()))

    def before_task(self, stage, model):
        samples = []
        for earlier in stage.earlier:
            hardest = json.loads((earlier.folder / "hardest.json").read_text())
            samples += [earlier.samples[at] for at in hardest[: stage.quota(stage.settings.memory.share, earlier)]]
        return samples


if __name__ == "__main__":
    print(reference_models.train(HardestReplay, *sys.argv[1:], preset="tiny"))
