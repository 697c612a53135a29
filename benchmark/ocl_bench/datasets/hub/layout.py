"""Which of a repository's files hold the data, by configuration and split."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath

from fsspec.utils import glob_translate
from pydantic import BaseModel, TypeAdapter

from ocl_bench.datasets.archives import is_archive
from ocl_bench.datasets.hub.repository import File, Repository
from ocl_bench.datasets.parquet import PARQUET_SUFFIXES
from ocl_bench.datasets.source import SPLIT_NAMES, split_mentioned
from ocl_bench.datasets.tree import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from ocl_bench.errors import UserError, briefly, suggestion

# Each file, by its path below its split's folder.
Files = dict[PurePosixPath, File]
# Files under the empty name have no declared split. Their paths or their rows may give one.
Splits = dict[str, Files]

_DEFAULT = "default"
_LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*")


class _DataFiles(BaseModel):
    split: str
    path: str | list[str]


class _Configuration(BaseModel, coerce_numbers_to_str=True):
    """An entry of `configs` in a dataset card."""

    config_name: str = _DEFAULT
    data_files: str | list[str] | list[_DataFiles] | dict[str, str | list[str]] = "**"
    data_dir: str = ""
    default: bool = False

    def patterns(self) -> dict[str, list[str]]:
        """By split."""
        splits: dict[str, list[str]] = defaultdict(list)
        for split, paths in self._entries():
            for path in [paths] if isinstance(paths, str) else paths:
                splits[split].append(posixpath.normpath(posixpath.join(self.data_dir, path)))
        return splits

    def _entries(self) -> list[tuple[str, str | list[str]]]:
        if isinstance(self.data_files, dict):
            return list(self.data_files.items())
        entries = [self.data_files] if isinstance(self.data_files, str) else self.data_files
        return [("", e) if isinstance(e, str) else (e.split, e.path) for e in entries]


def splits_of(repository: Repository) -> Splits:
    """The files of the configuration that its reference asks for."""
    try:
        splits = _declared(repository) or _inferred(repository)
    except ValueError as error:
        raise UserError(
            f"The card of {repository.reference} has faulty `configs`: {briefly(error)}."
        ) from error
    splits = {name: _data_among(files) for name, files in splits.items()}
    if not any(splits.values()):
        converted = replace(repository.reference, revision="refs/convert/parquet")
        raise UserError(
            f"{repository.reference} holds no Parquet files, images or archives. If it has a "
            f"loading script, which is never run, try the Hub's conversion: {converted}."
        )
    if empty := [name for name, files in splits.items() if not files]:
        raise UserError(
            f"The card of {repository.reference} lists the split '{empty[0]}', which has no data."
        )
    if list(splits) == [""] and all(map(is_shard, splits[""])):
        return _split_by_path(splits[""])
    return splits


def is_shard(path: PurePosixPath) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES and not is_list(path)


def is_list(path: PurePosixPath) -> bool:
    """Whether it may hold the labels of image files."""
    return path.suffix.lower() in _LIST_SUFFIXES or path.name == "metadata.parquet"


def is_image(path: PurePosixPath) -> bool:
    return path.suffix.lower() in (*IMAGE_SUFFIXES, *UNREAD_IMAGE_SUFFIXES)


def without_split_folders(paths: list[PurePosixPath]) -> list[PurePosixPath]:
    """For the files of one split. Below our folder for it, its own would pass for a domain."""
    levels = enumerate(zip(*(path.parent.parts for path in paths), strict=False))
    dropped = {n for n, names in levels if len(set(names)) == 1 and split_mentioned(names[0])}
    return [
        PurePosixPath(*(part for n, part in enumerate(path.parts) if n not in dropped))
        for path in paths
    ]


def _declared(repository: Repository) -> Splits | None:
    entries = repository.card.get("configs")
    # Old cards list bare names here.
    if not (isinstance(entries, list) and any(isinstance(entry, dict) for entry in entries)):
        return None
    declared = {
        c.config_name: c for c in TypeAdapter(list[_Configuration]).validate_python(entries)
    }
    default = next((name for name, each in declared.items() if each.default), _DEFAULT)
    patterns = declared[_chosen(repository, list(declared), default)].patterns()
    return {split: _matching(repository.files, paths) for split, paths in patterns.items()}


def _inferred(repository: Repository) -> Splits:
    """Without a card's word, each folder of Parquet files is a configuration."""
    everything = _data_among({file.path: file for file in repository.files})
    folders: dict[str, Files] = defaultdict(dict)
    for path, file in everything.items():
        parts = list(takewhile(_is_no_split, path.parent.parts)) if is_shard(path) else []
        folders[".".join(parts) or _DEFAULT][path.relative_to(PurePosixPath(*parts))] = file
    return {"": folders[_chosen(repository, list(folders) or [_DEFAULT], _DEFAULT)]}


def _is_no_split(folder: str) -> bool:
    return "=" not in folder and not split_mentioned(folder)  # `domain=art` is a column


def _chosen(repository: Repository, names: list[str], default: str) -> str:
    reference, listed = repository.reference, ", ".join(names[:30]) + ", ..." * (len(names) > 30)
    if wanted := reference.configuration:
        if wanted == _DEFAULT and len(names) == 1:
            return names[0]
        if wanted not in names:
            raise UserError(
                f"The dataset {reference.repository} has no configuration '{wanted}'."
                f"{suggestion(wanted, names)} It has: {listed}."
            )
        return wanted
    if len(names) > 1 and default not in names:
        raise UserError(
            f"The dataset {reference.repository} has several configurations: {listed}. "
            f"Name one, as in {replace(reference, configuration=names[0])}."
        )
    return default if default in names else names[0]


def _matching(files: list[File], patterns: list[str]) -> Files:
    """Below the folder that the patterns share, which would pass for a domain."""
    matches = re.compile("|".join(map(glob_translate, patterns)) or "$").match
    fixed = [posixpath.dirname(re.split(r"[*?\[]", pattern)[0]) for pattern in patterns]
    base = posixpath.commonpath(fixed or [""])
    return {file.path.relative_to(base): file for file in files if matches(str(file.path))}


def _data_among(files: Files) -> Files:
    """Parquet files, or images and their labels. Beside the data lie banners and indexes."""
    shards = {path: file for path, file in files.items() if is_shard(path)}
    images = {p: file for p, file in files.items() if is_image(p) or is_archive(p.name)}
    if sum(f.size for f in shards.values()) >= sum(f.size for f in images.values()):
        return shards
    return images | {p: file for p, file in files.items() if is_list(p)}


def _split_by_path(shards: Files) -> Splits:
    splits: Splits = defaultdict(dict)
    for path, file in shards.items():
        splits[_split_of(path)][path] = file
    return splits if "" not in splits else {"": shards}


def _split_of(path: PurePosixPath) -> str:
    """From `train/0000.parquet`, `extra-00000-of-00002.parquet` or `mnist-test.parquet`."""
    folders = [part.removeprefix("partial-") for part in path.parent.parts]
    if named := [folder for folder in folders if folder.lower() in SPLIT_NAMES]:
        return named[0]
    if shard := _SHARD.fullmatch(path.name):
        return shard[1]
    return next(filter(None, map(split_mentioned, reversed(path.parts))), "")
