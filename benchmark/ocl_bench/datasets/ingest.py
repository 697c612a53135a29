"""From a path, packed or not, to a store file: unpack, choose the reader, import."""

import errno
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ocl_bench.datasets.archives import is_archive, unpack
from ocl_bench.datasets.images import Derived
from ocl_bench.datasets.importer import import_source
from ocl_bench.datasets.known import KNOWN_DATASETS
from ocl_bench.datasets.readers import is_table, read_any
from ocl_bench.datasets.source import SPLITS, Sample, Source, Split
from ocl_bench.datasets.spec import DatasetSpec, KnownDataset
from ocl_bench.datasets.store import Dataset
from ocl_bench.datasets.tree import search
from ocl_bench.errors import UserError, briefly
from ocl_bench.messages import say

OWN_DATA = DatasetSpec(title="the data")


def ingest(path: Path, spec: DatasetSpec, work: Path) -> Path:
    """Import `path`, which is only read, and return the new store. `work` is an empty folder."""
    staging, store = work / "unpacked", work / "store.arrow"
    try:
        _import(_staged(path, spec, staging), spec, store)
    except (UserError, OSError) as error:
        # Name a file by its place in the user's archive, not in our temporary folder.
        message = str(error).replace(str(staging), str(path))
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            message = "The disk is full. Set OCL_BENCH_HOME to a larger one."
        raise UserError(message) from error
    except MemoryError:
        raise UserError(f"There is not enough memory to import {path}.") from None
    except (LookupError, ValueError, RuntimeError, EOFError) as error:
        if not isinstance(spec, KnownDataset):
            raise  # a plugin's author needs the traceback
        raise UserError(
            f"{path} does not hold {spec.title} as its authors released it: "
            f"{type(error).__name__}: {briefly(error)}."
        ) from error
    return store


def merge(parts: Sequence[Dataset], notes: tuple[str, ...], work: Path) -> Path:
    names = [name for part in parts for name in part.header.class_names]
    if len(set(names)) < len(names):
        raise UserError(f"{' and '.join(p.name for p in parts)} have a class name in common.")
    samples = (sample for part in parts for split in SPLITS for sample in _stored(part, split))
    count = sum(part.header.train_count + part.header.test_count for part in parts)
    import_source(Source(samples, count, notes), work / "store.arrow", as_published=True)
    return work / "store.arrow"


def _stored(dataset: Dataset, split: Split) -> Iterator[Sample]:
    def render(sample: int) -> Image.Image:
        return Image.fromarray(dataset.pixels(split, np.array([sample]))[0].transpose(1, 2, 0))

    labels = dataset.labels(split)
    for sample, digest in enumerate(dataset.digests(split)):
        image = Derived(partial(render, sample), digest.tobytes)
        yield Sample(image, labels.class_names[labels.classes[sample]], split=split)


def _staged(path: Path, spec: DatasetSpec, staging: Path) -> Path:
    """`path` if nothing in it is packed. Otherwise `staging`, with all of it, unpacked."""
    if path.is_file():
        if spec.read and not isinstance(spec, KnownDataset) and not is_archive(path.name):
            path = _with_links(staging, [path])
        elif not is_table(path):
            path = _unpacked(staging, [path])
    else:
        packed = [path / file.file_name for file in spec.downloads if is_archive(file.file_name)]
        if packed := list(filter(Path.is_file, packed)):
            others = [entry for entry in path.iterdir() if entry not in packed]
            if len(packed) == len(spec.downloads):
                others = []  # they may be the same data, unpacked
            # Links come last, so that no archive can write through one.
            path = _with_links(_unpacked(staging, packed), others)
    nested = spec.inner_archive if isinstance(spec, KnownDataset) else None
    if nested and (inner := search(path, nested)):
        return _unpacked(staging / "inner", [inner])
    return path


def _unpacked(folder: Path, archives: list[Path]) -> Path:
    for archive in archives:
        if archive.stat().st_size > 1e8:
            say(f"Unpacking {archive.name}")
        unpack(archive, folder)
    return folder


def _with_links(folder: Path, targets: list[Path]) -> Path:
    folder.mkdir(exist_ok=True)
    for target in targets:
        if not (folder / target.name).exists():
            (folder / target.name).symlink_to(target.absolute(), target.is_dir())
    return folder


def _import(root: Path, spec: DatasetSpec, store: Path) -> None:
    landmark = spec.landmark if isinstance(spec, KnownDataset) else None
    # Scores on a built-in dataset are compared with the papers', so its images must be theirs.
    as_published = isinstance(spec, KnownDataset)
    if read := spec.reader_for(root):
        import_source(Source.of(read(root)), store, as_published=as_published)
        return
    hints = _lookalikes(root) if spec is OWN_DATA else ()
    try:
        import_source(Source.of(read_any(root), hints), store, as_published=as_published)
    except UserError as error:
        if landmark:
            hints = (f"Nor is it {spec.title}'s official layout, which has {landmark}.",)
        raise UserError(" ".join([str(error), *hints])) from error


def _lookalikes(root: Path) -> tuple[str, ...]:
    """Read as plain folders, an official layout would lose its split or its class names."""
    return tuple(
        f"This looks like {known.title}. For its official split and class names, "
        f"use `ocl-bench data add {name} PATH`."
        for name, known in KNOWN_DATASETS.items()
        if known.landmark and search(root, known.landmark, depth=2)
    )[:1]
