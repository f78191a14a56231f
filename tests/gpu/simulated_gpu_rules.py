"""The calls that CUDA refuses, and that a CPU accepts."""

from typing import NamedTuple

from torch import Tensor

from tests.gpu.simulated_gpu_memory import is_on_gpu

# These copy between devices, or read only the shape of their other tensor.
_ACCEPT_BOTH_DEVICES = {
    "_has_compatible_shallow_copy_type",
    "copy_",
    "expand_as",
    "is_same_size",
    "is_set_to",
    "new_tensor",
    "reshape_as",
    "set data",
    "view_as",
}
_NEED_THE_HOST = {"__array__", "numpy", "pin_memory"}
# These have an argument, at this position, that must be on the host.
_HOST_ARGUMENT = {"_pack_padded_sequence": 1, "tensor_split": 1}
_REFUSE_HOST_SCALARS = {"cat", "concat", "concatenate", "hstack", "set grad", "stack", "vstack"}
_MATRIX_PRODUCTS = {"__matmul__", "addmm", "baddbmm", "bmm", "dot", "linear", "matmul", "mm", "mv"}
_IN_PLACE_OPERATORS = {"__iadd__", "__iand__", "__idiv__", "__imul__", "__ior__", "__isub__", "__itruediv__"}


class DeviceError(RuntimeError):
    """A real GPU would have raised an error here."""


class Call(NamedTuple):
    name: str
    args: tuple
    kwargs: dict
    gpu_tensors: list[Tensor]  # among the arguments
    host_tensors: list[Tensor]


def tensors_in(value):
    """The tensors in a value that is a tensor, or nested lists and tuples."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def check(call):
    """Raise `DeviceError` if CUDA refuses this call, which has at least one tensor on the GPU."""
    if call.name in _NEED_THE_HOST:
        raise DeviceError(f"{call.name} needs a tensor on the host, and this one is on the GPU.")
    if call.name in _MATRIX_PRODUCTS and not any(_is_float(tensor) for tensor in call.gpu_tensors):
        raise DeviceError(f"CUDA has no {call.name} for integers.")

    if call.name in ("__getitem__", "__setitem__"):
        _check_indexing(*call.args)
    elif call.name in _HOST_ARGUMENT:
        if any(map(is_on_gpu, tensors_in(call.args[_HOST_ARGUMENT[call.name] :]))):
            raise DeviceError(f"{call.name} needs its lengths or indices on the host.")
    elif call.host_tensors and call.name not in _ACCEPT_BOTH_DEVICES:
        _check_host_operands(call)


def check_generator(name, generator, result_is_on_gpu):
    """A random generator serves only its own device."""
    needed = "cuda" if result_is_on_gpu else "cpu"
    if generator.device.type != needed:
        raise DeviceError(f"{name} needs a generator on {needed}, and this one is on {generator.device.type}.")


def _is_float(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def _check_indexing(tensor, index, value=None):
    """The host's indices serve any tensor. An index with no dimensions is read as a number, wherever it is."""
    parts = index if isinstance(index, tuple) else (index,)
    index_tensors = [part for part in tensors_in(parts) if part.ndim > 0]
    if not is_on_gpu(tensor) and any(map(is_on_gpu, index_tensors)):
        raise DeviceError("A tensor on the host is indexed with a tensor on the GPU.")

    # Assigning to a slice is a copy, which may cross devices. Assigning to listed places is `index_put_`.
    lists_places = bool(index_tensors) or any(isinstance(part, list | range) for part in parts)
    if lists_places and isinstance(value, Tensor) and value.ndim > 0 and is_on_gpu(value) != is_on_gpu(tensor):
        raise DeviceError("Values are assigned to listed places of a tensor on another device.")


def _check_host_operands(call):
    """A host tensor with no dimensions counts as a number, unless the result is written to it or it is joined."""
    is_in_place = call.name in _IN_PLACE_OPERATORS or (call.name.endswith("_") and not call.name.endswith("__"))
    written = tensors_in(call.args[:1] if is_in_place else call.kwargs.get("out"))
    for tensor in call.host_tensors:
        if tensor.ndim > 0 or call.name in _REFUSE_HOST_SCALARS or any(tensor is target for target in written):
            raise DeviceError(f"{call.name} got tensors on the GPU, and one of shape {list(tensor.shape)} on the host.")
