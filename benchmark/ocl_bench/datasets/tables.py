"""What Parquet and CSV have in common: files with a row for each image."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from ocl_bench.datasets.source import (
    SPLIT_NAMES,
    Sample,
    Source,
    Split,
    assign_splits,
    distinct_names,
    some_of,
    split_mentioned,
)
from ocl_bench.errors import UserError

Cell = TypeVar("Cell", Path, bytes)

LABEL_COLUMNS = ("fine_label", "label", "labels", "class_name", "class")


@dataclass(frozen=True)
class Table(Generic[Cell]):
    """A column that the file lacks is None. So is an empty cell."""

    file: Path
    images: Callable[[], Iterable[Cell]]
    class_names: Sequence[str | None]
    domains: Sequence[str | None] | None
    splits: Sequence[str | None] | None
    place_of: Callable[[int], str]  # a row's index, as its user would count it
    implied_splits: list[str] | None = None  # by its rows, if neither a column nor its name says
    class_numbers: Sequence[str | None] | None = None  # if the names stand for numeric labels


def read_tables(root: Path, tables: Sequence[Table[Any]]) -> Source:
    named = [_splits(root, table) for table in tables]
    if None in named and any(named):
        raise UserError(
            f"{tables[named.index(None)].file} names no split, though other files do. "
            "Put train or test in its name, or move it away."
        )
    if len({table.domains is None for table in tables}) > 1:
        lacking = next(table.file for table in tables if table.domains is None)
        raise UserError(f"{lacking} has no domain column, though other files do.")
    splits = [
        names or ["train"] * len(table.class_names)
        for table, names in zip(tables, named, strict=True)
    ]
    roles, notes = assign_splits(name for names in splits for name in names)
    used = [[row for row, name in enumerate(names) if name in roles] for names in splits]
    for table, rows in zip(tables, used, strict=True):
        _require_labels(table, rows)
    if shared := _shared_names(tables):
        tables = [_told_apart(table, shared) for table in tables]
        notes += (f"Labels that share a name keep their number after it: {some_of(shared)}.",)
    distinct_names("classes", (name for table in tables for name in table.class_names if name))
    distinct_names("domains", (name for table in tables for name in table.domains or () if name))
    samples = (
        sample
        for table, names in zip(tables, splits, strict=True)
        for sample in _samples(table, names, roles)
    )
    return Source(samples, sum(map(len, used)), notes)


def _shared_names(tables: Sequence[Table[Any]]) -> set[str]:
    """Those that stand for several numeric labels, as ImageNet's "crane" does."""
    by_file = [
        {pair for pair in zip(table.class_numbers, table.class_names, strict=True) if all(pair)}
        for table in tables
        if table.class_numbers
    ]
    pooled = set().union(*by_file)
    # Files that each number the classes in their own way cannot be compared with each other.
    is_one_numbering = len(dict(pooled)) == len(pooled)
    counts = (Counter(n for _, n in pairs) for pairs in ([pooled] if is_one_numbering else by_file))
    return {str(name) for each in counts for name, count in each.items() if count > 1}


def _told_apart(table: Table[Any], shared: set[str]) -> Table[Any]:
    numbers = table.class_numbers or [None] * len(table.class_names)
    names = list(table.class_names)
    for row, (name, number) in enumerate(zip(table.class_names, numbers, strict=True)):
        if name in shared and number is None:
            raise UserError(
                f"{table.place_of(row)} has no numeric label, and several are named '{name}'."
            )
        if name in shared:
            names[row] = f"{name} ({number})"
    return replace(table, class_names=names)


def _samples(
    table: Table[Any], splits: list[str], roles: Mapping[str, Split | None]
) -> Iterator[Sample]:
    if not roles.keys().isdisjoint(splits):
        for row, (image, split) in enumerate(zip(table.images(), splits, strict=True)):
            if split in roles:
                domain = table.domains[row] if table.domains else None
                origin = "" if isinstance(image, Path) else table.place_of(row).rstrip(",")
                name = str(table.class_names[row])
                yield Sample(image, name, domain or "", roles[split], origin=origin)


def _require_labels(table: Table[Any], rows: list[int]) -> None:
    for row in rows:
        if not table.class_names[row]:
            raise UserError(f"{table.place_of(row)} has no label.")
        if table.domains and table.domains[row] is None:
            raise UserError(f"{table.place_of(row)} has no domain.")


def _splits(root: Path, table: Table[Any]) -> list[str] | None:
    if table.splits is None:
        in_path = _split_in_path(root, table.file)
        return [in_path] * len(table.class_names) if in_path else table.implied_splits
    splits = [(name or "").lower() for name in table.splits]
    for row, name in enumerate(splits):
        if name not in SPLIT_NAMES:
            given = f"the split '{table.splits[row]}'" if name else "no split"
            raise UserError(
                f"{table.place_of(row)} has {given}. Name the splits train and test (or val)."
            )
    return splits


def _split_in_path(root: Path, file: Path) -> str | None:
    """A folder named for a split, or else the split that the file's or a folder's name mentions."""
    parts = file.relative_to(root).parts
    named = [part for part in parts[:-1] if part.lower() in SPLIT_NAMES]
    return next(filter(None, map(split_mentioned, [*named, *reversed(parts)])), None)
