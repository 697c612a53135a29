"""A stream written down: one scenario applied to one dataset with one seed."""

import hashlib
import json
import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict

from ocl_scenarios.identity import identifying_values
from ocl_scenarios.labels import Ints, LabelTable
from ocl_scenarios.scenario import Scenario

FORMAT_VERSION = 1
_METADATA_KEY = b"ocl_bench"
_SCHEMA = pa.schema(
    {
        "position": pa.int64(),
        "sample": pa.int64(),
        "class_name": pa.string(),
        "domain": pa.string(),
        "task": pa.int64(),
    }
)


class ManifestError(ValueError):
    """A file is not a manifest that this version can trust."""


class ImpossibleStreamError(ValueError):
    """A scenario gives no stream for these labels. The message is a clause that says why."""


class ManifestHeader(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int
    scenario: str
    scenario_version: int
    parameters: dict[str, Any]
    seed: int
    dataset_fingerprint: str
    content_hash: str


@dataclass(frozen=True)
class Manifest:
    header: ManifestHeader
    table: pa.Table

    @classmethod
    def build(cls, scenario: Scenario, labels: LabelTable, fingerprint: str, seed: int) -> Self:
        order, task = _arrange(scenario, labels, seed)
        columns = [
            np.arange(len(order)),
            labels.samples[order],
            pa.array(labels.class_names).take(labels.classes[order]),
            pa.array(labels.domain_names).take(labels.domains[order]),
            task,
        ]
        table = pa.table(columns, schema=_SCHEMA)
        header = ManifestHeader(
            format_version=FORMAT_VERSION,
            scenario=scenario.name,
            scenario_version=scenario.version,
            parameters=identifying_values(scenario),
            seed=seed,
            dataset_fingerprint=fingerprint,
            content_hash=_content_hash(table),
        )
        return cls(header, table)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with pa.OSFile(os.fsencode(path)) as source, pq.ParquetFile(source) as file:
                table = file.read()
            if _METADATA_KEY not in (table.schema.metadata or {}):
                raise ValueError("it has no header; another program may have written it")
            fields = json.loads(table.schema.metadata[_METADATA_KEY])
            if fields["format_version"] > FORMAT_VERSION:
                raise ValueError("a newer ocl-bench wrote it")
            header = ManifestHeader.model_validate(fields)
            if table.schema != _SCHEMA or any(column.null_count for column in table.columns):
                raise ValueError("its columns have been changed")
            if _content_hash(table) != header.content_hash:
                raise ValueError("its rows do not match its hash")
        except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
            raise ManifestError(f"{path} is not a valid manifest: {error}") from error
        return cls(header, table)

    def write(self, path: Path) -> None:
        metadata = {_METADATA_KEY: self.header.model_dump_json()}
        with pa.OSFile(os.fsencode(path), "wb") as file:  # as text, a path must be UTF-8
            pq.write_table(self.table.replace_schema_metadata(metadata), file, compression="zstd")

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def samples(self) -> Ints:
        return np.array(self.table["sample"], dtype=np.int64)

    def classes_by_arrival(self) -> tuple[tuple[str, ...], Ints]:
        """The class names in order of first appearance, and each position's index into them."""
        return _encode(self.table["class_name"])

    def task_spans(self) -> list[range]:
        """The stream positions of each task that has any."""
        starts = np.flatnonzero(np.diff(self.table["task"].to_numpy())) + 1
        return [range(start, stop) for start, stop in pairwise([0, *starts.tolist(), len(self)])]


def _arrange(scenario: Scenario, labels: LabelTable, seed: int) -> tuple[Ints, Ints]:
    """No scenario, a plugin's included, may drop or repeat a sample."""
    try:
        arranged = scenario.arrange(labels, np.random.RandomState(seed))
    except ValueError as error:
        raise ImpossibleStreamError(str(error)) from error
    if not (isinstance(arranged, tuple | list) and len(arranged) == 2):
        raise ImpossibleStreamError("its arrange must return two arrays, the rows and their tasks")
    order, task = map(np.asarray, arranged)
    if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(len(labels))):
        raise ImpossibleStreamError("its order must hold each row of the label table exactly once")
    if task.dtype.kind not in "iu" or task.shape != order.shape:
        raise ImpossibleStreamError("it must give a whole task number for each stream position")
    task = task.astype(np.int64)
    if (np.diff(task, prepend=0) < 0).any():
        raise ImpossibleStreamError("its task numbers must not be negative, and must never fall")
    return order, task


def _encode(column: pa.ChunkedArray) -> tuple[tuple[str, ...], Ints]:
    encoded = column.combine_chunks().dictionary_encode()
    return tuple(encoded.dictionary.to_pylist()), np.array(encoded.indices, dtype=np.int64)


def _content_hash(table: pa.Table) -> str:
    """Hash the values, not the file, whose bytes vary with the Parquet library."""
    digest = hashlib.sha256()
    for field in _SCHEMA:
        if field.type == pa.string():
            names, values = _encode(table[field.name])
            digest.update(json.dumps(names).encode())
        else:
            values = table[field.name].to_numpy()
        digest.update(values.astype("<i8").tobytes())
    return digest.hexdigest()
