"""Which tensors are on the simulated GPU, and how many bytes they take there.

A tensor's values always lie in the host's memory. Its place is an attribute of its storage, so views share it.
"""

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor


def storage_of(tensor):
    while is_functorch_wrapped_tensor(tensor):  # as under `vmap`
        tensor = get_unwrapped(tensor)
    if tensor.is_sparse:
        tensor = tensor._values()
    return tensor.untyped_storage()


def is_on_gpu(tensor):
    return hasattr(storage_of(tensor), "gpu_allocation")


def is_pinned(tensor):
    return hasattr(storage_of(tensor), "simulated_pin")


def pinned_copy(tensor):
    copy = tensor.clone()
    storage_of(copy).simulated_pin = True
    return copy


class Memory:
    """Counts the tensors that Python code has seen. A kernel's workspace and the backward pass's own are left out."""

    def __init__(self, total):
        self.total = total
        self.limit = total
        self.allocated = 0
        self.peak = 0
        self.refusals = 0

    def allocate(self, tensor):
        """Put the tensor on the GPU, or raise `torch.OutOfMemoryError`."""
        storage = storage_of(tensor)
        if hasattr(storage, "gpu_allocation"):
            return
        size = storage.nbytes()
        if self.allocated + size > self.limit:
            self.refusals += 1
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        storage.gpu_allocation = _Allocation(self, size)
        self.peak = max(self.peak, self.allocated)

    def reset_peak(self):
        self.peak = self.allocated

    def limit_to(self, fraction):
        self.limit = int(fraction * self.total)


class _Allocation:
    """Lives as long as its storage."""

    def __init__(self, memory, size):
        self._memory = memory
        self._size = size
        memory.allocated += size

    def __del__(self):
        self._memory.allocated -= self._size
