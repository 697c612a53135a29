"""A gradient method with a linear head that gains a row for each new class."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocl_bench.contract import Batch, Context
from ocl_bench.parts.learner import E, GradientMethod
from ocl_bench.transfer import upload

LogitMask = Literal["seen", "batch"]


def with_rows(parameter: nn.Parameter, rows: Tensor) -> nn.Parameter:
    return nn.Parameter(torch.cat([parameter.detach(), upload(rows, parameter.device)]))


def masked_to(present: Tensor, logits: Tensor) -> Tensor:
    """-inf for every class that is not among the `present` labels, which are on the host."""
    absent = present.bincount(minlength=logits.shape[1]) == 0
    return logits.masked_fill(upload(absent, logits.device), -torch.inf)


class GrowingHead(nn.Module):
    def __init__(self, feature_dim: int, generator: torch.Generator, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(0, feature_dim))
        self.bias = nn.Parameter(torch.zeros(0)) if bias else None
        self._generator = generator

    def grow(self, class_count: int) -> None:
        if missing := class_count - len(self.weight):
            rows = torch.empty(missing, self.weight.shape[1])
            # timm's start for a head. Row by row, so that a row does not depend on the batching.
            for row in rows:
                row.normal_(std=0.02, generator=self._generator)
            self.append(rows, torch.zeros(missing))

    def append(self, rows: Tensor, biases: Tensor) -> None:
        self.weight = with_rows(self.weight, rows)
        self.bias = None if self.bias is None else with_rows(self.bias, biases)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


class Classifier(GradientMethod[E]):
    """Cross-entropy on the head's logits. Unseen classes have no row, so they need no mask."""

    class Config(GradientMethod.Config):
        # The classes that compete in training: all seen so far, or those in the update.
        logit_mask: LogitMask = "seen"

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        self.head = GrowingHead(context.backbone.image.feature_dim, context.generator("head"))

    def grow(self, class_count: int) -> None:
        self.head.grow(class_count)

    def scores(self, encoding: E, classes: Sequence[str]) -> Tensor:
        logits: Tensor = self.head(encoding.features)
        return logits

    def loss(self, encoding: E, batch: Batch) -> Tensor:
        logits = self.scores(encoding, batch.classes)
        self.context.watch_logits(logits, batch.labels, self.head_input(encoding))
        return F.cross_entropy(self.masked(logits, batch), batch.labels)

    def head_input(self, encoding: E) -> Tensor:
        """What `scores` multiplies each class's vector by."""
        return encoding.features

    def masked(self, logits: Tensor, batch: Batch) -> Tensor:
        return logits if self.config.logit_mask == "seen" else masked_to(batch.host_labels, logits)
