"""An extra loss term that any gradient method can take on by naming it in its settings."""

from abc import abstractmethod

from pydantic import NonNegativeFloat
from torch import nn

from ocl_bench.contract import Context
from ocl_bench.settings import Settings


class TermConfig(Settings):
    weight: NonNegativeFloat = 1.0  # 0 leaves the term out altogether

    @abstractmethod
    def build(self, context: Context) -> nn.Module:
        """A module that maps (view, encoding) to a scalar, once for each update."""
