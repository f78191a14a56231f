"""Updates per second of UniVQA at the `paper` preset, and the time that six tasks would take. It downloads nothing.

Usage: univqa_rate.py [UPDATES] [KEY=VALUE]... Try training.compile=true on a GPU.

It runs the real trainer on random features and words. A graph has 20 to 140 tokens, as one predicted from detections.
"""

import random
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from reference_models import Method, Sample, Stage, presets
from reference_models.continual import trainer
from reference_models.continual.settings import Settings
from reference_models.continual.univqa import UniVQA
from reference_models.continual.vocabulary import Vocabulary, word_tokenizer
from reference_models.runtime import device

GPU = torch.cuda.is_available()
UPDATES = int(next((word for word in sys.argv[1:] if "=" not in word), 300 if GPU else 2))
WARM_UP, PHOTOS, SEQUENCE = 50 if GPU else 1, 512, 6 * 24_000


class Clock(Method):
    calls = 0

    def extra_loss(self, model, batch):
        self.calls += 1
        if self.calls - WARM_UP in (1, 1 + UPDATES):
            GPU and torch.cuda.synchronize()
            times.append(time.perf_counter())
        return 0.0


def text(least, most):
    return " ".join(rng.choices(words, k=rng.randint(least, most)))


changes = dict(pair.split("=", 1) for pair in sys.argv[1:] if "=" in pair)
changes |= {"model.text_encoder": "", "training.updates": WARM_UP + UPDATES + 1}
settings, rng, times = presets.resolve("continual", "paper", [], changes, Settings), random.Random(0), []
words, maps = [f"w{number}" for number in range(30_000)], torch.rand(PHOTOS, 100, 2052).half().numpy()
features = SimpleNamespace(width=2048, regions=lambda row: np.split(maps[row], [2048], axis=1))
vocabulary = Vocabulary(word_tokenizer(words, ["[CLS]", "[SEP]"]), words[:6182])
samples = [
    Sample("task", text(5, 15), (rng.choice(words[4:6182]),), (text(20, 140),), photo=row) for row in range(PHOTOS)
]
with tempfile.TemporaryDirectory() as folder:
    stage = Stage(1, ["task"], {}, Path(folder), 0, settings, None, features, vocabulary)
    trainer._learn(UniVQA(settings.model, vocabulary, 2048).to(device()), Clock(), stage, samples)
rate = UPDATES / (times[1] - times[0])
card = torch.cuda.get_device_name() if GPU else "CPU"
print(f"{card}: {rate:.3g} updates a second; six tasks in {SEQUENCE / rate / 3600:.1f} h")
