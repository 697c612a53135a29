"""Read Parquet files as the `datasets` library writes them."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ocl_bench.datasets.source import Source
from ocl_bench.datasets.tables import LABEL_COLUMNS, Table, read_tables
from ocl_bench.errors import UserError, briefly

PARQUET_SUFFIXES = (".parquet", ".pq")
_IMAGE_COLUMNS = ("image", "img")
_TEXT = (pa.string(), pa.large_string())


def read_parquet(root: Path, files: list[Path]) -> Source:
    return read_tables(root, [_Shard(root, file).table() for file in files])


def holds_images(file: Path) -> bool:
    shard = _Shard(file.parent, file)
    column = shard.find(*_IMAGE_COLUMNS) or shard.only("Image")
    return column is not None and shard.schema.field(column).type not in _TEXT


def records_in(file: Path) -> list[dict[str, Any]]:
    """The rows of a file that names its images. One that holds them has none."""
    if holds_images(file):
        return []
    with _Shard(file.parent, file).reader() as reader:
        records: list[dict[str, Any]] = reader.read().to_pylist()
    return records


class _Shard:
    def __init__(self, root: Path, file: Path) -> None:
        self.file = file
        with self.reader() as reader:
            self.schema = reader.schema_arrow
            self._row_count = reader.metadata.num_rows
        # A partitioned dataset keeps some columns in its folders' names, as in `domain=art/`.
        folders = (part.partition("=") for part in file.relative_to(root).parent.parts)
        self._partition = {key: unquote(value) for key, equals, value in folders if equals}

    def table(self) -> Table[bytes]:
        domain, split = self.find("domain"), self.find("split")
        images = self._require(_IMAGE_COLUMNS, "Image")
        label = self._require(LABEL_COLUMNS, "ClassLabel")
        return Table(
            self.file,
            partial(self._images, images),
            class_names=self._names(label),
            class_numbers=self._cells(label) if self._names_of_numbers(label) else None,
            domains=self._domains(domain) if domain else None,
            splits=self._names(split) if split else None,
            place_of=self._place_of,
        )

    @contextmanager
    def reader(self) -> Iterator[pq.ParquetFile]:
        try:
            # Unbuffered, a whole row group is read at once, and that may be the whole file.
            with pq.ParquetFile(self.file, buffer_size=1 << 20, pre_buffer=False) as reader:
                yield reader
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{self.file} is not a Parquet file: {briefly(error)}.") from error

    def _place_of(self, row: int) -> str:
        return f"{self.file}, row {row + 1},"

    def _images(self, column: str) -> Iterator[bytes]:
        with self.reader() as reader:
            batches = reader.iter_batches(batch_size=32, columns=[column])
            cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
            for row, cell in enumerate(cells):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                if not isinstance(content, bytes):
                    raise UserError(f"{self._place_of(row)} does not hold an image file's bytes.")
                yield content

    def find(self, *candidates: str) -> str | None:
        columns: dict[str, str] = {n.lower(): n for n in (*self._partition, *self.schema.names)}
        return next((columns[name] for name in candidates if name in columns), None)

    def only(self, kind: str) -> str | None:
        """The one column that the `datasets` library describes as this kind, whatever its name."""
        metadata = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        found = [
            name
            for name in self.schema.names
            if isinstance(features.get(name), dict)
            and features[name].get("_type") == kind
            and name.lower() not in ("domain", "split")
        ]
        return found[0] if len(found) == 1 else None

    def _require(self, candidates: tuple[str, ...], kind: str) -> str:
        if column := self.find(*candidates) or self.only(kind):
            return column
        raise UserError(
            f"{self.file} needs a column named {' or '.join(candidates)}. "
            f"It has: {', '.join(self.schema.names)}."
        )

    def _domains(self, column: str) -> list[str | None]:
        counts = Counter(self._names_of_numbers(column).values())
        if shared := [name for name, count in counts.items() if count > 1]:
            raise UserError(f"In {self.file}, several domains are named '{shared[0]}'. Rename one.")
        return self._names(column)

    def _names(self, column: str) -> list[str | None]:
        if name_of := self._names_of_numbers(column):
            return [name_of.get(cell or "") for cell in self._cells(column)]
        return self._cells(column)

    def _names_of_numbers(self, column: str) -> dict[str, str]:
        """`datasets` keeps them in the metadata."""
        if column not in self.schema.names:
            return {}
        metadata = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
        return {str(number): name for number, name in enumerate(names or ())}

    def _cells(self, column: str) -> list[str | None]:
        if column not in self.schema.names:
            value = self._partition[column]
            return [None if value == "__HIVE_DEFAULT_PARTITION__" else value] * self._row_count
        with self.reader() as reader:
            values = reader.read(columns=[column])[column].to_pylist()
        if not all(isinstance(value, str | int | None) for value in values):
            raise UserError(
                f"In {self.file}, the column '{column}' holds {self.schema.field(column).type}. "
                "It must hold one name or whole number for each image, and no empty cell."
            )
        # -1 is the library's mark for an unlabelled row.
        return [None if value in (None, -1) else str(value) for value in values]
