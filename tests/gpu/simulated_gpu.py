"""A GPU that is simulated on the CPU, with real values. It raises an error where a real one would.

    with simulated_gpu() as gpu:
        reference_models.train(...)
    assert gpu.operations["linear"] > 0

Within the block `torch.cuda` reports one card, and `tensor.to("cuda")` gives a tensor whose `device` is `cuda:0`.
It knows nothing of CUDA's kernels, streams or speed, and it has no second card.
"""

import gc
import sys
import sysconfig
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from tests.gpu import simulated_gpu_precision as precision
from tests.gpu import simulated_gpu_rules as rules
from tests.gpu.simulated_gpu_memory import Memory, is_on_gpu, is_pinned, pinned_copy, storage_of
from tests.gpu.simulated_gpu_rules import Call, DeviceError, tensors_in

__all__ = ["NAME", "DeviceError", "simulated_gpu"]

NAME = "Simulated GPU"

_GPU = torch.device("cuda", 0)
_HOST = torch.device("cpu")
_LIBRARIES = sysconfig.get_path("purelib")
_MOVES = {"to", "cpu", "cuda", "type_as"}
# These only describe a device, or do their work through other calls.
_LEFT_ALONE = {"device", "_parse_to", "backward"}


class SimulatedGpu:
    """What has happened on the simulated GPU."""

    def __init__(self, total_memory):
        self.memory = Memory(total_memory)
        self.operations = Counter()  # the calls with a tensor on the GPU, by the function's name
        self.host_operations = Counter()  # all other calls
        self.autocast_types = Counter()  # the calls whose arguments autocast has converted, by the type
        self.pinning_threads = set()  # the names of the threads that have pinned a tensor


@contextmanager
def simulated_gpu(total_memory=2**30):
    """Simulate a GPU in this thread, and in the threads that are started within the block. Yields `SimulatedGpu`."""
    gpu = SimulatedGpu(total_memory)
    with ExitStack() as patches:
        for name, function in _cuda_functions(gpu.memory).items():
            patches.enter_context(mock.patch.object(torch.cuda, name, function))
        patches.enter_context(mock.patch("torch.cuda.amp.common.amp_definitely_not_available", return_value=False))
        patches.enter_context(mock.patch.object(torch, "Generator", _Generator))
        # A mode belongs to one thread. It is also off during the backward pass, where checkpointing computes again.
        for owner, name in [(threading.Thread, "run"), (torch.autograd, "_engine_run_backward")]:
            patches.enter_context(mock.patch.object(owner, name, _with_mode(getattr(owner, name), gpu)))
        patches.enter_context(mock.patch.dict(checkpoint._allowed_determinism_checks_to_fns, default=_shape_and_type))
        # cvb collects garbage to free a GPU's memory. That takes far less time if it skips the objects from before.
        gc.freeze()
        patches.callback(gc.unfreeze)
        patches.enter_context(_Mode(gpu))
        yield gpu


def _with_mode(function, gpu):
    def call(*args, **kwargs):
        with _Mode(gpu):
            return function(*args, **kwargs)

    return call


def _shape_and_type(tensor):
    """What checkpointing compares between its two forward passes, less the device.

    It reads the first pass's tensors inside an operation, where the mode is off and every tensor is on the host.
    """
    return {"shape": tensor.shape, "dtype": tensor.dtype}


def _is_available():
    """An installed library is told that there is no GPU, since it would start the driver or remember the answer.

    It still follows the device of the tensors that it is given.
    """
    return not sys._getframe(1).f_code.co_filename.startswith(_LIBRARIES)


def _cuda_functions(memory):
    """The replacements for the functions of `torch.cuda`, by name."""
    properties = SimpleNamespace(name=NAME, total_memory=memory.total, major=9, minor=0)
    return {
        "is_available": _is_available,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: False,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: (properties.major, properties.minor),
        "get_device_properties": lambda device=None: properties,
        "synchronize": lambda device=None: None,
        "empty_cache": lambda: None,
        "mem_get_info": lambda device=None: (memory.total - memory.allocated, memory.total),
        "memory_allocated": lambda device=None: memory.allocated,
        "memory_reserved": lambda device=None: memory.allocated,
        "max_memory_allocated": lambda device=None: memory.peak,
        "memory_stats": lambda device=None: {"num_ooms": memory.refusals},
        "reset_peak_memory_stats": lambda device=None: memory.reset_peak(),
        "set_per_process_memory_fraction": lambda fraction, device=None: memory.limit_to(fraction),
    }


