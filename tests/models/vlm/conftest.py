import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from reference_models.models.vlm.model import Vlm
from tests.models.vlm import miniatures

SETTINGS = {
    "dtype": "float32",
    "image_size": 0,
    "max_length": 0,
    "max_new_tokens": 6,
    "decoding": "greedy",
    "instruction": "",
    "lora_rank": 8,
    "lora_alpha": 16.0,
    "lora_dropout": 0.0,
    "lora_modules": [],
    "lora_vision": False,
    "projector_lr": 0.0,
    "gradient_checkpointing": False,
}


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives a family's folder, which is built once. A folder of that name in CVB_TEST_MINIATURES takes its place."""
    built = tmp_path_factory.mktemp("miniatures")
    given = Path(os.environ.get("CVB_TEST_MINIATURES", built)).resolve()

    def folder(family):
        if (given / family).exists():
            return given / family
        if not (built / family).exists():
            miniatures.write(family, built / family)
        return built / family

    return folder


@pytest.fixture(scope="session")
def model_of(folder_of, few):
    """Gives a family's untrained model, outside any run."""
    context = SimpleNamespace(manifest=few, is_training=False, note=lambda **notes: None)

    def model(family, **changes):
        settings = Vlm.Settings(name=str(folder_of(family)), **SETTINGS | changes)
        torch.manual_seed(0)
        return Vlm(settings, context).eval()

    return model
