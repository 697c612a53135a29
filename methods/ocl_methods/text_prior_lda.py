"""Text-prior LDA is a Gaussian classifier on frozen CLIP features, in which each class starts from
what its name predicts and moves towards its images as they arrive.

    (1)  x = [f; h₁; …; h_k]
    (2)  S = (W + γ d diag(v)) / N
    (3)  a = max(0, Σ_c n_c (μ_c − m)ᵀu_c / Σ_c n_c u_cᵀSu_c)
    (4)  ν_c = (n_c (μ_c − m) + κ a S u_c) / (n_c + κ)
    (5)  score_c = (x − m)ᵀS⁻¹ν_c − ½ ν_cᵀS⁻¹ν_c

f is the image's feature and the h are class tokens of inner blocks, each with unit length. The N
samples have the mean m, the variances v, and the scatter W about their class means μ_c. u_c is the
name's unit feature, less the mean of those over the samples, and padded with zeros.

A class with the mean m + a S u_c would have the weights a u_c, which are CLIP's zero-shot weights.
So (4) starts there, and moves to the class's own mean as its n_c images arrive. The prior counts as
κ images.

It builds on the streaming LDA of Hayes and Kanan, and on Wang et al., who add CLIP's logits to a
Gaussian classifier's. Its settings were chosen on the validation splits of CIFAR-100 and PACS.

Known weakness: where a class arrives in one domain and is tested in all, as on PACS with Online
VIL, its A_auc is far below that of zero-shot CLIP. If the names say nothing about the images, set
`prior_count=0`.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from ocl_baselines import OUR_OWN
from ocl_bench import Batch, Context, Images, Method
from ocl_bench.backbones.encoder import Encoding
from ocl_bench.backbones.image_tower import ImageTower
from ocl_bench.parts.class_texts import ClassTextConfig
from ocl_bench.settings import Around
from ocl_methods.discriminant import Discriminant, DiscriminantClassifier, PooledMoments

_FLOOR = 1e-12  # keeps S invertible, and a finite, while there is one sample or one class


class TextPriorLda(DiscriminantClassifier):
    title = "Text-prior LDA"
    family = "CLIP"
    port_status = OUR_OWN
    needs_text = needs_transformer = needs_pretrained = True

    class Config(Method.Config, ClassTextConfig):
        prior_count: NonNegativeFloat = 30.0  # κ
        shrinkage: PositiveFloat = 0.25  # γ
        inner_blocks: int = Field(3, ge=0, le=12)  # k, evenly spaced from the middle block on
        search_space: ClassVar = {"prior_count": Around(10), "shrinkage": Around(10)}

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        tower = context.backbone.transformer
        blocks = spaced_blocks(tower.depth, config.inner_blocks)
        super().__init__(config, context, tower.feature_dim + len(blocks) * tower.width)
        self.blocks = blocks

    def features(self, images: Images) -> Tensor:
        return joined([images.frozen(block) for block in (None, *self.blocks)])

    def fit(self, classes: Sequence[str]) -> Discriminant:
        texts = self.config.encode_classes(self.context.backbone, classes)
        return with_text_prior(self.moments, texts, self.config)


class FadingHead(nn.Module):
    """The same classifier with its default settings, for features that are being trained.

    A class that has left the stream loses its count, so eq. 4 returns it to what its name predicts.
    """

    def __init__(self, tower: ImageTower, half_life: float) -> None:
        super().__init__()
        self.half_life = half_life
        self.blocks = spaced_blocks(tower.depth, TextPriorLda.Config().inner_blocks)
        self.moments = PooledMoments(tower.feature_dim + len(self.blocks) * tower.width)

    def features(self, encoding: Encoding) -> Tensor:
        return joined([encoding.features, *(encoding.by_block[block] for block in self.blocks)])

    def add(self, encoding: Encoding, batch: Batch) -> None:
        self.moments.fade(0.5 ** (len(batch) / self.half_life))
        self.moments.add(self.features(encoding), batch)

    def fit(self, texts: Tensor) -> Discriminant:
        return with_text_prior(self.moments, texts, TextPriorLda.Config())


def spaced_blocks(depth: int, count: int) -> list[int]:
    return sorted({max(depth * (count + i) // (2 * count) - 1, 0) for i in range(count)})


def joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([F.normalize(part.double()) for part in parts], 1)  # eq. 1


def with_text_prior(
    moments: PooledMoments, texts: Tensor, config: TextPriorLda.Config
) -> Discriminant:
    counts = moments.counts
    total, width = counts.sum(), len(moments.products)
    mean = moments.sums.sum(0) / total
    variances = (moments.products.diagonal() / total - mean**2).clamp_min(_FLOOR)
    covariance = (moments.scatter + (config.shrinkage * width * variances).diag()) / total  # 2

    texts = F.normalize(texts.double())
    texts = F.pad(texts - counts @ texts / total, (0, width - texts.shape[1]))
    offsets, directions = moments.means - mean, texts @ covariance
    fits, sizes = (counts @ (each * texts).sum(1) for each in (offsets, directions))
    scale = (fits / sizes.clamp_min(_FLOOR)).clamp_min(0)  # eq. 3
    trust = counts / (counts + config.prior_count)
    means = torch.lerp(scale * directions, offsets, trust[:, None])  # eq. 4

    weights, biases = Discriminant.of(means, covariance)
    return Discriminant(weights, biases - weights @ mean)  # eq. 5
