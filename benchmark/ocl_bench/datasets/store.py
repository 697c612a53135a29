"""An imported dataset: one Arrow file of decoded images, read through a memory map."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from ocl_bench.datasets.source import Pixels, Split
from ocl_bench.errors import UserError, briefly
from ocl_scenarios.labels import Ints, LabelTable

FORMAT_VERSION = 1
METADATA_KEY = b"ocl_bench"


class StoreHeader(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int
    fingerprint: str
    class_names: tuple[str, ...]
    domain_names: tuple[str, ...]  # a single empty name if the data has no domains
    height: int
    width: int
    train_count: int  # the training rows come first, then the test rows
    test_count: int
    notes: tuple[str, ...]


class Dataset:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        try:
            table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
            fields = json.loads((table.schema.metadata or {})[METADATA_KEY])
            if fields["format_version"] > FORMAT_VERSION:
                raise UserError(f"A newer ocl-bench stored '{name}'. Upgrade ocl-bench to read it.")
            self.header = StoreHeader.model_validate(fields)
        except (OSError, KeyError, ValueError) as error:
            raise UserError(
                f"The store of '{name}' is damaged: {briefly(error)}. "
                f"Delete {path} and import the data again."
            ) from error
        self._classes = np.array(table["class"], dtype=np.int64)
        self._domains = np.array(table["domain"], dtype=np.int64)
        self._chunks = [
            np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * chunk.type.byte_width).reshape(
                len(chunk), 3, self.header.height, self.header.width
            )
            for chunk in table["pixels"].chunks
        ]

    @property
    def has_domains(self) -> bool:
        return len(self.header.domain_names) > 1

    def labels(self, split: Split) -> LabelTable:
        rows = self._rows(split)
        return LabelTable(
            samples=np.arange(rows.stop - rows.start),
            classes=self._classes[rows],
            domains=self._domains[rows],
            class_names=self.header.class_names,
            domain_names=self.header.domain_names,
        )

    def pixels(self, split: Split, samples: Ints) -> Pixels:
        """A copy of the images with these indices in the split, [n, 3, h, w]."""
        chunks, rows = np.divmod(samples + self._rows(split).start, len(self._chunks[0]))
        pixels = np.empty((len(samples), *self._chunks[0].shape[1:]), np.uint8)
        for image, chunk, row in zip(pixels, chunks, rows, strict=True):
            image[:] = self._chunks[chunk][row]
        return pixels

    def _rows(self, split: Split) -> slice:
        boundary = self.header.train_count
        return slice(0, boundary) if split == "train" else slice(boundary, len(self._classes))
