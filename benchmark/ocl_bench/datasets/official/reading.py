"""The ways in which most official layouts are read: lists of files, pickles and torchvision."""

import hashlib
import pickle
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ocl_bench.datasets.source import Sample, Split
from ocl_bench.datasets.tree import find, images_in
from ocl_bench.errors import UserError


def lines(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text(encoding="utf-8").splitlines() if line.strip()]


def pairs(file: Path) -> dict[str, str]:
    """Each line's first word, with the rest of the line."""
    return dict(re.split(r"\s+", line, maxsplit=1) for line in lines(file))


def class_folders(folder: Path, domain: str = "", split: Split | None = None) -> list[Sample]:
    return [Sample(file, file.parent.name, domain, split) for file in images_in(folder)]


def undoubled(path: Path) -> Path:
    """Unpacking into a folder of the archive's name doubles it: `cars_train/cars_train/`."""
    return undoubled(path / path.name) if (path / path.name).is_dir() else path


def unpickle(file: Path, md5: str, title: str) -> Any:
    content = file.read_bytes()
    # Unpickling runs code, so only the official bytes get that far.
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
        raise UserError(f"{file} is not the official {title} file: its checksum differs.")
    return pickle.loads(content, encoding="latin1")


def cifar_samples(rows: Any, labels: list[int], names: list[str], split: Split) -> list[Sample]:
    images = rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return [Sample(image, names[n], split=split) for image, n in zip(images, labels, strict=True)]


@contextmanager
def torchvision_root(root: Path, folder: str, names: tuple[str, ...]) -> Iterator[Path]:
    """Links to these files below `root`, in the `folder` where torchvision looks for them."""
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            found = undoubled(find(root, name)).absolute()
            Path(temporary, folder, found.name).symlink_to(found, found.is_dir())
        yield Path(temporary)


def through_torchvision(
    root: Path, reader: str, folder: str, names: tuple[str, ...], splits: Mapping[str, Split]
) -> list[Sample]:
    """Take the files and labels from a reader of torchvision, and leave the decoding to us."""
    import torchvision.datasets

    samples = []
    with torchvision_root(root, folder, names) as linked:
        for theirs, ours in splits.items():
            dataset = getattr(torchvision.datasets, reader)(linked, split=theirs)
            samples += [
                Sample(_unlinked(file, linked / folder), dataset.classes[label], split=ours)
                for file, label in _files_and_labels(dataset)
            ]
    return samples


def _files_and_labels(dataset: Any) -> Iterator[tuple[str, int]]:
    if not hasattr(dataset, "loader"):  # OxfordIIITPet always decodes
        return zip(dataset._images, dataset._labels, strict=True)
    dataset.loader = str
    return (dataset[index] for index in range(len(dataset)))


def _unlinked(file: str, links: Path) -> Path:
    link, *below = Path(file).relative_to(links).parts
    return (links / link).readlink().joinpath(*below)
