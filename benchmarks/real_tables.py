"""The `small` preset on real questions and images, beside its controls.

Usage: real_tables.py SOURCES FOLDER [BENCHMARK]... It resumes, and prints one table per benchmark.
"""

import sys
from pathlib import Path

import benchmark_builder as cvb
import reference_models

SEEDS = range(1)
BUILDS = {
    "vqacl": {},
    "clove-function": {"tasks": "oarls"},
    "vqg23": {"settings": {"photos.required": True, "episodes.queries": 14}},
}
METHODS = {
    "vqacl": ["finetune", "ewc", "mas", "sgp", "real-rnd", "offline"],
    "clove-function": ["offline"],
    "vqg23": ["meta-fsvqg"],
}
SETTINGS = {"vqg23": {"adaptation.episodes": 126}}

sources, folder = map(Path, sys.argv[1:3])
for name in sys.argv[3:] or BUILDS:
    manifest, paths = cvb.build(name, sources=sources, out=folder / "manifests" / name, **BUILDS[name]), []
    for method in METHODS[name]:
        for seed in SEEDS:
            paths.append(run := folder / name / f"{method}-{seed}")
            options = {"preset": "small", "seed": seed, "label": method, "settings": SETTINGS.get(name)}
            reference_models.train(method, manifest, run, **options)
            if method in ("offline", "meta-fsvqg"):
                paths.append(control := run / f"predictions-{name}-test-shuffled.jsonl")
                if not control.exists():
                    reference_models.predict(run, shuffle_images=True, out=control)
    print(f"\n{name}\n\n{cvb.write_report(paths, folder / f'{name}.md').read_text()}")
