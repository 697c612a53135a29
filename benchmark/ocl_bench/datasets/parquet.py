"""Read Parquet files as the `datasets` library writes them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ocl_bench.datasets.source import (
    SPLIT_NAMES,
    Sample,
    Source,
    Split,
    assign_splits,
    split_mentioned,
)
from ocl_bench.errors import UserError, briefly

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("fine_label", "label", "labels", "class_name", "class")


def read_parquet(root: Path, files: list[Path]) -> Source:
    shards = [_Shard(root, file) for file in files]
    unnamed = [shard.file for shard in shards if not shard.names_its_split]
    if 0 < len(unnamed) < len(shards):
        raise UserError(
            f"{unnamed[0]} names no split, though other files do. "
            "Put train or test in its name, or move it away."
        )
    splits = [split for shard in shards for split in shard.splits]
    roles, notes = assign_splits(splits)
    samples = (sample for shard in shards for sample in shard.samples(roles))
    return Source(samples, sum(split in roles for split in splits), notes)


class _Shard:
    def __init__(self, root: Path, file: Path) -> None:
        self.file = file
        try:
            self.schema = pq.read_schema(file)
        except pa.ArrowException as error:
            raise UserError(f"{file} is not a Parquet file: {briefly(error)}.") from error
        self.image_column = self._require(_IMAGE_COLUMNS)
        self.class_names = self._names(self._require(_LABEL_COLUMNS))
        count = len(self.class_names)
        domain_column, split_column = self._find("domain"), self._find("split")
        self.domains = self._names(domain_column) if domain_column else [""] * count
        split_in_path = _split_in_path(root, file)
        self.names_its_split = bool(split_column or split_in_path)
        if split_column:
            self.splits = [(name or "").lower() for name in self._names(split_column)]
        else:
            self.splits = [split_in_path or "train"] * count
        if unknown := sorted(set(self.splits).difference(SPLIT_NAMES)):
            raise UserError(
                f"{file} has the split '{unknown[0]}'. Name the splits train and test (or val)."
            )

    def samples(self, roles: Mapping[str, Split | None]) -> Iterator[Sample]:
        rows = zip(self._images(), self.class_names, self.domains, self.splits, strict=True)
        for row, (image, class_name, domain, split) in enumerate(rows, start=1):
            if split not in roles:
                continue
            origin = f"{self.file}, row {row},"
            if not class_name or domain is None:
                raise UserError(f"{origin} has no {'domain' if class_name else 'label'}.")
            content = image.get("bytes") if isinstance(image, dict) else image
            if not isinstance(content, bytes):
                raise UserError(f"{origin} does not hold an image file's bytes.")
            yield Sample(content, class_name, domain, roles[split], origin)

    def _images(self) -> Iterator[object]:
        with pq.ParquetFile(self.file) as reader:
            for batch in reader.iter_batches(batch_size=256, columns=[self.image_column]):
                yield from batch.column(0).to_pylist()

    def _find(self, *candidates: str) -> str | None:
        columns: dict[str, str] = {name.lower(): name for name in self.schema.names}
        return next((columns[name] for name in candidates if name in columns), None)

    def _require(self, candidates: tuple[str, ...]) -> str:
        if column := self._find(*candidates):
            return column
        raise UserError(
            f"{self.file} needs a column named {' or '.join(candidates)}. "
            f"It has: {', '.join(self.schema.names)}."
        )

    def _names(self, column: str) -> list[str | None]:
        """A column's values as names; `datasets` keeps those of its numbers in the metadata."""
        values = pq.read_table(self.file, columns=[column], partitioning=None)[column].to_pylist()
        if not all(isinstance(value, str | int | None) for value in values):
            raise UserError(
                f"In {self.file}, the column '{column}' holds {self.schema.field(column).type}. "
                "It must hold one name or whole number for each image."
            )
        metadata = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
        if names:
            by_number: dict[object, str] = dict(enumerate(names))
            return [by_number.get(value) for value in values]
        # -1 is the library's mark for an unlabelled row.
        return [None if value in (None, -1) else str(value) for value in values]


def _split_in_path(root: Path, file: Path) -> str | None:
    """A folder named for a split, or else the split that the file's or a folder's name mentions."""
    parts = file.relative_to(root).parts
    named = [part for part in parts[:-1] if part.lower() in SPLIT_NAMES]
    return next(filter(None, map(split_mentioned, [*named, *reversed(parts)])), None)
