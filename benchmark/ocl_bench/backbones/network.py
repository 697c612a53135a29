"""Any network from images to features, run unchanged as an encoder."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ocl_bench.backbones.cpu_bf16 import emulated_bf16
from ocl_bench.backbones.encoder import Encoder, Encoding
from ocl_bench.backbones.engine import Engine
from ocl_bench.backbones.modes import training_only_what_learns
from ocl_bench.errors import UserError


class Network(Encoder):
    _LACKS: tuple[str, ...] = ("blocks", "depth", "embedding", "final_norm", "width")

    def __init__(self, architecture: str, model: nn.Module, feature_dim: int) -> None:
        super().__init__()
        self.architecture, self.model, self.feature_dim = architecture, model, feature_dim
        self.engine = Engine()

    def forward(
        self, inputs: Tensor, attachments: object = None, *, pool_carried: bool = False
    ) -> Encoding:
        """It has a tower's arguments, so that it can refuse them in plain words."""
        if attachments or pool_carried:
            raise self.refusal()
        modes = training_only_what_learns(self.model, len(inputs))
        products = emulated_bf16(inputs, self.engine.dtype)
        with modes, self.engine.autocast(inputs), products, self.engine.measuring():
            features = self.model(inputs)
        is_half = features.dtype in (torch.bfloat16, torch.float16)
        return self.engine.announced(self, Encoding(features.float() if is_half else features))

    def frozen_pass(self, inputs: Tensor) -> Callable[[int | None], Tensor]:
        return _FrozenPass(self, inputs).read

    def width_at(self, block: int | None) -> int:
        if block is not None:
            raise self.refusal()
        return self.feature_dim

    def settings(self) -> dict[str, Any]:
        return {"architecture": self.architecture}

    def refusal(self) -> UserError:
        return UserError(
            "The method needs a vision transformer with plain ViT blocks, and "
            f"{self.architecture} is not one. Try --backbone vit_s16. A method that declares "
            "needs_transformer = True is refused before any work."
        )

    def __getattr__(self, name: str) -> Any:
        if name in self._LACKS:
            raise self.refusal()
        return super().__getattr__(name)


class NoNetwork(Network):
    """In the backbone's place for a method that has a network of its own."""

    _LACKS = (*Network._LACKS, "feature_dim")

    def __init__(self, own_network: str) -> None:
        super().__init__(own_network, nn.Identity(), 0)
        del self.feature_dim

    def forward(self, *_: object, **__: object) -> Encoding:
        raise self.refusal()

    def refusal(self) -> UserError:
        return UserError(
            f"The method declares a network of its own ({self.architecture}), so it has no "
            "backbone and no frozen features. Give images.inputs() to that network, or remove "
            "own_network from the class."
        )


class _FrozenPass:
    """Not a closure, because a checkpoint may have to save the images that hold it."""

    def __init__(self, network: Network, inputs: Tensor) -> None:
        self._network, self._inputs = network, inputs
        self._features: Tensor | None = None

    @torch.no_grad()
    def read(self, block: int | None) -> Tensor:
        if block is not None:
            raise self._network.refusal()
        if self._features is None:
            self._features = self._network(self._inputs).features
        return self._features
