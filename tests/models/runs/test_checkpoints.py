import os
from pathlib import Path

import torch

from benchmark_builder import CvbError
from reference_models.storage.checkpoints import load_tensors, save_tensors

TENSORS = {"a": torch.ones(2, 2, dtype=torch.bfloat16), "step": torch.tensor(3.0), "none": torch.zeros(0, 2)}


def test_no_changed_byte_gives_other_weights_or_a_traceback():
    save_tensors(path := Path("a.safetensors"), TENSORS, losses="[1]")
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            tensors, metadata = load_tensors(path)
        except CvbError:
            refused += 1
        else:
            torch.testing.assert_close(tensors, TENSORS)
            assert metadata["losses"] == "[1]"
    assert refused > 0.9 * len(whole)


def test_its_mode_follows_the_umask():
    old = os.umask(0o027)
    try:
        save_tensors(Path("a.safetensors"), TENSORS)
    finally:
        os.umask(old)
    assert Path("a.safetensors").stat().st_mode & 0o777 == 0o640
