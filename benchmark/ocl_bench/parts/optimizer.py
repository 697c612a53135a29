"""Adam for a model whose parameters gain rows as classes arrive."""

import torch
from torch import Tensor, nn


class GrowingAdam:
    """New rows start with zero moments and share their tensor's step count.

    That is exactly how the unseen rows of a full-size, masked head behave in the papers' code.
    """

    def __init__(self, lr: float, device: torch.device, scale_loss: bool) -> None:
        self._lr, self._fused = lr, device.type == "cuda"
        self._scaler = torch.amp.GradScaler("cuda" if self._fused else "cpu", enabled=scale_loss)
        self._parameters: dict[str, nn.Parameter] = {}
        self._adam: torch.optim.Adam | None = None

    def follow(self, model: nn.Module) -> None:
        """Take on the model's trainable parameters as they are now, keeping their state by name."""
        current = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if list(map(id, current.values())) == list(map(id, self._parameters.values())):
            return
        adam = torch.optim.Adam(current.values(), self._lr, fused=self._fused)
        for name, old in self._parameters.items():
            if self._adam and old in self._adam.state:
                state = adam.state[current[name]] = self._adam.state[old]
                for moment in ("exp_avg", "exp_avg_sq"):
                    state[moment] = _pad_like(state[moment], current[name])
        self._parameters, self._adam = current, adam

    def step(self, loss: Tensor) -> None:
        assert self._adam is not None, "call `follow` first"
        self._adam.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._adam)
        self._scaler.update()


def _pad_like(moment: Tensor, parameter: Tensor) -> Tensor:
    if moment.shape == parameter.shape:
        return moment
    return torch.cat([moment, torch.zeros_like(parameter[len(moment) :])])
