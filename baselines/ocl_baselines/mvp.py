"""MVP: mask and visual prompt tuning.

Each image picks one of a pool of experts by its frozen query. An expert is a set of prompts, a key
and a soft mask over the logits. With δ the cosine distance,

    L = CE(z, y) · (1 − α + α · mean r^γ) + L_key

where z are the logits of adaptively scaled features (AFS), r is the gradient-similarity score (GSF)
and L_key is the contrastive prompt loss.

This follows the official code: the query skips the last block and the final norm, usage counts
weigh the choice at test time too, and GSF is one factor for the whole batch (`gsf=sample` weighs
each sample). We do not know which version of that code gave the published numbers; its first commit
streamed batches of 32, not 64. Departure: replayed labels are renumbered once, where the official
code does it twice.
"""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from ocl_bench import Batch, Context
from ocl_bench.contract.images import View
from ocl_bench.parts import status
from ocl_bench.parts.classifier import Classifier
from ocl_bench.parts.depth import require_block
from ocl_bench.parts.prompts import PROMPTED_BLOCKS, MaskedEncoding, MaskedPool


class Mvp(Classifier[MaskedEncoding]):
    title = "MVP"
    family = "prompts"
    port_status = status.FOLLOWS_CODE
    paper = (
        "Moon et al., Online Class Incremental Learning on Stochastic Blurry Task Boundary, 2023"
    )

    class Config(Classifier.Config):
        pool_size: int = Field(10, ge=1, le=1000)
        alpha: float = Field(0.5, ge=0, le=1)
        gamma: NonNegativeFloat = 2.0
        margin: PositiveFloat = 0.5
        gsf: Literal["batch", "sample"] = "batch"

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        require_block(context, PROMPTED_BLOCKS - 1, self.title)
        self.pool = MaskedPool(config.pool_size, context)

    def grow(self, class_count: int) -> None:
        super().grow(class_count)
        self.pool.grow(class_count)

    def encode(self, view: View) -> MaskedEncoding:
        return self.pool.encode(view, view.frozen(block=self.context.backbone.image.depth - 2))

    def scores(self, encoding: MaskedEncoding, classes: Sequence[str]) -> Tensor:
        return super().scores(encoding, classes) * encoding.mask

    def loss(self, encoding: MaskedEncoding, batch: Batch) -> Tensor:
        config, features = self.config, encoding.features
        with torch.no_grad():
            scale = (
                1 - F.cosine_similarity(self.head.weight[batch.labels], features) + config.margin
            )
            focus = self.gradient_distance(encoding, batch) ** config.gamma
        scaled = features / scale[:, None]
        logits = self.head(scaled)
        self.context.watch_logits(logits, batch.labels, scaled)
        logits = self.masked(logits * encoding.mask, batch)
        losses = F.cross_entropy(logits, batch.labels, reduction="none")
        focus = focus.mean() if config.gsf == "batch" else focus
        weights = 1 - config.alpha + config.alpha * focus
        return (weights * losses).mean() + self.pool.key_loss(encoding)

    def gradient_distance(self, encoding: MaskedEncoding, batch: Batch) -> Tensor:
        """r in closed form: δ between a sample's and the batch's gradient on its head row."""
        truth = F.one_hot(batch.labels, len(batch.classes))
        probabilities = self.masked(self.scores(encoding, batch.classes), batch).softmax(1)
        errors = (probabilities - truth) * encoding.mask
        own = (errors * truth).sum(1, keepdim=True) * encoding.features
        shared = errors.T @ encoding.features / len(batch)
        return (1 - F.cosine_similarity(own, shared[batch.labels])).clamp_min(0)


class MvpReplay(Mvp):
    """MVP with ER's reservoir. Every term sees the stream batch and the replayed samples."""

    title = "MVP-R"
    family = "replay"

    class Config(Mvp.Config):
        buffer_size: NonNegativeInt = 2000
