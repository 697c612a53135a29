"""Half-precision copies of a block's frozen matrices, so that autocast need not cast at each pass.

The fp32 parameters stay in the block, and a copy stands in for one only during a pass. So whatever
unfreezes, loads, moves, copies or saves a backbone meets the original weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from ocl_bench.backbones.block import Block

# Not their other subclasses, which may compute something from the fp32 weight.
_PLAIN_LINEAR = (nn.Linear, NonDynamicallyQuantizableLinear)
# By the weight's memory, and then by its place in that memory. A copy lives as long as its weight.
_copies = WeakKeyDictionary[torch.UntypedStorage, dict[object, nn.Parameter]]()


def half_weights(block: Block, dtype: torch.dtype) -> dict[tuple[nn.Module, str], nn.Parameter]:
    """The copies, by their module and name. The same objects until a weight changes."""
    if dtype == torch.float32:
        return {}
    layers = [each for each in (block.out, *block.mlp.children()) if type(each) in _PLAIN_LINEAR]
    places: list[tuple[nn.Module, str]] = [(block, "qkv_weight"), (block, "qkv_bias")]
    places += [(layer, name) for layer in layers for name in ("weight", "bias")]
    copies = {(owner, name): _copy(owner._parameters.get(name), dtype) for owner, name in places}
    return {place: copy for place, copy in copies.items() if copy is not None}


@contextmanager
def using_half_weights(block: Block, dtype: torch.dtype) -> Iterator[None]:
    copies = half_weights(block, dtype)
    originals = {(owner, name): owner._parameters[name] for owner, name in copies}
    try:
        for (owner, name), copy in copies.items():
            owner._parameters[name] = copy
        yield
    finally:
        for (owner, name), original in originals.items():
            owner._parameters[name] = original


def _copy(weight: Tensor | None, dtype: torch.dtype) -> nn.Parameter | None:
    if not isinstance(weight, nn.Parameter) or weight.requires_grad:
        return None
    # A tensor's version misses writes through `.data`, which is how teachers are often averaged.
    # torch's copy-on-write mark is on the memory itself, and any write clears it.
    try:
        storage = weight.untyped_storage()
        if not torch._C._is_cow_tensor(weight) or storage not in _copies:  # type: ignore[attr-defined]
            torch._lazy_clone(weight)  # sets the mark; with the clone gone, a write copies nothing
            _copies[storage] = {}
    except RuntimeError:  # it is a quantised weight, say, or its memory is NumPy's
        return None
    copies, key = _copies[storage], (weight.storage_offset(), weight.shape, weight.stride(), dtype)
    if key not in copies:
        with torch.inference_mode(False):  # a later pass may train
            copies[key] = nn.Parameter(weight.to(dtype, copy=True), requires_grad=False)
    return copies[key]
