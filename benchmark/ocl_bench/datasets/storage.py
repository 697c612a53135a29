"""Where stores and unfinished downloads are kept, and the lock on writing a store."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ocl_bench.datasets.store import FORMAT_VERSION
from ocl_bench.files import hash_of, home
from ocl_bench.messages import say


def store_of(name: str) -> Path:
    return home() / "datasets" / f"{name}.arrow"


def imports() -> Path:
    return home() / "cache" / "imports"


def hub_stores() -> Path:
    return home() / "datasets" / "hub"


def downloads() -> Path:
    return home() / "datasets" / "downloads"


def cached(source: str, state: object, build: Callable[[Path], Path]) -> Path:
    """The store of a source in this state. It replaces those of the source's earlier states."""
    # An earlier release's store stays: today's readers may not give its records' fingerprint.
    stem = hash_of([FORMAT_VERSION, source])[:16]
    store = imports() / f"{stem}-{hash_of(state)[:16]}.arrow"
    if store.exists():
        return store
    with workshop(store.with_stem(stem)) as work:
        if not store.exists():
            build(work).replace(store)
        for outdated in set(imports().glob(f"{stem}-*.arrow")) - {store}:
            with suppress(OSError):  # on Windows, while a run reads it
                outdated.unlink()
    return store


@contextmanager
def workshop(store: Path) -> Iterator[Path]:
    """The sole right to write `store`, and an empty folder on its disk."""
    store.parent.mkdir(parents=True, exist_ok=True)
    lock, work = FileLock(store.with_suffix(".lock")), store.with_suffix(".work")
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        say("Waiting for another process that is importing this dataset.")
        held = lock.acquire()
    with held:
        shutil.rmtree(work, ignore_errors=True)  # what a killed import left
        work.mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)
