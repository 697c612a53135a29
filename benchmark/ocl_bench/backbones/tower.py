"""What the image and text towers have in common."""

from collections.abc import Iterable
from typing import cast

from torch import nn

from ocl_bench.backbones.block import Block
from ocl_bench.backbones.engine import Engine


class Tower(nn.Module):
    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        self._blocks = nn.ModuleList(blocks)
        self.engine = Engine()

    @property
    def blocks(self) -> list[Block]:
        return cast("list[Block]", list(self._blocks))

    @property
    def depth(self) -> int:
        return len(self._blocks)

    @property
    def width(self) -> int:
        return self.blocks[0].width
