"""Every few-shot model on the miniature VQG-23, with the `tiny` preset and three seeds.

Usage: fewshot_table.py FOLDER. It resumes, and prints the table.
"""

import sys
from pathlib import Path

import benchmark_builder as cvb
import reference_models

METHODS = ["meta-fsvqg", "meta-fsvqg-noss", "selfsup-fsvqg", "iq", "c3vqg", "iqan", "meta-iqan"]
VARIANTS = {"untrained": {"meta.epochs": 0}, "oracle": {"adaptation.selection": "best-test-cider"}}
SEEDS = range(3)

folder = Path(sys.argv[1])
manifest = cvb.build("vqg23", sample=True, out=folder / "manifests" / "vqg23")
runs = {method: (method, {}) for method in METHODS} | {name: ("meta-fsvqg", one) for name, one in VARIANTS.items()}
for seed in SEEDS:
    for name, (method, settings) in runs.items():
        out = folder / "vqg23" / f"{name}-{seed}"
        reference_models.train(method, manifest, out, preset="tiny", seed=seed, settings=settings)
print(cvb.write_report(folder / "vqg23", folder / "vqg23.md").read_text())
