"""Every continual method on both miniature settings, with the `tiny` preset and three seeds.

Usage: continual_table.py FOLDER [SETTING]... It resumes, and prints one table per setting.
"""

import sys
from pathlib import Path

import benchmark_builder as cvb
import reference_models

METHODS = ["finetune", "sgp", "offline", "ewc", "mas", "lamol-m", "vqg-replay", "real-rnd", "real-kmeans"]
SEEDS = range(3)

folder = Path(sys.argv[1])
for setting in sys.argv[2:] or ["clove-scene", "clove-function"]:
    manifest = cvb.build(setting, sample=True, out=folder / "manifests" / setting)
    for method in METHODS:
        for seed in SEEDS:
            reference_models.train(method, manifest, folder / setting / f"{method}-{seed}", preset="tiny", seed=seed)
    print(f"\n{setting}\n\n{cvb.write_report(folder / setting, folder / f'{setting}.md').read_text()}")
