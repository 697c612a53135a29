"""Pick the reader for a user's folder or file."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ocl_bench.datasets.csv_index import CSV_SUFFIXES, is_index
from ocl_bench.datasets.folders import read_folders
from ocl_bench.datasets.label_files import (
    SPREADSHEET_SUFFIXES,
    TEXT_SUFFIXES,
    indexes_among,
    possible_label_files,
    read_label_files,
    read_sheet,
    standard_files,
)
from ocl_bench.datasets.official.cifar100 import find_official_folder, read_cifar100
from ocl_bench.datasets.official.core50 import looks_like_core50, read_core50
from ocl_bench.datasets.parquet import PARQUET_SUFFIXES, holds_images, read_parquet
from ocl_bench.datasets.source import SPLIT_NAMES, Sample, Source, some_of
from ocl_bench.datasets.tables import Table, read_tables
from ocl_bench.datasets.tree import Tree
from ocl_bench.errors import UserError
from ocl_bench.messages import say


def is_table(file: Path) -> bool:
    return file.suffix.lower() in (
        *TEXT_SUFFIXES,
        *PARQUET_SUFFIXES,
        *SPREADSHEET_SUFFIXES,
        ".json",
    )


def read_any(path: Path) -> Source:
    if path.is_file():
        if path.suffix.lower() in SPREADSHEET_SUFFIXES:
            raise UserError(f"{path} is a spreadsheet. Save it as 'CSV UTF-8', and give that file.")
        if path.suffix.lower() == ".json":
            raise UserError(
                f"Labels in JSON are not read. Convert {path} to a CSV of path,label, or to a "
                ".jsonl file with an object on each line."
            )
        if path.suffix.lower() in TEXT_SUFFIXES:
            return read_tables(path.parent, read_label_files(path.parent, [path]))
        return read_parquet(path.parent, [path])
    if official := find_official_folder(path):
        return Source.of(read_cifar100(official))
    tree = Tree.walk(path)
    if parquet := _parquet_in(tree):
        return parquet
    if looks_like_core50(tree.files):
        return Source.of(read_core50(path))
    return _read_images(tree)


def _read_images(tree: Tree) -> Source:
    """They are labelled by their folders, or by files beside them."""
    standard, possible = standard_files(tree), possible_label_files(tree)
    possible += [file for file in standard if file not in possible]
    indexes = indexes_among(possible)
    # Without class folders, a CSV goes before text lists, because it can hold more.
    chosen = indexes if indexes and all(f.suffix.lower() == ".txt" for f in standard) else standard
    try:
        folders = read_folders(tree)
    except UserError as error:
        if chosen:
            return _read_labelled(tree, read_label_files(tree.root, chosen), possible)
        if unread := possible or tree.with_suffix(*CSV_SUFFIXES):
            hint = f"If {unread[0]} labels the images, give its path."
            raise UserError(f"{error} {hint}") from error
        raise
    if chosen and not _has_classes(folders):
        return _read_labelled(tree, read_label_files(tree.root, chosen), possible)
    if tables := _tables_to_prefer(tree, standard, folders):
        return _read_labelled(tree, tables, possible)
    if not possible:
        return folders
    _refuse_rival_labels(tree, folders, indexes)
    note = (
        "The folders give the labels. To use a file instead, give its path: "
        f"{tree.name_some(possible)}."
    )
    return Source.of(folders, (note,))


def _has_classes(folders: Source) -> bool:
    return len({sample.class_name for sample in folders}) > 1


def _parquet_in(tree: Tree) -> Source | None:
    """None if no Parquet file is the data: features and manifests lie beside images too."""
    files = tree.with_suffix(*PARQUET_SUFFIXES)
    shards = list(filter(holds_images, files))
    if not shards:
        return read_parquet(tree.root, files) if files and not tree.images() else None
    others = set(files).difference(shards)
    notes = (f"Left out, for lack of images: {tree.name_some(others)}.",) if others else ()
    source = Source.of(read_parquet(tree.root, shards), notes)
    try:
        folders = read_folders(tree)
    except UserError:
        return source
    if _has_classes(folders) and (folders.count or 0) > (source.count or 0):
        raise UserError(
            f"{tree.root} has {folders.count:,} images in class folders, and {source.count:,} in "
            f"Parquet files: {tree.name_some(shards)}. Move one of the two away."
        )
    return source


def _tables_to_prefer(tree: Tree, files: list[Path], folders: Source) -> list[Table[Path]] | None:
    """The standard label files, unless they describe only a part of the class folders."""
    if not any(_is_about(tree, file) for file in files):
        return None
    tables = read_label_files(tree.root, files)
    samples = list(read_tables(tree.root, tables))
    listed = Counter(_places(samples))
    if len(listed) < 0.9 * len(samples):  # they are alternatives, such as folds
        return None
    domain_of = dict(zip(_places(folders), (sample.domain for sample in folders), strict=True))
    named = set(_real(image for table in tables for image in table.images()))
    adds_a_split = _has_test(samples) and not _has_test(folders)
    if _is_mixed(_labels_by_folder(tables)):  # then the folders are shards, at every level
        return tables
    if not (named >= domain_of.keys() or adds_a_split):
        return None
    if any(table.domains for table in tables) or not named <= domain_of.keys():
        return tables
    return [replace(t, domains=[domain_of[image] for image in _real(t.images())]) for t in tables]


def _is_about(tree: Tree, file: Path) -> bool:
    """A list may be left over from another machine, or hold something other than labels."""
    try:
        return read_sheet(file).base(tree.root) is not None
    except UserError:
        return file.suffix.lower() != ".txt" or file.stem.lower() in SPLIT_NAMES


def _has_test(samples: Iterable[Sample]) -> bool:
    return any(sample.split == "test" for sample in samples)


def _places(samples: Iterable[Sample]) -> list[Path]:
    return _real(sample.image for sample in samples if isinstance(sample.image, Path))


def _real(images: Iterable[Path]) -> list[Path]:
    """One spelling for each. A file's own link is not followed: the Hub links copies to one."""
    real_folder = cache(Path.resolve)
    return [real_folder(image.parent) / image.name for image in images]


