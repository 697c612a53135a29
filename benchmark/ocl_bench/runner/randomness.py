"""Make runs repeatable even for methods that use the global random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def isolated_randomness(device: torch.device) -> Iterator[None]:
    """Draws made inside leave no trace on the global generators."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with isolated_randomness(device):
        random.seed(seed)
        # Not the bare seed, which would replay the draws that made the stream.
        np.random.seed([seed, 1])  # noqa: NPY002
        torch.manual_seed(seed)
        yield
