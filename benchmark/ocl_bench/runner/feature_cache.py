"""Frozen features on disk, in numbered files that runs share. Damage is never read as features."""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ocl_bench.errors import briefly
from ocl_bench.files import atomic_path, hash_of, home
from ocl_bench.messages import say


class FeatureCache:
    def __init__(self, key: object) -> None:
        """`key` is a JSON value that names everything on which the features depend."""
        self._folder = home() / "cache" / "features" / hash_of(key)[:32]
        self._has_warned = False

    def read(self, chunk: int, names: Iterable[str]) -> dict[str, Tensor] | None:
        """None if the caller must compute the chunk."""
        try:
            with safe_open(self._path(chunk), "pt") as file:
                checksums = file.metadata()
                tensors = {name: file.get_tensor(name).clone() for name in names}
        except (OSError, SafetensorError):
            return None
        if not checksums:  # an earlier version wrote it, perhaps from a damaged dataset store
            return None
        if self._checksums(chunk, tensors).items() <= checksums.items():
            return tensors
        self._warn_once(f"Cached features in {self._folder} are damaged, so they are recomputed.")
        return None

    def write(self, chunk: int, tensors: dict[str, Tensor]) -> None:
        try:
            with atomic_path(self._path(chunk)) as partial:
                # `save_file` would make it unreadable for the other users of a shared folder.
                partial.write_bytes(save(tensors, self._checksums(chunk, tensors)))
        except OSError as error:
            self._warn_once(
                f"Cannot cache features in {self._folder}: {briefly(error)}. The run goes on."
            )

    def _path(self, chunk: int) -> Path:
        return self._folder / f"{chunk}.safetensors"

    def _checksums(self, chunk: int, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        """One for each tensor, since a run reads few of them. They cover the file's place too."""
        checksums = {}
        for name, tensor in tensors.items():
            place = f"{self._folder.name} {chunk} {name} {tensor.dtype} {list(tensor.shape)}"
            data = tensor.flatten().view(torch.uint8).numpy().data
            checksums[name] = f"{zlib.crc32(data, zlib.crc32(place.encode())):08x}"
        return checksums

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            say(message)
        self._has_warned = True
