"""MVP: mask and visual prompt tuning.

Each image picks one of a pool of experts by its frozen query. An expert is a set of prompts, a key
and a soft mask over the logits. With δ the cosine distance,

    L = CE(z, y) · (1 − α + α · mean r^γ) + L_key

where z are the logits of adaptively scaled features (AFS), r is the gradient-similarity score (GSF)
and L_key is the contrastive prompt loss.

This follows the official code, which produced the published numbers: the query skips the last block
and the final norm, usage counts weigh the choice at test time too, and GSF is one factor for the
whole batch (`gsf=sample` weighs each sample). Departure: replayed labels are renumbered once, where
the release does it twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from ocl_bench import Batch, Context
from ocl_bench.backbones.block import Attachment
from ocl_bench.backbones.image_tower import Encoding
from ocl_bench.contract.images import View
from ocl_bench.parts.classifier import Classifier, with_rows
from ocl_bench.parts.depth import require_block
from ocl_bench.parts.similarity import cosines

SHARED_BLOCKS, SHARED_LENGTH = (0, 1), 5
EXPERT_BLOCKS, EXPERT_LENGTH = (2, 3, 4), 20


@dataclass(frozen=True, kw_only=True)
class MvpEncoding(Encoding):
    choice: Tensor  # [n, pool], one-hot
    distance: Tensor  # [n], from each query to its expert's key
    mask: Tensor  # [n, classes], in (0, 2)


class Mvp(Classifier[MvpEncoding]):
    title = "MVP"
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
    usage: Tensor  # [pool], how often each expert was chosen in training

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        require_block(context, EXPERT_BLOCKS[-1], self.title)
        width, pool = context.backbone.image.width, config.pool_size

        def normal(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(*shape, width, generator=context.generator("prompts")))

        self.shared_prompts = normal(len(SHARED_BLOCKS), SHARED_LENGTH)
        self.expert_prompts = normal(pool, len(EXPERT_BLOCKS), EXPERT_LENGTH)
        self.keys = normal(pool)
        self.mask_logits = nn.Parameter(torch.zeros(0, pool))  # [classes, pool]
        self.register_buffer("usage", torch.zeros(pool, dtype=torch.int64))

    def grow(self, class_count: int) -> None:
        super().grow(class_count)
        if missing := class_count - len(self.mask_logits):
            self.mask_logits = with_rows(self.mask_logits, -torch.ones(missing, len(self.keys)))

    def encode(self, view: View) -> MvpEncoding:
        tower = self.context.backbone.image
        distances = 1 - cosines(view.frozen(block=tower.depth - 2), self.keys)
        # Selecting by a one-hot product keeps gradients deterministic; indexing would not.
        choice = F.one_hot((distances * (self.usage + 1)).argmin(1), len(self.keys)).float()
        expert = torch.einsum("np,pbld->bnld", choice, self.expert_prompts)
        prompts = [*self.shared_prompts[:, None].unbind(), *expert.unbind()]
        attachments = {
            block: Attachment(prompts=tokens)
            for block, tokens in zip(SHARED_BLOCKS + EXPERT_BLOCKS, prompts, strict=True)
        }
        encoding = tower.forward(view.inputs(), attachments)
        return MvpEncoding(
            encoding.features,
            encoding.by_block,
            choice=choice,
            distance=(choice * distances).sum(1),
            mask=2 * (choice @ self.mask_logits.T).sigmoid(),
        )

    def scores(self, encoding: MvpEncoding, classes: Sequence[str]) -> Tensor:
        return super().scores(encoding, classes) * encoding.mask

    def loss(self, encoding: MvpEncoding, batch: Batch) -> Tensor:
        config, features = self.config, encoding.features
        with torch.no_grad():
            scale = (
                1 - F.cosine_similarity(self.head.weight[batch.labels], features) + config.margin
            )
            focus = self.gradient_distance(encoding, batch) ** config.gamma
        logits = self.masked(self.head(features / scale[:, None]) * encoding.mask, batch)
        losses = F.cross_entropy(logits, batch.labels, reduction="none")
        focus = focus.mean() if config.gsf == "batch" else focus
        loss = ((1 - config.alpha + config.alpha * focus) * losses).mean() + self.key_loss(encoding)
        self.usage += encoding.choice.sum(0).long()  # last: the key loss reads the old counts
        return loss

    def gradient_distance(self, encoding: MvpEncoding, batch: Batch) -> Tensor:
        """r in closed form: δ between a sample's and the batch's gradient on its head row."""
        truth = F.one_hot(batch.labels, len(batch.classes))
        probabilities = self.masked(self.scores(encoding, batch.classes), batch).softmax(1)
        errors = (probabilities - truth) * encoding.mask
        own = (errors * truth).sum(1, keepdim=True) * encoding.features
        shared = errors.T @ encoding.features / len(batch)
        return (1 - F.cosine_similarity(own, shared[batch.labels])).clamp_min(0)

    def key_loss(self, encoding: MvpEncoding) -> Tensor:
        """Pull each chosen key to its query and push it from the other keys, less as it is used.

        As in the official code, every sample's distances meet every sample's usage count.
        """
        weights = encoding.choice @ (self.usage + 1.0)
        between_keys = encoding.choice @ (1 - cosines(self.keys, self.keys))
        apart = (between_keys[:, :, None] / weights).exp().mean()
        near = (encoding.distance[:, None] / weights).exp().mean()
        return -(apart / (apart + near) + 1e-6).log()
