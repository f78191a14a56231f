"""The settings that only spare memory. They do not tell one run from another, so they may change on resuming.

Another value changes results by rounding and by other random draws, as another device does.
"""

from collections.abc import Mapping
from typing import Any

# Reports pass over the same ones, which `benchmark_builder.scoring.reading.run_folders` lists.
_OF_ANY_RUN = (
    "training.accumulation",
    "training.eval_batch_size",
    "model.gradient_checkpointing",
    "replay.batch_size",
    "features.batch_size",
    "meta.at_once",
    "adaptation.at_once",
)
_SIZES = ("model.image_size", "model.shots", "pretraining.batch_size", "method.features")  # which change the results
_WITHOUT_META_TRAINING = ("selfsup-fsvqg", "iq", "c3vqg", "iqan")  # but with the section `meta`


def memory_settings(method: str) -> tuple[str, ...]:
    """Their dotted names, for a run of this method. In a user's class, `model.batch_size` could mean anything."""
    return (*_OF_ANY_RUN, "model.batch_size") if method == "vlm" else _OF_ANY_RUN


def without_memory_settings(settings: Mapping[str, Any], method: str, prefix: str = "") -> dict[str, Any]:
    """A copy of nested or dotted settings without them, and without the tables that held nothing else."""
    kept = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            if table := without_memory_settings(value, method, f"{prefix}{key}."):
                kept[key] = table
        elif prefix + key not in memory_settings(method):
            kept[key] = value
    return kept


def remedy(settings: Mapping[str, Any], method: str, is_training: bool) -> str:
    """What to tell a user whose run has too little memory. `settings` are the run's, by dotted name.

    A setting can help only in training. Answering has gone down to one sample at a time before it fails.
    """
    sizes = [name for name in _SIZES if name in settings]
    last_resort = (
        f"free the device's memory, or start a run in another --out with a smaller {' or '.join(['model', *sizes])}."
    )
    changes = []
    if settings.get("training.accumulation", 1) < settings.get("training.batch_size", 1):
        changes.append(f"raise training.accumulation (now {settings['training.accumulation']})")
    if settings.get("model.gradient_checkpointing") is False:
        changes.append("turn on model.gradient_checkpointing")
    if "training.eval_batch_size" in settings and settings["training.eval_batch_size"] > 1:
        changes.append(f"lower training.eval_batch_size (now {settings['training.eval_batch_size']})")
    if settings.get("meta.at_once", 1) != 1 and method not in _WITHOUT_META_TRAINING:
        changes.append(f"lower meta.at_once (now {settings['meta.at_once'] or 'automatic'})")
    if not changes or not is_training:
        return f"No setting can spare more, so {last_resort}"
    return f"Run the command again to go on, with --set to {', or '.join(changes)}. Otherwise {last_resort}"
