"""Run bf16 at about fp32's speed on a CPU that has no instructions for it.

torch's own fallback is tens of times slower. A bf16 product takes rounded factors, sums in fp32 and
rounds the result. So an fp32 product between the same roundings does the same arithmetic, and the
casts round the backward pass likewise. Fused attention skips its inner roundings.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ocl_bench.backbones.cpu_products import fast_products

# `Tensor.matmul` is also what `@` calls.
_PRODUCTS = {F.linear, F.conv2d, F.scaled_dot_product_attention, torch.matmul, Tensor.matmul}


@cache
def has_bf16_instructions() -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    # oneDNN accepts any AVX-512, and then emulates them more slowly than we do.
    is_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return not is_avx512 or torch.cpu._is_avx512_bf16_supported()


def emulated_bf16(inputs: Tensor, dtype: torch.dtype) -> AbstractContextManager[object]:
    """The context in which to run a network on `inputs`, under an autocast to `dtype`."""
    applies = dtype == torch.bfloat16 and inputs.is_cpu and not has_bf16_instructions()
    return _ProductsInFp32() if applies else nullcontext()


class _ProductsInFp32(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._hooks = _saving_hooks()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        applies = function in _PRODUCTS and args and _is_autocast(args[0]) and "out" not in kwargs
        # A gradient checkpoint that began within this mode is recomputed outside it.
        if not applies or _saving_hooks() != self._hooks:
            return function(*args, **kwargs)
        factors, options = tree_map_only(Tensor, _rounded, (args, kwargs))
        with torch.autocast("cpu", enabled=False), fast_products(factors[0]):
            return function(*factors, **options).bfloat16()


def _saving_hooks() -> object:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def _is_autocast(factor: Tensor) -> bool:
    """Autocast leaves masks and fp64 alone, and a network may change it for one of its parts."""
    is_on = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return is_on and factor.is_floating_point() and factor.dtype != torch.float64


def _rounded(factor: Tensor) -> Tensor:
    return factor.bfloat16().float() if _is_autocast(factor) else factor