def _labels_by_folder(tables: Iterable[Table[Path]]) -> list[set[str | None]]:
    labels_in: dict[Path, set[str | None]] = defaultdict(set)
    for table in tables:
        for image, label in zip(table.images(), table.class_names, strict=True):
            labels_in[image.parent].add(label)
    return list(labels_in.values())


def _is_mixed(labels_by_folder: list[set[str | None]]) -> bool:
    return any(len(labels) > 1 for labels in labels_by_folder)


def _refuse_rival_labels(tree: Tree, folders: Source, indexes: list[Path]) -> None:
    """Folders such as `part1/` show in a CSV that gives all their images other, mixed labels."""
    tables = []
    for index in indexes:
        with suppress(UserError):
            tables += read_label_files(tree.root, [index])
    listed = set(_real(image for table in tables for image in table.images()))
    names, labels = {sample.class_name for sample in folders}, _labels_by_folder(tables)
    if _is_mixed(labels) and listed >= set(_places(folders)) and all(map(names.isdisjoint, labels)):
        raise UserError(
            f"In {tree.root}, the labels could be the folders' names, {some_of(names)}, or those "
            f"in {indexes[0].name}. Give its path to use it, or move it away."
        )


def _read_labelled(tree: Tree, tables: Sequence[Table[Path]], possible: list[Path]) -> Source:
    used = {table.file for table in tables}
    say(f"Reading the labels from {tree.name_some(used)}.")
    listed = {image.resolve() for table in tables for image in table.images()}
    unused = [file for file in possible if file not in used]
    lacking = [f for f in unused if f.suffix.lower() in CSV_SUFFIXES and not is_index(f)]
    skipped = {
        "as no label file lists them": [i for i in tree.images() if i.resolve() not in listed],
        "for lack of the columns path and label": lacking,
        "as other files give the labels": [file for file in unused if file not in lacking],
    }
    notes = (
        f"Left out, {why}: {tree.name_some(files)}." for why, files in skipped.items() if files
    )
    return Source.of(read_tables(tree.root, tables), tuple(notes))
