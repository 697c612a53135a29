"""Download the training and test files of a repository, as a folder that our readers take."""

import json
import math
import shutil
from pathlib import Path, PurePosixPath

import pyarrow.parquet as pq
from rich.filesize import decimal

from ocl_bench.datasets.archives import is_archive
from ocl_bench.datasets.hub.layout import (
    Files,
    Splits,
    is_image,
    is_list,
    is_shard,
    splits_of,
    without_split_folders,
)
from ocl_bench.datasets.hub.repository import File, Repository
from ocl_bench.datasets.parquet import read_parquet
from ocl_bench.datasets.source import HELD_OUT_NAMES, TRAIN_NAMES, some_of, split_mentioned
from ocl_bench.datasets.tables import LABEL_COLUMNS
from ocl_bench.errors import UserError
from ocl_bench.messages import counted, say


def download_snapshot(repository: Repository, folder: Path) -> tuple[str, ...]:
    """Return the notes on what was left out."""
    files, notes = _chosen(repository, splits_of(repository), folder)
    if loose := _outside_classes(files):
        files = {path: file for path, file in files.items() if path not in loose}
        names = some_of(str(file.path) for file in loose.values())
        notes.append(f"Left out, for lack of a label: {names}.")
    if any(part.startswith("partial-") for file in files.values() for part in file.path.parts):
        notes.append("The Hub converted only a part of this dataset to Parquet.")
    targets = {folder / path: file for path, file in files.items()}
    _require_room(repository, folder, [f for target, f in targets.items() if not target.exists()])
    size = decimal(sum(file.size for file in files.values()))
    say(f"Downloading {counted(len(files), 'file')} ({size}) of {repository.pinned}")
    if shard := next((target for target in targets if is_shard(PurePosixPath(target))), None):
        # A dataset of text, or without labels, is refused after one file and not after all.
        repository.download({shard: targets.pop(shard)})
        read_parquet(folder, [shard])
    repository.download(targets)
    return tuple(notes)


def _chosen(repository: Repository, splits: Splits, folder: Path) -> tuple[Files, list[str]]:
    """The training split, and the first held-out split that has labels, each in its folder."""
    if len(splits) == 1:
        [(name, files)] = splits.items()
        return _below("train" if name else "", files), []
    training = [name for name in splits if name.lower() in TRAIN_NAMES]
    if len(training) != 1:
        raise UserError(
            f"{repository.reference} has the splits {', '.join(splits)}, and exactly one must be "
            "named train. Download its files, arrange them, and give their folder."
        )
    chosen, notes, unused = _below("train", splits[training[0]]), [], set(splits) - {*training}
    for name in (name for usual in HELD_OUT_NAMES for name in splits if name.lower() == usual):
        unused.remove(name)
        if _has_labels(repository, files := _below("test", splits[name]), folder):
            chosen |= files
            notes += [f"The source's '{name}' split is the test split."] * (name.lower() != "test")
            break
        notes.append(f"The source's '{name}' split has no labels, and is not used.")
    notes += [f"These splits of the source are not used: {some_of(unused)}."] * bool(unused)
    return chosen, notes


def _below(split: str, files: Files) -> Files:
    places = without_split_folders(list(files)) if split else files
    return {split / place: file for place, file in zip(places, files.values(), strict=True)}


def _has_labels(repository: Repository, files: Files, folder: Path) -> bool:
    """Many test splits, such as ImageNet's, are published without."""
    first = next(iter(files))
    if not is_shard(first):
        return any(len(p.parts) > 2 or is_archive(p.name) or _lists_labels(p) for p in files)
    repository.download({folder / first: files[first]})
    if _is_unlabelled(folder / first):
        (folder / first).unlink()
        return False
    return True


def _is_unlabelled(shard: Path) -> bool:
    try:
        schema = pq.read_schema(shard)
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        columns = [name for name in schema.names if name.lower() in LABEL_COLUMNS]
        columns = columns or [name for name in schema.names if "names" in features.get(name, ())]
        labels = pq.read_table(shard, columns=columns, partitioning=None).to_pydict()
    except (OSError, ValueError):
        return False  # the reader will say what is wrong
    # -1 is the `datasets` library's mark for an unlabelled row.
    return all(label in (None, -1, "") for column in labels.values() for label in column)


def _outside_classes(files: Files) -> Files:
    """Images that nothing labels, such as the card's pictures, or those of a flat `test/`."""
    labelled = {path.parent for path in files if _lists_labels(path)}
    depth = max(math.inf if is_archive(path.name) else len(path.parts) for path in files)
    return {
        path: file
        for path, file in files.items()
        if is_image(path)
        and len(path.parts) < depth
        and path.parent.name.lower() in ("", *HELD_OUT_NAMES)
        and labelled.isdisjoint(path.parents)
    }


def _lists_labels(path: PurePosixPath) -> bool:
    if path.suffix.lower() == ".txt":  # `train.txt` does, and `LICENSE.txt` does not
        return split_mentioned(path.name) is not None
    return is_list(path)


def _require_room(repository: Repository, folder: Path, files: list[File]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    needed, free = sum(file.size for file in files), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"Downloading {repository.reference} needs {decimal(needed)}, and the disk has "
            f"{decimal(free)} free. Set OCL_BENCH_HOME to a larger one."
        )