class _Generator(torch.Generator):
    """The host's generator, which reports the device that it was made for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


class _Mode(TorchFunctionMode):
    """Sees each call of a torch function. Checks it, runs it on the host, and notes where its results are."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in _LEFT_ALONE:
            return function(*args, **kwargs)
        if name in _MOVES:
            return self._moved(name, args, kwargs)
        if name == "__set__":
            name = f"set {function.__self__.__name__}"

        call = Call(name, args, kwargs, gpu_tensors=[], host_tensors=[])
        for tensor in tensors_in([*args, *kwargs.values()]):
            if is_on_gpu(tensor):
                call.gpu_tensors.append(tensor)
            else:
                call.host_tensors.append(tensor)
        if call.gpu_tensors:
            self._gpu.operations[name] += 1
            rules.check(call)
        else:
            self._gpu.host_operations[name] += 1

        if name == "pin_memory":
            self._gpu.pinning_threads.add(threading.current_thread().name)
            return pinned_copy(args[0])
        if name == "is_pinned":
            return is_pinned(args[0])
        return self._computed(function, call)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name not in ("device", "is_cuda", "is_cpu", "grad") or not is_on_gpu(tensor):
            return getter(tensor)
        if name != "grad":
            return {"device": _GPU, "is_cuda": True, "is_cpu": False}[name]
        gradient = getter(tensor)
        if gradient is not None:
            self._gpu.memory.allocate(gradient)
        return gradient

    def _moved(self, name, args, kwargs):
        """The result of `to`, `cpu`, `cuda` or `type_as`: a copy, if the device changes."""
        tensor, *arguments = args
        options = {key: value for key, value in kwargs.items() if key != "copy"}
        if name in ("cpu", "cuda"):
            device = torch.device(name)
            dtype = None
        else:
            device, dtype, _, _ = torch._C._nn._parse_to(*arguments, **options)
            if arguments and isinstance(arguments[0], Tensor) and is_on_gpu(arguments[0]):
                device = _GPU
        goes_to_gpu = is_on_gpu(tensor) if device is None else _is_gpu(device)
        result = tensor.to(
            device=_HOST if goes_to_gpu else device,
            dtype=dtype,
            copy=kwargs.get("copy", False) or goes_to_gpu != is_on_gpu(tensor),
            memory_format=kwargs.get("memory_format", torch.preserve_format),
        )
        if goes_to_gpu:
            self._gpu.memory.allocate(result)
        return result

    def _computed(self, function, call):
        """The call's result. It is on the device that the call names, or else on the GPU if any argument is."""
        args = call.args
        kwargs = dict(call.kwargs)
        result_is_on_gpu = bool(call.gpu_tensors)
        if call.name == "new_tensor":
            result_is_on_gpu = is_on_gpu(args[0])
        elif call.name in ("tensor", "as_tensor"):  # a list of tensors is read as numbers
            result_is_on_gpu = bool(args) and isinstance(args[0], Tensor) and is_on_gpu(args[0])
        if kwargs.get("device") is not None:
            result_is_on_gpu = _is_gpu(torch.device(kwargs["device"]))
            if result_is_on_gpu:
                kwargs["device"] = _HOST
        if kwargs.get("generator") is not None:
            rules.check_generator(call.name, kwargs["generator"], result_is_on_gpu)

        dtype = precision.autocast_dtype(call) if call.gpu_tensors else None
        if dtype is not None:
            self._gpu.autocast_types[dtype] += 1
            args = precision.cast(args, dtype)
            kwargs = {key: precision.cast(value, dtype) for key, value in kwargs.items()}
        if call.name == "scaled_dot_product_attention" and call.gpu_tensors:
            with precision.attention_kernel(args[0] if args else kwargs["query"]):
                result = function(*args, **kwargs)
        else:
            result = function(*args, **kwargs)

        if call.name in ("as_tensor", "asarray") and (result_is_on_gpu or call.gpu_tensors):
            result = result.clone()  # or it would share the memory of an array, or of a tensor on another device
        if result_is_on_gpu:
            self._allocate(result, call.host_tensors)
        return result

    def _allocate(self, result, host_arguments):
        """Put a call's results on the GPU, except the views of its arguments on the host."""
        host_storages = [storage_of(tensor) for tensor in host_arguments]
        for tensor in tensors_in(result):
            if not any(storage_of(tensor) is storage for storage in host_storages):
                self._gpu.memory.allocate(tensor)


def _is_gpu(device):
    if device.type == "cuda" and device.index not in (None, 0):
        raise DeviceError(f"There is no {device}: the simulated machine has one GPU.")
    return device.type == "cuda"
