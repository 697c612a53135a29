"""What a method may know of its run."""

import copy

import torch
from torch import Tensor

from ocl_bench.backbones.backbone import Backbone
from ocl_bench.backbones.preprocessing import Preprocessing
from ocl_bench.contract.augmentation import Augmentation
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
    ) -> None:
        self.device, self.protocol, self.preprocess = device, protocol, preprocess
        # A copy, so that a method which trains it cannot reach the feature cache or the next run.
        self.backbone = copy.deepcopy(backbone)
        self._seed = seed
        self._generators: dict[str, torch.Generator] = {}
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

    def losses_were_finite(self) -> bool:
        return bool(self._finite)
