"""Move host tensors to the run's device without stalling it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from pinned memory. A plain `.to` waits for all queued GPU work to finish."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def upload_together(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Host tensors of any types and shapes, in one copy."""
    parts = [tensor.contiguous().view(-1).view(torch.uint8) for tensor in tensors]
    padded = [F.pad(part, (0, -len(part) % 16)) for part in parts]  # so that each starts aligned
    uploaded = upload(torch.cat(padded), device).split(list(map(len, padded)))
    return [
        data[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        for data, tensor in zip(uploaded, tensors, strict=True)
    ]
