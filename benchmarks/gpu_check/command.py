"""Checks cvb on a GPU: real runs that are interrupted and resumed, their memory and precision, and then their rates.

On a GPU the models have the `paper` preset's size, and on a CPU a tiny one. Nothing is downloaded.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

from benchmarks.gpu_check import continual, features, fewshot, memory, other_models, precision, runs
from benchmarks.gpu_check.measuring import Table
from benchmarks.gpu_check.workspace import Workspace

# Each has `checks(workspace)`, which yields names and functions of the table. Those that look for faults come first.
PARTS = {
    "runs": runs,
    "memory": memory,
    "precision": precision,
    "features": features,
    "continual": continual,
    "other-models": other_models,
    "fewshot": fewshot,
}
SWEEPS = {"continual": "clove-table", "fewshot": "vqg-table"}


def main(arguments=None):
    """Run the checks that the command line chooses. Exits with a non-zero status if any has failed."""
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.set and not given.only:
        parser.error("--set needs --only")
    if not all("=" in pair for pair in given.set):
        parser.error("--set takes KEY=VALUE")
    changes = dict(pair.split("=", 1) for pair in given.set)

    with tempfile.TemporaryDirectory() as folder, mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
        workspace = Workspace(Path(folder), torch.cuda.is_available() and not given.tiny, changes)
        every = {f"{part}/{name}": check for part in PARTS for name, check in PARTS[part].checks(workspace)}
        for start in given.only:
            if not any(name.startswith(start) for name in every):
                parser.error(f"no check's name begins with {start!r}: see --list")
        chosen = [name for name in every if not given.only or name.startswith(tuple(given.only))]
        if given.list:
            print(*chosen, sep="\n")
            return

        device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
        print(f"{device}, at the {'paper' if workspace.is_full_size else 'tiny'} size, torch {torch.__version__}\n")
        print("| Work | Rate | Peak memory | |\n|---|--:|--:|---|")
        table = Table(given.profile)
        for name in chosen:
            table.run(name, every[name])

    for part, sweep in SWEEPS.items():
        if all(name in table.passed for name in every if name.startswith(f"{part}/")):
            print(
                f"\n`cvb sweep {sweep}`, one run at a time at these rates: {PARTS[part].hours(table.rates):.0f} hours"
            )
    print(f"\n{len(table.passed)} passed, {len(table.failures)} failed, {len(table.skipped)} skipped")
    if table.failures:
        sys.exit("\n".join(["These checks failed:", *table.failures]))


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "--only",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help=f"only the checks whose names begin so, such as runs/vlm. The parts are {', '.join(PARTS)}.",
    )
    parser.add_argument("--list", action="store_true", help="print the checks' names, and run none")
    parser.add_argument("--tiny", action="store_true", help="use the tiny size on a GPU too")
    parser.add_argument("--profile", action="store_true", help="count an update's kernels, and the time that they fill")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the --only checks"
    )
    return parser
