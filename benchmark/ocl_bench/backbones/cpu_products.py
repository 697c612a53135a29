"""Send a CPU's large linear layers to oneDNN.

On x86, torch gives fp32 matrix products to MKL, which is tuned for Intel's processors alone, and
convolutions to oneDNN. A linear layer is a 1 × 1 convolution over its rows: the same sums, in
another order.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_HAS_FAST_CONVOLUTIONS = torch.backends.mkldnn.is_available() and "AVX" in _CAPABILITY
# oneDNN reorders the weights at each call, which smaller products do not repay.
_MIN_ROWS, _MIN_WIDTH = 256 if _CAPABILITY == "AVX512" else 1024, 384


def fast_products(tokens: Tensor) -> AbstractContextManager[object]:
    """The context in which to run an fp32 block on `tokens`, [n, t, d]."""
    applies = _HAS_FAST_CONVOLUTIONS and tokens.is_cpu and _is_large(tokens)
    return _LinearAsConvolution() if applies else nullcontext()


class _LinearAsConvolution(TorchFunctionMode):
    """A mode, so that it also reaches the linear layers inside each library's MLP."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is F.linear and not kwargs and _is_large_layer(*args):
            return _convolve(*args)
        return function(*args, **(kwargs or {}))


def _is_large_layer(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """`F.linear` also takes a vector of weights and broadcasts its bias. A convolution does not."""
    is_layer = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    return is_layer and _is_large(inputs) and len(weight) >= _MIN_WIDTH


def _is_large(inputs: Tensor) -> bool:
    return inputs.shape[-1] >= _MIN_WIDTH and inputs.shape[:-1].numel() >= _MIN_ROWS


def _convolve(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # One image, one pixel high, with its channels last in memory. So nothing is copied.
    image = inputs.reshape(1, 1, -1, inputs.shape[-1]).permute(0, 3, 1, 2)
    # The stride skips nothing. Without one, torch keeps a single thread's work from oneDNN.
    outputs = F.conv2d(image, weight[:, :, None, None], bias, stride=(2, 1))
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)
