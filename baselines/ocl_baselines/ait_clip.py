"""Asymmetric image-text tuning: LoRA on both of CLIP's towers, against every name seen so far.

Loss (SIT paper, eq. 2): cross-entropy from each image to the names, on s·cos(v, t) with the
checkpoint's fixed scale s. The paper writes a sum over the batch; like its code, we take the mean.

The defaults follow the paper. Its release differs, and `template`, `keep_underscores`,
`double_softmax` and `lora_start` reproduce that. Not reproduced: its optimiser, an AdamW that is
rebuilt at each task boundary.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from ocl_bench import Batch, Context, Images
from ocl_bench.backbones.block import Attachments
from ocl_bench.backbones.image_tower import Encoding
from ocl_bench.contract.images import View
from ocl_bench.parts.class_texts import ClassTextConfig
from ocl_bench.parts.learner import GradientMethod
from ocl_bench.parts.lora import Lora, Start
from ocl_bench.parts.similarity import cosines


class AitClip(GradientMethod[Encoding]):
    title = "AIT-CLIP"
    paper = "CLIP Model is an Efficient Online Continual Learner"
    needs_text = True

    class Config(GradientMethod.Config, ClassTextConfig):
        lr: PositiveFloat = 5e-4
        rank: int = Field(4, ge=1, le=1024)
        alpha: PositiveFloat = 1.0
        lora_start: Start = "identity"
        double_softmax: bool = False

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        assert context.backbone.text is not None
        self.image_lora, self.text_lora = (
            Lora(tower, config.rank, config.alpha, config.lora_start, context.generator("lora"))
            for tower in (context.backbone.image, context.backbone.text)
        )
        # The merged image weights and the text features, computed once for each evaluation.
        self._evaluating: dict[tuple[str, ...], tuple[Attachments, Tensor]] = {}

    def candidates(self, batch: Batch) -> tuple[Sequence[str], Tensor]:
        """The names that compete in the loss, and each image's index into them."""
        return batch.classes, batch.labels

    def encode(self, view: View) -> Encoding:
        return self.context.backbone.image.forward(view.inputs(), self.image_lora.side_paths())

    def scores(self, encoding: Encoding, classes: Sequence[str]) -> Tensor:
        return self._match(encoding, self._encode_classes(classes))

    def loss(self, encoding: Encoding, batch: Batch) -> Tensor:
        classes, targets = self.candidates(batch)
        logits = self.scores(encoding, classes)
        return F.cross_entropy(logits.softmax(1) if self.config.double_softmax else logits, targets)

    def observe(self, batch: Batch) -> None:
        self._evaluating.clear()
        super().observe(batch)

    def predict(self, images: Images, classes: Sequence[str]) -> Tensor:
        tower, names = self.context.backbone.image, tuple(classes)
        if names not in self._evaluating:
            self._evaluating = {names: (self.image_lora.merged(tower), self._encode_classes(names))}
        merged, texts = self._evaluating[names]
        return self._match(tower(images.inputs(), merged), texts)

    def _encode_classes(self, classes: Sequence[str]) -> Tensor:
        backbone = self.context.backbone
        return self.config.encode_classes(backbone, classes, self.text_lora.side_paths())

    def _match(self, encoding: Encoding, texts: Tensor) -> Tensor:
        return self.context.backbone.logit_scale * cosines(encoding.features, texts)
