"""Feature extraction, from decoded images of 640 by 480 pixels."""

from types import SimpleNamespace

import numpy as np
from PIL import Image

from benchmarks.gpu_check import stand_ins
from reference_models.continual import run as continual
from reference_models.features.extracting import extractor
from reference_models.fewshot import run as fewshot

_ANY = SimpleNamespace(name="any")


def measure(table, folder, paper, changes):
    if paper:
        siglip, resnet = stand_ins.siglip(folder), stand_ins.resnet(folder, "resnet152.tv_in1k")
        # An untrained detector is sure of nothing, so every region is labelled, whatever its confidence.
        detr = {"features.detector": stand_ins.detr(folder), "features.attributes": siglip, "features.confidence": 0}
        chosen = {
            "DETR with SigLIP's attributes": continual.feature_settings(None, _ANY, "paper", detr, False),
            "SigLIP, as in `small`": continual.feature_settings(
                None, _ANY, "small", {"features.detector": f"siglip:{siglip}"}, False
            ),
            "ResNet-152": fewshot.feature_settings(None, _ANY, "paper", {"features.backbone": resnet}, False),
        }
    else:
        chosen = {"Grid": continual.feature_settings(None, _ANY, "tiny", {"features.batch_size": 2}, False)}
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8))
    for name, settings in chosen.items():
        extract, batch = extractor(settings), ([image] * settings.batch_size, [np.zeros((0, 4))] * settings.batch_size)
        assert all(np.isfinite(regions.features).all() for regions in extract(*batch))
        with table.timing(f"{name}, features", 4 * settings.batch_size, "images"):
            for _ in range(4):
                extract(*batch)
