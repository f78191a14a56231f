"""SmolVLM-256M on a few real questions and episodes, untrained, beside its controls.

Usage: smolvlm.py SOURCES FOLDER. It resumes.
"""

import sys
from pathlib import Path

import benchmark_builder as cvb
import reference_models

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

sources, folder = map(Path, sys.argv[1:3])


def report(manifest, run):
    """Prints the run beside its control with shuffled images."""
    control = run / f"predictions-{manifest.path.name}-test-shuffled.jsonl"
    if not control.exists():
        reference_models.predict(run, shuffle_images=True, out=control)
    print(cvb.write_report([run, control], folder / f"{manifest.path.name}.md").read_text(), flush=True)


vqacl = cvb.build("vqacl", sources=sources, out=folder / "vqacl")
reference_models.evaluate(MODEL, vqacl, folder / "answers", preset="small", limit=300)
report(vqacl, folder / "answers")

vqg = cvb.build(
    "vqg23", sources=sources, out=folder / "vqg23", settings={"images.required": True, "episodes.queries": 14}
)
reference_models.evaluate(MODEL, vqg, folder / "questions", preset="small", limit=2)
report(vqg, folder / "questions")
