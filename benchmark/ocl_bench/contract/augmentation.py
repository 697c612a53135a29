"""The papers' training augmentation, drawn for each image and applied a batch at a time."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ocl_bench.backbones.image_tower import FrozenPass, ImageTower
from ocl_bench.backbones.preprocessing import Preprocessing
from ocl_bench.contract.autoaugment import AutoAugment
from ocl_bench.contract.images import Images, View
from ocl_bench.protocol import Protocol
from ocl_bench.transfer import upload

CROP_PADDING = 4


class AugmentedView:
    """Its frozen features are those of the augmented images, so no cache can hold them."""

    def __init__(self, inputs: Tensor, tower: ImageTower) -> None:
        self._inputs, self._pass = inputs, FrozenPass(tower, inputs)

    def __len__(self) -> int:
        return len(self._inputs)

    def inputs(self) -> Tensor:
        return self._inputs

    def frozen(self, block: int | None = None) -> Tensor:
        return self._pass.read(block)


class Augmentation:
    def __init__(
        self,
        protocol: Protocol,
        preprocess: Preprocessing,
        frozen_tower: ImageTower,
        generator: torch.Generator,
    ) -> None:
        self._protocol, self._preprocess = protocol, preprocess
        self._tower, self._generator = frozen_tower, generator
        policy = protocol.autoaugment
        self._autoaugment = AutoAugment(policy) if protocol.augment and policy != "none" else None

    def __call__(self, images: Images) -> View:
        """A fresh draw, or `images` themselves if the protocol has no augmentation."""
        if not self._protocol.augment:
            return images
        pixels, count = images.pixels, len(images)
        if self._autoaugment:
            pixels = self._autoaugment(pixels, self._generator)
        offsets = torch.randint(2 * CROP_PADDING + 1, (count, 2), generator=self._generator)
        flipped = (torch.rand(count, generator=self._generator) < 0.5) & self._protocol.flip
        cropped = crop_and_flip(self._preprocess.resize(pixels), offsets, flipped)
        return AugmentedView(self._preprocess.normalise(cropped), self._tower)

    def cutmix(self, view: View, probability: float) -> tuple[View, Tensor, float] | None:
        """Paste one box from a partner into each image (Yun et al., 2019), or return None.

        Gives the mixed view, each image's partner (on the host) and the share of it that is kept.
        """
        if not self._protocol.augment or probability == 0:
            return None
        chance, area, *centre = torch.rand(4, generator=self._generator).tolist()
        if chance >= probability:
            return None
        partners = torch.randperm(len(view), generator=self._generator)
        inputs = view.inputs()
        side = inputs.shape[-1]
        half = int(side * math.sqrt(area)) // 2  # Beta(1, 1) is uniform
        rows, columns = (
            slice(max(int(at * side) - half, 0), min(int(at * side) + half, side)) for at in centre
        )
        box = inputs[:, :, rows, columns][upload(partners, inputs.device)]
        mixed = inputs.clone()
        mixed[:, :, rows, columns] = box
        kept = 1 - box.shape[2] * box.shape[3] / side**2
        return AugmentedView(mixed, self._tower), partners, kept


def crop_and_flip(images: Tensor, offsets: Tensor, flipped: Tensor) -> Tensor:
    """Pad with black, crop each image at its (top, left) offset, and mirror the chosen ones."""
    count, _, side, _ = images.shape
    rows, columns = (offsets.T[:, :, None] + torch.arange(side)).unbind()
    columns = torch.where(flipped[:, None], columns.flip(1), columns)
    rows, columns = upload(rows, images.device), upload(columns, images.device)
    padded = F.pad(images, (CROP_PADDING,) * 4)
    padded = padded.gather(2, rows.view(count, 1, side, 1).expand(-1, 3, -1, padded.shape[3]))
    return padded.gather(3, columns.view(count, 1, 1, side).expand(-1, 3, side, -1))
