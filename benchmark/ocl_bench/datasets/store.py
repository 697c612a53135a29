"""An imported dataset: one Arrow file of decoded images, read through a memory map."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict

from ocl_bench.datasets import version_1
from ocl_bench.datasets.checksums import Checksums, checksums_of, fingerprint_of, seal_of
from ocl_bench.datasets.damage import damaged
from ocl_bench.datasets.holdout import Digests, validation_rows
from ocl_bench.datasets.images import Pixels
from ocl_bench.datasets.source import Split
from ocl_bench.errors import UserError, briefly
from ocl_scenarios.labels import Ints, LabelTable

FORMAT_VERSION = 2
_HEADER_KEY = b"ocl_bench"
_SEAL_KEY = b"ocl_bench_checksum"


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

    def as_metadata(self) -> dict[bytes, bytes]:
        text = self.model_dump_json().encode()
        return {_HEADER_KEY: text, _SEAL_KEY: seal_of(text)}


class Dataset:
    """Opening checks the header and the labels. An image is checked whenever it is read."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path.absolute()
        try:
            file = pa.memory_map(str(path))
        except OSError as error:
            raise UserError(f"Cannot open the store of '{name}': {briefly(error)}.") from error
        try:
            self._load(pa.ipc.open_file(file).read_all())
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
            raise damaged(name, self.path, briefly(error)) from error

    def _load(self, table: pa.Table) -> None:
        self.header = header = self._header(table.schema.metadata or {})
        table.validate(full=True)
        self._classes = np.concatenate(_chunks_of(table["class"], "<i4")).astype(np.int64)
        self._domains = np.concatenate(_chunks_of(table["domain"], "<i4")).astype(np.int64)
        self._digests = self._groups = np.concatenate(_chunks_of(table["digest"], "V32"))
        if "group" in table.column_names:
            self._groups = np.concatenate(_chunks_of(table["group"], "V32"))
        image = np.dtype((np.uint8, (3, header.height, header.width)))
        self._chunks = _chunks_of(table["pixels"], image)
        if header.format_version > 1:
            self._checksums = np.concatenate(_chunks_of(table["checksum"], "<u8"))

        is_test = np.arange(len(table)) >= header.train_count
        labels = np.stack([is_test, self._domains, self._classes], 1)
        names = header.domain_names, header.class_names
        if (
            len(table) != header.train_count + header.test_count
            or labels.min() < 0
            or (labels[:, 1:].max(0) + 1).tolist() != list(map(len, names))
            or fingerprint_of(labels, *names, self._digests, self._groups) != header.fingerprint
        ):
            raise ValueError("its labels do not match its fingerprint")

    def _header(self, metadata: dict[bytes, bytes]) -> StoreHeader:
        text = metadata[_HEADER_KEY]
        version = json.loads(text)["format_version"]
        if (version != 1 or _SEAL_KEY in metadata) and metadata.get(_SEAL_KEY) != seal_of(text):
            raise ValueError("its header does not match its checksum")
        if version > FORMAT_VERSION:
            raise UserError(
                f"A newer ocl-bench stored '{self.name}'. Upgrade ocl-bench to read it."
            )
        return StoreHeader.model_validate_json(text)

    @cached_property
    def _checksums(self) -> Checksums:
        """Later versions hold their own, which `_load` puts in this one's place."""
        return version_1.checksums_for(
            self.name, self.path, self.header.fingerprint, self._chunks, self._digests
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A DataLoader's worker maps the file itself. By default it would be sent every pixel."""
        return _reopen, (self.name, self.path, self.header.fingerprint)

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

    def carved(self) -> tuple[LabelTable, LabelTable]:
        """The training split in two: what is left to train on, and the validation split."""
        train = self.labels("train")
        groups = self._groups[self._rows("train")]
        held_out = validation_rows(train, self.labels("test"), groups)
        return train.where(~held_out), train.where(held_out)

    def digests(self, split: Split) -> Digests:
        return self._digests[self._rows(split)]

    def pixels(self, split: Split, samples: Ints) -> Pixels:
        """A copy of the images with these indices in the split, [n, 3, h, w]."""
        rows = samples + self._rows(split).start
        chunks, places = np.divmod(rows, len(self._chunks[0]))
        pixels = np.empty((len(samples), *self._chunks[0].shape[1:]), np.uint8)
        for image, chunk, place in zip(pixels, chunks, places, strict=True):
            image[:] = self._chunks[chunk][place]
        self._require_intact(checksums_of(pixels), self._checksums[rows])
        return pixels

    def check_pixels(self) -> None:
        """Read every image, and raise `UserError` if one is damaged."""
        images = (image for chunk in self._chunks for image in chunk)
        self._require_intact(checksums_of(images), self._checksums)

    def _require_intact(self, found: Checksums, expected: Checksums) -> None:
        if not np.array_equal(found, expected):
            raise damaged(self.name, self.path, "an image does not match its checksum")

    def _rows(self, split: Split) -> slice:
        boundary = self.header.train_count
        return slice(0, boundary) if split == "train" else slice(boundary, len(self._classes))


def _chunks_of(column: pa.ChunkedArray, cell: DTypeLike) -> list[NDArray[Any]]:
    """Views of the file's own bytes."""
    if column.type.byte_width != np.dtype(cell).itemsize:
        raise ValueError(f"it has a column of the wrong type, {column.type}")
    return [np.frombuffer(chunk.buffers()[1], cell, len(chunk)) for chunk in column.chunks]


def _reopen(name: str, path: Path, fingerprint: str) -> Dataset:
    dataset = Dataset(name, path)
    if dataset.header.fingerprint != fingerprint:
        raise UserError(f"The store of '{name}' was replaced while it was in use.")
    return dataset
