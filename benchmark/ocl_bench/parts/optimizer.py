"""An optimiser for a model whose parameters gain rows as classes arrive."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

BACKBONE = "backbone."  # how the names of pretrained parameters start


class Rule(NamedTuple):
    lr: float
    kind: Literal["Adam", "AdamW", "SGD"] = "Adam"
    options: Mapping[str, Any] | None = None  # as torch's class of that name takes them
    backbone_lr: float | None = None  # None gives pretrained parameters the same rate


class GrowingOptimizer:
    """New rows start with zero moments and share their tensor's step count.

    That is exactly how the unseen rows of a full-size, masked head behave in the papers' code.
    """

    def __init__(self, rule: Rule, device: torch.device, scale_loss: bool = False) -> None:
        # None leaves torch its own choice. False would also turn off its `foreach` kernels.
        self._rule, self._fused = rule, (device.type == "cuda" and rule.kind != "SGD") or None
        self._scaler = torch.amp.GradScaler(
            "cuda" if device.type == "cuda" else "cpu", enabled=scale_loss
        )
        self._parameters: dict[str, nn.Parameter] = {}
        self._optimizer: torch.optim.Optimizer | None = None
        self.rate_factor = 1.0  # for schedules

    def follow(self, current: Mapping[str, nn.Parameter]) -> None:
        """Take on these parameters, keeping their state by name."""
        if list(map(id, current.values())) == list(map(id, self._parameters.values())):
            return
        rule, groups = self._rule, dict[float, list[nn.Parameter]]()
        for name, parameter in current.items():
            rate = rule.backbone_lr if name.startswith(BACKBONE) else None
            groups.setdefault(rate or rule.lr, []).append(parameter)
        optimizer = getattr(torch.optim, rule.kind)(
            [{"params": each, "lr": rate, "full_lr": rate} for rate, each in groups.items()],
            fused=self._fused,
            **rule.options or {},
        )
        for name, old in self._parameters.items():
            if self._optimizer and old in self._optimizer.state:
                optimizer.state[current[name]] = {
                    key: value if key == "step" else padded_like(value, current[name])
                    for key, value in self._optimizer.state[old].items()
                }
        self._parameters, self._optimizer = dict(current), optimizer

    def reset(self) -> None:
        """Forget the moments, as a newly made optimiser would have."""
        if self._optimizer:
            self._optimizer.state.clear()

    def step(self, loss: Tensor) -> None:
        """Afterwards the parameters hold their true gradients, even where the loss is scaled."""
        assert self._optimizer is not None, "call `follow` first"
        for group in self._optimizer.param_groups:
            group["lr"] = group["full_lr"] * self.rate_factor
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        self._scaler.step(self._optimizer)
        self._scaler.update()


def padded_like(tensor: Tensor, grown: Tensor) -> Tensor:
    if tensor.shape == grown.shape:
        return tensor
    return torch.cat([tensor, torch.zeros_like(grown[len(tensor) :])])
