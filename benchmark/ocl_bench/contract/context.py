"""What a method may know of its run."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ocl_bench.backbones.backbone import Backbone
from ocl_bench.backbones.preprocessing import Preprocessing
from ocl_bench.contract.augmentation import Augmentation
from ocl_bench.contract.images import ImageSource
from ocl_bench.contract.state import Node, Recorder, Restorer, StateError
from ocl_bench.files import hash_of
from ocl_bench.protocol import Protocol


class Context:
    """Only the harness creates one.

    It never gives the dataset, the number of classes to come, task ids or domain ids.
    """

    def __init__(
        self,
        backbone: Backbone,
        preprocess: Preprocessing,
        protocol: Protocol,
        device: torch.device,
        seed: int,
        stream: ImageSource | None = None,
    ) -> None:
        """`stream` is the source of the training images, for restoring those that a method kept."""
        self.device, self.protocol, self.preprocess = device, protocol, preprocess
        # A copy, so that a method which trains it cannot reach the feature cache or the next run.
        self.backbone = copy.deepcopy(backbone)
        self._weights = dict(self.backbone.named_parameters())  # under their original names
        self._pretrained, self._seed, self._stream = backbone, seed, stream
        self._generators: dict[str, torch.Generator] = {}
        self._logit_watcher: Callable[[Tensor, Tensor, Tensor, Tensor | None], None] | None = None
        self._finite = torch.ones((), dtype=torch.bool, device=device)
        self.augment = Augmentation(
            protocol, preprocess, backbone.image, self.generator("augmentation")
        )

    def generator(self, name: str) -> torch.Generator:
        """A CPU generator seeded by the run's seed and `name`. Its draws disturb no other's."""
        if name not in self._generators:
            seed = int(hash_of([self._seed, name])[:15], 16)
            self._generators[name] = torch.Generator().manual_seed(seed)
        return self._generators[name]

    def watch(self, loss: Tensor) -> None:
        """Fail the run at its next evaluation if `loss` is not finite. Never waits for the GPU."""
        self._finite &= loss.detach().isfinite().all()

    def watch_logits(
        self, logits: Tensor, labels: Tensor, features: Tensor, columns: Tensor | None = None
    ) -> None:
        """Show `analyze gradients` the logits that a loss is made from. Otherwise it does nothing.

        `logits`, [n, k], are `features`, [n, d], times a vector for each class. `labels` index
        the batch's classes, and so do `columns`, [k], if only some classes have a logit.
        """
        if self._logit_watcher is not None:
            self._logit_watcher(logits, labels, features, columns)

    def losses_were_finite(self) -> bool:
        return bool(self._finite)

    def _save(self) -> dict[str, Any]:
        """What the harness keeps here for a method, whatever that method's `save_state` does."""
        generators = {name: each.get_state() for name, each in self._generators.items()}
        return {"generators": generators, "finite": self._finite}

    def _load(self, state: dict[str, Any]) -> None:
        for name, drawn in state["generators"].items():
            self.generator(name).set_state(drawn)
        self._finite.copy_(state["finite"])

    def _capture(self, method: object) -> list[Node]:
        """The method and this run's backbone, without the weights that are still as pretrained."""
        pretrained = dict(self._pretrained.named_parameters())
        untouched = {
            name: weight
            for name, weight in self._weights.items()
            if not weight.requires_grad and torch.equal(weight, pretrained[name])
        }
        recorder = Recorder(self._belongings() | untouched, self._stream)
        recorder.add((method, self.backbone))
        return recorder.nodes

    def _restore(self, method: object, nodes: list[Node]) -> None:
        self.backbone.requires_grad_(False)  # as the untouched weights were; the rest are restored
        restorer = Restorer(nodes, self._belongings() | self._weights, self._stream, self.device)
        restored, self.backbone = restorer.restore(0, (method, self.backbone))
        if restored is not method:
            raise StateError("it is the state of another method")

    def _belongings(self) -> dict[str, object]:
        """What a method may refer to, but does not own."""
        text = self._pretrained.text
        return (
            {"context": self, "preprocess": self.preprocess, "augment": self.augment}
            | {"protocol": self.protocol, "engine": self.backbone.engine}
            | {"frozen tower": self._pretrained.image}
            | ({"tokenizer": text.token_ids} if text else {})
            | {f"generator.{name}": each for name, each in self._generators.items()}
        )
