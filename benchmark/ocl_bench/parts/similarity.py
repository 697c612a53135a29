"""Cosine similarity between two sets of vectors."""

import torch.nn.functional as F
from torch import Tensor


def cosines(rows: Tensor, columns: Tensor) -> Tensor:
    """[n, d] and [m, d] to [n, m]."""
    return F.normalize(rows, dim=1) @ F.normalize(columns, dim=1).T
