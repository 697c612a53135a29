"""SIT-CLIP fine-tunes CLIP with low-rank adapters (LoRA), matching each image only against the
class names in its batch.

SIT stands for symmetric image-text tuning, and its loss L_S is eq. 5 of the paper. The name of an
earlier class with no image in the batch would only be pushed away, with nothing to pull it back. So
SIT leaves such names out. Everything else is as in AIT-CLIP.

The paper's Table 9 puts a share of those names back: L = L_S + λ L_A. Here L_A = mean log(1 + Z_A /
Z_S), where Z_A and Z_S sum exp z over the absent and the present names. λ = 1 gives AIT-CLIP.
`asymmetric_weight` sets λ, and its value `ratio` means the batch's share of the classes seen so
far.

`head=text_prior` is our own addition. It trains in the same way, but predicts with text-prior LDA
on the tuned features. Their statistics go stale as the features move, so an image's weight halves
every `half_life` samples.

Departures from the authors' code: those of AIT-CLIP, and one more. With a buffer, that code trains
against all names seen so far (`logit_mask=seen`). We keep the batch's names, even under
`preset=release`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, Self

import torch
from pydantic import ValidatorFunctionWrapHandler, field_validator, model_validator
from torch import Tensor

from ocl_baselines.ait_clip import AitClip
from ocl_bench import Batch, Context, Images
from ocl_bench.backbones.encoder import Encoding
from ocl_bench.parts import Update
from ocl_bench.parts.classifier import LogitMask
from ocl_bench.settings import added
from ocl_bench.transfer import upload
from ocl_methods.text_prior_lda import FadingHead


class SitClip(AitClip):
    title = "SIT-CLIP"

    class Config(AitClip.Config):
        logit_mask: LogitMask = added("batch")
        asymmetric_weight: float | Literal["ratio"] = added(0.0)
        head: Literal["text", "text_prior"] = added("text")
        half_life: float = added(2000.0, ge=1)

        @field_validator("asymmetric_weight", mode="wrap")
        @classmethod
        def _is_a_share(cls, given: object, build: ValidatorFunctionWrapHandler) -> object:
            with suppress(ValueError):
                if (weight := build(given)) == "ratio" or 0 <= weight <= 1:
                    return weight
            raise ValueError("it must be a number from 0 to 1, or ratio")

        @model_validator(mode="after")
        def _some_names_are_absent(self) -> Self:
            if self.asymmetric_weight and self.logit_mask == "seen":
                raise ValueError("asymmetric_weight needs logit_mask=batch")
            return self

        @model_validator(mode="after")
        def _one_head_predicts(self) -> Self:
            if self.head == "text_prior" and self.nearest_mean:
                raise ValueError("nearest_mean and head=text_prior exclude each other")
            return self

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        if config.head == "text_prior":
            self.fading_head = FadingHead(context.backbone.transformer, config.half_life)

    def before_batch(self, batch: Batch) -> None:
        super().before_batch(batch)
        if self.config.head == "text_prior":
            # Not augmented and not yet trained on, as a test image will be.
            with torch.no_grad():
                self.fading_head.add(self._with_blocks(batch.images), batch)

    def predict(self, images: Images, classes: Sequence[str]) -> Tensor:
        if self.config.head != "text_prior" or tuple(classes) != self.classes:
            return super().predict(images, classes)  # other classes have only their names
        head = self.fading_head
        fitted = self._shared("head", lambda: head.fit(self.encode_classes(classes)))
        return fitted.scores(head.features(self._with_blocks(images)))

    def _with_blocks(self, images: Images) -> Encoding:
        """`encode` leaves out the inner blocks if only the text encoder is tuned."""
        return self.context.backbone.transformer.forward(images.inputs(), self.image_attachments())

    def loss(self, update: Update) -> Tensor:
        if self.config.logit_mask == "seen":
            return super().loss(update)
        present, targets = update.host_labels.unique(return_inverse=True)
        targets = upload(targets, self.context.device)
        if not (weight := self.config.asymmetric_weight):
            return self.criterion(self.logits_of(update, present), targets, update)  # eq. 5

        logits = self.logits_of(update, torch.arange(len(update.classes)))
        symmetric = self.criterion(logits[:, upload(present, logits.device)], targets, update)
        share = len(present) / len(update.classes) if weight == "ratio" else weight
        # L_A is AIT's loss less SIT's.
        return torch.lerp(symmetric, self.criterion(logits, update.labels, update), share)
