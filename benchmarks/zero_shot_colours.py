"""How often a zero-shot colour is one that GQA's annotators gave, on their boxes that fill 2% of the image or more.

Usage: zero_shot_colours.py SOURCES [SIDE]
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from reference_models.features.siglip import Siglip

torch.set_grad_enabled(False)
gqa, siglip = Path(sys.argv[1]) / "gqa", Siglip("google/siglip-base-patch16-224", *map(int, sys.argv[2:]))
colours, right, given = set(siglip.concepts["colours"]), [], Counter()
for key, graph in (item for file in gqa.glob("*_sceneGraphs.json") for item in json.loads(file.read_bytes()).items()):
    size = np.array([graph["width"], graph["height"]])
    things = [one for one in graph["objects"].values() if one["name"] in siglip.concepts["things"]]
    things = [one for one in things if colours & set(one["attributes"]) and one["w"] * one["h"] > 0.02 * size.prod()]
    if things:
        boxes = np.array([[one["x"], one["y"], one["x"] + one["w"], one["y"] + one["h"]] for one in things])
        patches = siglip.patches([Image.open(gqa / f"images/{key}.jpg").convert("RGB")])
        labels = siglip.labels([one["name"] for one in things], *siglip.within(patches, [boxes / np.tile(size, 2)]))
        right += [label.partition("|")[0] in one["attributes"] for label, one in zip(labels, things, strict=True)]
        given.update(colour for one in things for colour in colours & set(one["attributes"]))
[(commonest, count)] = given.most_common(1)
print(f"{len(right)} boxes: {np.mean(right):.1%} right; always {commonest}: {count / len(right):.1%}")
