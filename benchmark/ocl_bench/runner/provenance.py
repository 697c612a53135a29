"""The processors and libraries that have worked on a run, which a resume may change."""

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import torch

from ocl_bench.runner import hardware

_LIBRARIES = ("ocl-bench", "torch", "torchvision", "timm", "open_clip_torch", "numpy", "pillow")


class Provenance:
    """Each list is in order of first use. `verify` asks for exact counts only if all is as now."""

    def __init__(self, device: torch.device, kernels_version: int) -> None:
        self.devices = [hardware.describe(device)]
        self.versions = {"python": [platform.python_version()], "kernels": [str(kernels_version)]}
        self.versions |= {name: [version(name)] for name in _LIBRARIES}

    def add_earlier(self, devices: Sequence[str], versions: Mapping[str, Sequence[str]]) -> None:
        self.devices = list(dict.fromkeys([*devices, *self.devices]))
        for name, now in self.versions.items():
            self.versions[name] = list(dict.fromkeys([*versions.get(name, ()), *now]))

    def describe_devices(self) -> str:
        return "; then ".join(self.devices)

    def describe_versions(self) -> dict[str, str]:
        return {name: "; then ".join(used) for name, used in self.versions.items()}
