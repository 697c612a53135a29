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
        self.mean, self.std = (255 * torch.tensor(v).view(3, 1, 1).to(device) for v in (mean, std))

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 [n, 3, h, w] to normalised fp32 [n, 3, size, size]."""
        return self.normalise(self.resize(pixels))

    def resize(self, pixels: Tensor) -> Tensor:
        """Squash to a square, as the papers do, with Pillow's filters. Values stay in [0, 255]."""
        size = (self.size, self.size)
        if pixels.shape[-2:] == size:
            return pixels.float()
        resized = F.interpolate(pixels.float(), size, mode=self.interpolation, antialias=True)
        return resized.clamp_(0, 255)

    def normalise(self, resized: Tensor) -> Tensor:
        return (resized - self.mean) / self.std
