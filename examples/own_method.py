"""A continual method of your own: replay the samples that the model found hardest.

Usage: own_method.py MANIFEST OUT
"""

import json
import sys

import torch

import reference_models


class HardestReplay(reference_models.Method):
    def after_task(self, stage, model):
        """Save the indices of the task's samples, from the highest loss to the lowest."""
        with torch.no_grad():
            losses = torch.stack([model.loss(batch) for batch in stage.batches(stage.samples, size=1)])
        # The indices go on disk, because a resumed run skips the finished stages.
        (stage.folder / "hardest.json").write_text(json.dumps(losses.argsort(descending=True).tolist()))

    def before_task(self, stage, model):
        """Return the hardest samples of each earlier task, which are trained on with the new task's."""
        samples = []
        for earlier in stage.earlier:
            hardest = json.loads((earlier.folder / "hardest.json").read_text())
            samples += [earlier.samples[at] for at in hardest[: stage.quota(stage.settings.memory.share, earlier)]]
        return samples


if __name__ == "__main__":
    print(reference_models.train(HardestReplay, *sys.argv[1:], preset="tiny"))
