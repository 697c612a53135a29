"""How much a method holds."""

from collections import deque
from collections.abc import Mapping
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from ocl_bench.contract import Context, Images, Method


def parameter_counts(method: Method) -> tuple[int, int]:
    """Count the trainable and all parameters. A text tower counts if the method needs it."""
    backbone = method.context.backbone
    parameters = {
        *method.parameters(),
        *(backbone if method.needs_text else backbone.image).parameters(),
    }
    trainable = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    return trainable, sum(parameter.numel() for parameter in parameters)


def stored_bytes(method: Method) -> int:
    """All that it keeps but the backbone, trainable parameters and optimiser state.

    Kept `Images` count as their pixels, though they are only references.
    """
    backbone = method.context.backbone
    visited = {id(part) for part in (*backbone.modules(), *backbone.parameters())}
    total = 0
    pending: list[object] = [method]
    while pending:
        value = pending.pop()
        if id(value) in visited or isinstance(value, type | ModuleType | Context):
            continue
        visited.add(id(value))
        if isinstance(value, Tensor | np.ndarray | Images):
            total += 0 if isinstance(value, nn.Parameter) and value.requires_grad else value.nbytes
        elif isinstance(value, Mapping):
            pending += value.values()
        elif isinstance(value, list | tuple | set | deque):
            pending += value
        elif not isinstance(value, torch.optim.Optimizer):
            pending += getattr(value, "__dict__", {}).values()
    return total
