"""Read Parquet files as the `datasets` library writes them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ocl_bench.datasets.source import SPLIT_NAMES, Sample, Source, Split, assign_splits
from ocl_bench.errors import UserError, briefly

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("fine_label", "label", "labels", "class_name", "class")


def read_parquet(root: Path, files: list[Path]) -> Source:
    shards = [_Shard(root, file) for file in files]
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
        if split_column:
            self.splits = [(name or "").lower() for name in self._names(split_column)]
        else:
            self.splits = [_split_in_path(root, file)] * count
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
        metadata = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        names = metadata.get("info", {}).get("features", {}).get(column, {}).get("names")
        values = pq.read_table(self.file, columns=[column], partitioning=None)[column].to_pylist()
        if names:
            by_number = dict(enumerate(names))
            return [by_number.get(value) for value in values]
        # -1 is the library's mark for an unlabelled row.
        return [None if value in (None, -1) else str(value) for value in values]


def _split_in_path(root: Path, file: Path) -> str:
    """The split that a file's name, or else a folder above it, mentions."""
    for part in reversed(file.relative_to(root).parts):
        for word in re.findall("[a-z]+", part.lower()):
            if word in SPLIT_NAMES:
                return str(word)
    return "train"
