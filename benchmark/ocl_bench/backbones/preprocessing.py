"""From stored pixels to a tower's inputs, a batch at a time on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ocl_bench.backbones.backbone import Triple


class Preprocessing:
    def __init__(
        self, size: int, interpolation: str, mean: Triple, std: Triple, device: torch.device
    ) -> None:
        self.size, self.interpolation = size, interpolation
        self._filter = interpolation.removesuffix("_8bit")
        self.mean, self.std = (255 * torch.tensor(v).view(3, 1, 1).to(device) for v in (mean, std))

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 [n, 3, h, w] to normalised fp32 [n, 3, size, size]."""
        is_8bit = self.interpolation != self._filter
        return self.normalise(self._resize_8bit(pixels) if is_8bit else self.resize(pixels))

    def resize(self, pixels: Tensor) -> Tensor:
        """Squash to a square, as the papers do, with Pillow's filters. Values stay in [0, 255]."""
        return self._resampled(pixels, self.size, self.size)

    def normalise(self, resized: Tensor) -> Tensor:
        return (resized - self.mean) / self.std

    def _resize_8bit(self, pixels: Tensor) -> Tensor:
        """As Pillow does: the width and then the height, each rounded to whole grey levels.

        CLIP notices. On enlarged CIFAR-100, the rounding changes one prediction in ten.
        """
        for height in (pixels.shape[-2], self.size):
            pixels = self._resampled(pixels, height, self.size).add(0.5).floor_()
        return pixels

    def _resampled(self, pixels: Tensor, height: int, width: int) -> Tensor:
        if pixels.shape[-2:] == (height, width):
            return pixels.float()
        resized = F.interpolate(pixels.float(), (height, width), mode=self._filter, antialias=True)
        return resized.clamp_(0, 255)
