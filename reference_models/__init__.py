"""The papers' models. They use only the public API of `benchmark_builder`, and need the `models` extra.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from benchmark_builder import CvbError

if TYPE_CHECKING:
    from reference_models.continual.dataset import QuestionDataset
    from reference_models.continual.method import Method, Stage
    from reference_models.continual.samples import Sample
    from reference_models.sweeps import sweep
    from reference_models.training import extract_features, predict, train

__all__ = ["Method", "QuestionDataset", "Sample", "Stage", "extract_features", "predict", "sweep", "train"]

# Imported on first use, so that `cvb --help` does not wait for torch.
_HOMES = {
    "Method": "continual.method",
    "QuestionDataset": "continual.dataset",
    "Sample": "continual.samples",
    "Stage": "continual.method",
    "extract_features": "training",
    "predict": "training",
    "sweep": "sweeps",
    "train": "training",
}
_EXTRA = {"safetensors", "timm", "tokenizers", "torch", "torchvision", "transformers"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] not in _EXTRA:
                raise
            raise CvbError("The reference models need the `models` extra: pip install 'cvb[models]'") from None
