"""The simulated GPU refuses what CUDA refuses, and allows what CUDA allows."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import CheckpointError, checkpoint

from tests.gpu.simulated_gpu import DeviceError, simulated_gpu

# Expressions in which `gpu` and `host` are matrices of 2 by 2 ones, and `rows` is a host tensor of two indices.
REFUSED = [
    "gpu + host",
    "host * gpu",
    "gpu @ host",
    "gpu[0] + host.T[0]",
    "gpu.exp().sum(0) + host[0]",
    "gpu + gpu.cpu()",
    "gpu + torch.zeros(2)",
    "gpu + torch.zeros_like(gpu, device='cpu')",
    "gpu + torch.tensor([gpu.sum(), gpu.sum()])",
    "gpu + host.new_tensor([1, 2])",
    "gpu + torch.from_numpy(np.ones(2))",
    "deepcopy(gpu) + host",
    "nn.Linear(2, 2)(gpu)",
    "nn.Linear(2, 2).to('cuda')(host)",
    "functional.embedding(rows, gpu)",
    "functional.cross_entropy(gpu, rows)",
    "gpu.masked_fill(mask=host > 0, value=0)",
    "gpu.index_select(0, rows)",
    "torch.cat([gpu, host])",
    "torch.stack([gpu.sum(), host.sum()])",
    "host.sum().add_(gpu.sum())",
    "torch.vmap(lambda row: row + host[0])(gpu)",
    "gpu.numpy()",
    "np.asarray(gpu)",
    "gpu.pin_memory()",
    "host[rows.cuda()]",
    "host[:, gpu[0] > 0]",
    "host.__setitem__(rows.cuda(), 0)",
    "gpu.__setitem__(rows, host)",
    "gpu.__setitem__([0, 1], host)",
    "host.__setitem__(rows, gpu)",
    "setattr(gpu, 'grad', host)",
    "torch.rand(2, device='cuda', generator=torch.Generator())",
    "torch.rand(2, generator=torch.Generator('cuda'))",
    "gpu.multinomial(1, generator=torch.default_generator)",
    "gpu.long() @ gpu.long()",
    "pack_padded_sequence(gpu, torch.tensor([2, 1], device='cuda'))",
    "gpu.to('cuda:1')",
]
# Each with the device of its result.
ALLOWED = {
    "gpu + host.sum()": "cuda",
    "host.sum() * gpu": "cuda",
    "torch.where(gpu > 0, gpu, host.sum())": "cuda",
    "gpu + host.to('cuda')": "cuda",
    "host.to(gpu.device, torch.float64, non_blocking=True)": "cuda",
    "host.pin_memory().to(gpu)": "cuda",
    "host.type_as(gpu)": "cuda",
    "gpu.to(torch.int32)": "cuda",
    "gpu.to(host)": "cpu",
    "gpu.new_tensor([1, 2])": "cuda",
    "torch.as_tensor(host, device='cuda')": "cuda",
    "torch.as_tensor(gpu, device='cpu')": "cpu",
    "torch.ones_like(gpu)": "cuda",
    "gpu[rows]": "cuda",
    "host[gpu.argmax(0)[0]]": "cpu",
    "gpu.__setitem__(0, host[0]) or gpu": "cuda",
    "gpu.__setitem__(rows, host.sum()) or gpu": "cuda",
    "host.__setitem__(slice(1), gpu[:1]) or host": "cpu",
    "gpu.copy_(host)": "cuda",
    "host.copy_(gpu)": "cpu",
    "host.view_as(gpu)": "cpu",
    "torch.from_numpy(gpu.cpu().numpy())": "cpu",
    "torch.tensor(gpu.tolist()) * gpu.sum().item()": "cpu",
    "torch.rand(2, device='cuda', generator=torch.Generator('cuda').manual_seed(0))": "cuda",
    "torch.rand(2, generator=torch.Generator())": "cpu",
    "torch.vmap(torch.exp)(gpu)": "cuda",
    "nn.Linear(2, 2).to('cuda').cpu()(host)": "cpu",
}


@pytest.fixture
def card():
    with simulated_gpu() as card:
        yield card


@pytest.fixture
def names(card):
    modules = {"torch": torch, "nn": nn, "np": np, "functional": functional}
    functions = {"deepcopy": deepcopy, "pack_padded_sequence": pack_padded_sequence}
    tensors = {"gpu": torch.ones(2, 2, device="cuda"), "host": torch.ones(2, 2), "rows": torch.tensor([1, 0])}
    return modules | functions | tensors


@pytest.mark.parametrize("expression", REFUSED)
def test_what_cuda_refuses(names, expression):
    with pytest.raises(DeviceError):
        eval(expression, names)


@pytest.mark.parametrize(("expression", "device"), ALLOWED.items())
def test_what_cuda_allows(names, expression, device):
    result = eval(expression, names)
    assert (result.device.type, result.is_cuda, result.is_cpu) == (device, device == "cuda", device == "cpu")
    assert names["gpu"].is_cuda
    assert names["host"].is_cpu


def test_training_gives_the_values_of_the_cpu(card):
    def trained_weight(device):
        torch.manual_seed(0)
        layer = nn.Linear(3, 2).to(device)
        optimizer = torch.optim.AdamW(layer.parameters(), 0.1, fused=True)
        for _ in range(2):
            layer(torch.ones(4, 3, device=device)).square().sum().backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 1.0, foreach=True)
            optimizer.step()
        assert layer.weight.grad.device.type == device
        return layer.weight.tolist()

    assert trained_weight("cuda") == trained_weight("cpu")
    assert card.operations["linear"] == card.host_operations["linear"] == 2


def test_the_rules_hold_in_another_thread(card):
    with ThreadPoolExecutor(1, "loader") as thread:
        pinned = thread.submit(lambda: torch.ones(2).pin_memory()).result()
        with pytest.raises(DeviceError):
            thread.submit(lambda: pinned + pinned.to("cuda")).result()
    assert pinned.is_pinned()
    assert card.pinning_threads == {"loader_0"}


def test_autocast_follows_the_lists_of_cuda(card):
    gpu = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        product = gpu @ gpu
        assert product.dtype == torch.bfloat16
        assert functional.layer_norm(product, [2]).dtype == product.softmax(0).dtype == torch.float32
        assert (gpu.cpu() @ gpu.cpu()).dtype == torch.float32
        with torch.autocast("cuda", enabled=False):
            assert (gpu @ gpu).dtype == torch.float32
        with pytest.raises(RuntimeError, match=r"same dtype|same scalar type"):
            gpu.index_copy(0, torch.arange(2, device="cuda"), product)
        with pytest.raises(DeviceError, match="unsafe to autocast"):
            functional.binary_cross_entropy(gpu, gpu)


def test_checkpointing_needs_one_choice_of_attention_kernels_for_both_passes(card):
    def attend(query):
        return functional.scaled_dot_product_attention(query, query, query).square()

    def loss():
        query = torch.rand(1, 2, 4, 8, device="cuda", requires_grad=True)
        with torch.autocast("cuda", torch.bfloat16), sdpa_kernel(without_cudnn):
            return checkpoint(attend, query, use_reentrant=False).sum()

    without_cudnn = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(without_cudnn):
        loss().backward()
    assert card.operations["scaled_dot_product_attention"] == 2
    with pytest.raises(CheckpointError):
        loss().backward()


def test_memory_is_counted_until_the_last_view_is_gone_and_can_run_out():
    with simulated_gpu(total_memory=1000):
        row = torch.ones(10, 10, device="cuda")[0]
        assert torch.cuda.memory_allocated() == 400
        with pytest.raises(torch.OutOfMemoryError):
            torch.ones(200, device="cuda")
        row = row.clone()
        assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (40, 440)
        assert torch.cuda.mem_get_info() == (960, 1000)


def test_nothing_is_left_of_it_afterwards():
    before = torch.cuda.is_available()
    with simulated_gpu():
        assert torch.cuda.is_available()
        tensor = torch.ones(2).to("cuda")
    assert torch.cuda.is_available() == before
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(tensor.numpy).result().sum() == 2
