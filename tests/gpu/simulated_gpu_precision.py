"""The precision in which CUDA computes under `torch.autocast`, and its choice of an attention kernel.

The CPU's own autocast cannot stand in: it leaves `layer_norm`, `softmax` and `sum` in bfloat16, and it promotes the
arguments of `index_copy`. So code that mixes types can pass under it, and fail on a GPU.
"""

from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.gpu.simulated_gpu_rules import DeviceError

# From the lists in torch's ATen/autocast_mode.h, with the Python functions that are made of those operations.
_IN_HALF_PRECISION = {
    *("__matmul__", "__rmatmul__", "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "einsum", "linear", "matmul"),
    *("mm", "mv", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "prelu"),
    *("gru_cell", "lstm_cell", "multi_head_attention_forward", "scaled_dot_product_attention"),
}
_IN_FLOAT32 = {
    *("__pow__", "__rpow__", "acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log1p", "log2", "pow"),
    *("reciprocal", "rsqrt", "sinh", "softplus", "square", "tan", "cumprod", "cumsum", "logsumexp", "prod", "sum"),
    *("group_norm", "layer_norm", "rms_norm", "linalg_vector_norm", "norm", "normalize", "log_softmax", "softmax"),
    *("cdist", "cosine_similarity", "dist", "interpolate", "binary_cross_entropy_with_logits", "cross_entropy"),
    *("huber_loss", "kl_div", "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss"),
}
_IN_WIDEST_TYPE = {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "index_put", "scatter_add", "tensordot"}
_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)


def autocast_dtype(call):
    """The type to which autocast converts the floating-point arguments of a call, or None if it leaves them."""
    if not torch.is_autocast_enabled("cuda") or call.kwargs.get("out") is not None:
        return None
    if call.name == "binary_cross_entropy":
        raise DeviceError("binary_cross_entropy is unsafe to autocast.")
    if call.name in _IN_HALF_PRECISION:
        return torch.get_autocast_dtype("cuda")
    if call.name in _IN_FLOAT32:
        return torch.float32
    if call.name in _IN_WIDEST_TYPE and any(tensor.dtype == torch.float32 for tensor in call.gpu_tensors):
        return torch.float32
    return None


def cast(value, dtype):
    """An argument as autocast passes it on."""
    if isinstance(value, Tensor) and value.dtype in _CASTABLE:
        return value.to(dtype)
    if type(value) in (list, tuple):
        return type(value)(cast(item, dtype) for item in value)
    return value


def attention_kernel(query):
    """A context for one call of `scaled_dot_product_attention`.

    An H100 prefers cuDNN's kernel for half precision, and that kernel saves other tensors for the backward pass than
    the others do. The CPU's math kernel stands in for it, as it too differs from the CPU's usual kernel.
    """
    if torch.backends.cuda.cudnn_sdp_enabled() and query.dtype != torch.float32:
        return sdpa_kernel(SDPBackend.MATH)
    return nullcontext()
