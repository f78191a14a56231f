"""The names of the files in a run's folder. `RUN_FILE` is in `core.folders`, because manifests need it too."""

from pathlib import Path

PREDICTIONS_FILE = "predictions.jsonl"
SCORES_FILE = "scores.json"  # written last
MEASURED_FILE = "measured.json"  # in a stage: the method's own figures
VOCABULARY_FILE = "vocabulary.json"
LOSSES_FILE = "losses.jsonl"
LEFT_OUT_FILE = "left-out-rows.jsonl"  # the duplicates of test images, if training has left out any
STAGE_ZERO = Path("stage-0", PREDICTIONS_FILE)  # of the model before training

# This folder says how the run was made. Nothing in it is ever imported or run unasked.
PROVENANCE = Path("provenance")
COMMANDS_FILE = PROVENANCE / "commands.txt"
RECIPE_COPY = PROVENANCE / "recipe.json"  # the manifest's `manifest.json`
CODE_COPIES = PROVENANCE / "code"
SWEEP_COPIES = PROVENANCE / "sweeps"


def finished_stages(folder: Path) -> int:
    """Return the number of stages that the run in `folder` has trained and tested."""
    return len(list(folder.glob(f"stage-[1-9]*/{PREDICTIONS_FILE}")))
