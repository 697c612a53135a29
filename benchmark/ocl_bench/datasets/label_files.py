"""Find and read the files that label a folder's images."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ocl_bench.datasets.csv_index import CSV_SUFFIXES, csv_sheet, is_index
from ocl_bench.datasets.json_lines import JSON_LINES_SUFFIXES, json_lines_sheet, sheet_of
from ocl_bench.datasets.parquet import PARQUET_SUFFIXES, records_in
from ocl_bench.datasets.sheets import Sheet, are_labelling, are_numbers
from ocl_bench.datasets.source import SPLIT_NAMES, split_mentioned
from ocl_bench.datasets.tables import Table
from ocl_bench.datasets.text_lists import text_list_sheet
from ocl_bench.datasets.tree import IMAGE_SUFFIXES, Tree
from ocl_bench.errors import UserError

TEXT_SUFFIXES = (*CSV_SUFFIXES, *JSON_LINES_SUFFIXES, ".txt")
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

_IMAGE_NAME = re.compile("|".join(map(re.escape, sorted(IMAGE_SUFFIXES))).encode())


def read_sheet(file: Path) -> Sheet:
    suffix = file.suffix.lower()
    if suffix in JSON_LINES_SUFFIXES:
        return json_lines_sheet(file)
    if suffix in PARQUET_SUFFIXES:
        records = records_in(file)
        return sheet_of(file, list(range(1, len(records) + 1)), records)
    return csv_sheet(file) if suffix in CSV_SUFFIXES or is_index(file) else text_list_sheet(file)


def read_label_files(root: Path, files: list[Path]) -> list[Table[Path]]:
    tables = []
    for sheet in map(read_sheet, files):
        if sheet.rows and not are_labelling(sheet.titles):
            raise UserError(
                f"{sheet.file} needs the keys file_name and label, not {', '.join(sheet.titles)}."
            )
        tables.append(sheet.table(root))
    # A CSV of the user's own means what it says. The standard files lean on their folders.
    is_standard = all(_is_metadata(f) or f.suffix.lower() not in CSV_SUFFIXES for f in files)
    return _named_after_folders(tables) if is_standard else tables


def listed_images(path: Path) -> Iterator[Path]:
    """Those that an import of this file or folder may read, and that a walk may not meet."""
    if path.is_dir():
        tree = Tree.walk(path)
        root, files = path, indexes_among(tree.files)
        files += [file for file in standard_files(tree) if file not in files]
    else:
        root, files = path.parent, [path] if path.suffix.lower() in TEXT_SUFFIXES else []
    for file in files:
        with suppress(UserError):  # the import will say what is wrong, if it needs this file
            images = read_sheet(file).table(root).images()
            # All of a CSV's count, since the listings that stores remember were made so.
            if path.is_dir() and file.suffix.lower() not in CSV_SUFFIXES:
                images = [i for i in images if ".." in i.parts or not i.is_relative_to(path)]
            yield from images


def indexes_among(files: list[Path]) -> list[Path]:
    """The CSVs and JSON lines that have paths and labels."""
    return [
        file
        for file in files
        if (file.suffix.lower() in CSV_SUFFIXES and is_index(file))
        or (file.suffix.lower() in JSON_LINES_SUFFIXES and _has_labels(file))
    ]


def standard_files(tree: Tree) -> list[Path]:
    """Those whose names say that they hold the labels: the Hub's metadata, or a list per split."""
    if metadata := [file for file in tree.files if _is_metadata(file) and _has_labels(file)]:
        return metadata
    lists = [f for f in tree.with_suffix(".txt") if split_mentioned(f.stem) and _is_list(f)]
    return [file for file in lists if file.stem.lower() in SPLIT_NAMES] or lists


def possible_label_files(tree: Tree) -> list[Path]:
    """Whether we can read them or not."""
    return [
        file
        for file in tree.with_suffix(*TEXT_SUFFIXES, ".json", *SPREADSHEET_SUFFIXES)
        if file.suffix.lower() in SPREADSHEET_SUFFIXES
        or file.stem.lower() in SPLIT_NAMES
        # The notes on a single image name it too.
        or len(_IMAGE_NAME.findall(_start_of(file)))
        > (0 if file.suffix.lower() in CSV_SUFFIXES else 2)
        or (file.suffix.lower() in CSV_SUFFIXES and is_index(file))
    ]


def _is_metadata(file: Path) -> bool:
    suffixes = (*CSV_SUFFIXES, *JSON_LINES_SUFFIXES, *PARQUET_SUFFIXES)
    return file.stem.lower() == "metadata" and file.suffix.lower() in suffixes


def _has_labels(file: Path) -> bool:
    """Metadata may hold only captions. If it is unreadable, its reader is to say why."""
    try:
        sheet = read_sheet(file)
        return are_labelling(sheet.titles) and bool(sheet.column("label") or sheet.column("name"))
    except UserError:
        return b"label" in _start_of(file)


def _is_list(file: Path) -> bool:
    """A log may be named train.txt too."""
    lines = [line for line in _start_of(file).splitlines() if line.strip()]
    return sum(bool(_IMAGE_NAME.search(line)) for line in lines) > len(lines) / 2


def _start_of(file: Path) -> bytes:
    with file.open("rb") as content:
        return content.read(1 << 16).lower().replace(b"\0", b"")  # so UTF-16 is not overlooked


def _named_after_folders(tables: list[Table[Path]]) -> list[Table[Path]]:
    """Class folders give the names where there are no labels, or only numbers that match them."""
    labels_in: dict[str, set[str | None]] = defaultdict(set)
    for table in tables:
        for image, label in zip(table.images(), table.class_names, strict=True):
            labels_in[image.parent.name].add(label)
    labels = set().union(*labels_in.values())
    are_lists = all(table.file.suffix.lower() == ".txt" for table in tables)
    if are_lists and labels == {None} and not set(labels_in) <= set(SPLIT_NAMES):
        return [replace(t, class_names=[image.parent.name for image in t.images()]) for t in tables]
    # A flat folder, such as ImageNet's `val`, may hold images of all the classes.
    pure = [(label, name) for name, held in labels_in.items() if len(held) == 1 for label in held]
    name_of: dict[str | None, str] = {label: name for label, name in pure if label}
    if are_numbers(labels) and sum(bool(n) for n, _ in pure) == len(name_of) == len(
        labels - {None}
    ):
        return [replace(t, class_names=list(map(name_of.get, t.class_names))) for t in tables]
    return tables
