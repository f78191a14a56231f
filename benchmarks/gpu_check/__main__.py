"""Trains and decodes every model briefly, compares it with the CPU, and projects the hours of the papers' tables.

On a GPU the models have the `paper` preset's size, and on a CPU the `tiny` preset's. Nothing is downloaded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu_check import continual, features, fewshot, other_models
from benchmarks.gpu_check.measuring import GPU, Table

PARTS = {"features": features, "continual": continual, "other-models": other_models, "fewshot": fewshot}
SWEEPS = {"continual": "clove-table", "fewshot": "vqg-table"}

parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
parser.add_argument("--only", choices=PARTS)
parser.add_argument("--profile", action="store_true", help="count an update's kernels, and the time that they fill")
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the --only family")
given = parser.parse_args()
if given.set and not given.only:
    parser.error("--set needs --only")

print(f"{torch.cuda.get_device_name() if GPU else 'CPU, at the tiny size'}, torch {torch.__version__}\n")
print("| Work | Rate | Peak memory | |\n|---|--:|--:|---|")
table, parts = Table(given.profile), [given.only] if given.only else list(PARTS)
for name in parts:
    with tempfile.TemporaryDirectory() as folder, table.trying(name):
        PARTS[name].measure(table, Path(folder), GPU, dict(pair.split("=", 1) for pair in given.set))
if table.failures:
    sys.exit("\n".join(["These failed, or differ from the CPU:", *table.failures]))
for name in filter(SWEEPS.get, parts):
    hours = PARTS[name].hours(table.rates)
    print(f"\n`cvb sweep {SWEEPS[name]}`, one run at a time at these rates: {hours:.0f} hours")
