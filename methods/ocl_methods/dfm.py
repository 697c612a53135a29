"""Domain-agnostic flow matching (TopFlow, eq. 5 and Algorithm A.2).

Inner blocks tell domains apart, and the last tells classes apart. So the adapted inner feature a is
drawn to its image's frozen late feature v, and away from all frozen inner features u:

    L = −mean_i log [ S(a_i, v_i) / (Σ_{j≠i} S(a_i, v_j) + Σ_j S(a_i, u_j)) ],  S = exp(cos / τ)

Readings: the features are class tokens of the residual stream, and blocks count from 0. As in the
algorithm, the positive is not in the denominator, so the loss can be negative. The paper's subspace
has the model's full width, where its projection and its geodesic kernel leave cosines unchanged.
"""

import torch
from pydantic import NonNegativeInt, PositiveFloat, field_validator
from torch import Tensor, nn

from ocl_bench import Context
from ocl_bench.backbones.image_tower import Encoding
from ocl_bench.contract.images import View
from ocl_bench.parts.depth import require_block
from ocl_bench.parts.similarity import cosines
from ocl_bench.parts.term import TermConfig


class DfmConfig(TermConfig):
    layers: tuple[NonNegativeInt, NonNegativeInt] = (6, 11)  # the inner block and the late one
    temperature: PositiveFloat = 0.1

    @field_validator("layers")
    @classmethod
    def _inner_comes_first(cls, layers: tuple[int, int]) -> tuple[int, int]:
        if layers[0] >= layers[1]:
            raise ValueError("the inner block must come before the late one")
        return layers

    def build(self, context: Context) -> "Dfm":
        require_block(context, self.layers[1], "DFM (method.dfm.layers)")
        return Dfm(self)


class Dfm(nn.Module):
    def __init__(self, config: DfmConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, view: View, encoding: Encoding) -> Tensor:
        inner, late = self.config.layers
        return flow_matching_loss(
            encoding.by_block[inner], view.frozen(inner), view.frozen(late), self.config.temperature
        )


def flow_matching_loss(adapted: Tensor, inner: Tensor, late: Tensor, temperature: float) -> Tensor:
    logits = cosines(adapted, torch.cat([late, inner])) / temperature  # positives on the diagonal
    is_positive = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    return (logits.masked_fill(is_positive, -torch.inf).logsumexp(1) - logits.diagonal()).mean()
