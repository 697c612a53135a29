"""Find a dataset by name or path, importing it on first use."""

import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from ocl_bench.datasets import origin
from ocl_bench.datasets.download import DownloadError, download_into
from ocl_bench.datasets.ingest import OWN_DATA, ingest, merge
from ocl_bench.datasets.known import KNOWN_DATASETS, declared_names, find_spec
from ocl_bench.datasets.spec import DatasetSpec, KnownDataset
from ocl_bench.datasets.store import FORMAT_VERSION, Dataset
from ocl_bench.errors import UserError, suggestion
from ocl_bench.files import hash_of, home
from ocl_bench.messages import say

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
# The tracks' own. Declaring any other name must not change what `--dataset FOLDER` means.
_NEVER_PATHS = ("cifar100", "core50", "fashion_styles", "pacs")


def stored_names() -> list[str]:
    return sorted(store.stem for store in (home() / "datasets").glob("*.arrow"))


def is_at_hand(name_or_path: str) -> bool:
    """Whether opening it would download nothing."""
    if name_or_path in stored_names() or not _is_declared(name_or_path):
        return True
    spec = find_spec(name_or_path)
    if isinstance(spec, KnownDataset) and spec.parts:
        return set(spec.parts) <= set(stored_names())
    return isinstance(spec.source, Path)


def open_dataset(name_or_path: str) -> Dataset:
    """A stored name wins over a folder of that name; `./name` means the folder."""
    if name_or_path in stored_names():
        return _open_stored(name_or_path)
    if _is_declared(name_or_path):
        return fetch_dataset(name_or_path)
    require_dataset(name_or_path)
    return _open_path(Path(name_or_path).expanduser())


def require_dataset(name_or_path: str) -> None:
    """Refuse a slip in the name, without reading any data."""
    names = {*declared_names(), *stored_names()}
    if name_or_path in names or (name_or_path and Path(name_or_path).expanduser().exists()):
        return
    raise UserError(
        f"The dataset '{name_or_path}' is neither a registered name nor an existing path."
        f"{suggestion(name_or_path, names)} Registered: {', '.join(sorted(names))}."
    )


def fetch_dataset(name: str, *, replace: bool = False) -> Dataset:
    """Import a declared dataset from its own source, unless it is in the store."""
    store = _store_of(name)
    if name in stored_names() and not replace:
        return _open_stored(name)
    spec = find_spec(name)
    if isinstance(spec, KnownDataset) and spec.parts:
        union = _open_union(name, [fetch_dataset(part, replace=replace) for part in spec.parts])
        if replace:
            store.unlink(missing_ok=True)  # a copy from `data add` would go on hiding it
        return union
    with _workshop(store) as work:
        if replace or not store.exists():  # another process may have imported it meanwhile
            downloads = store.parent / "downloads" / name
            path = _source_files(name, spec, downloads)
            is_watched = path != downloads and not isinstance(spec, KnownDataset)
            listing = origin.listing_of(path) if is_watched else None
            ingest(path, spec, work).replace(store)
            origin.forget(store)
            if listing:
                origin.remember(store, path, listing)
            shutil.rmtree(downloads, ignore_errors=True)
        return Dataset(name, store)


def add_dataset(name: str, path: Path, *, replace: bool = False) -> Dataset:
    """Import a local copy of a declared dataset, or a new dataset, under `name`."""
    is_declared = name in declared_names()
    if not (is_declared or _NAME.fullmatch(name)):
        raise UserError(
            f"'{name}' cannot name a dataset. Use up to 64 lower-case letters, digits, _ and -."
        )
    store = _store_of(name)
    with _workshop(store) as work:
        listing = origin.listing_of(path)
        imported = ingest(path, find_spec(name) if is_declared else OWN_DATA, work)
        if replace or not store.exists():
            imported.replace(store)
        # Adding the same data again is harmless. Other data must not displace it unasked.
        elif Dataset(name, imported).header.fingerprint != Dataset(name, store).header.fingerprint:
            raise UserError(f"'{name}' already holds other data. Use another name, or --replace.")
        origin.remember(store, path, listing)
        return Dataset(name, store)


def with_fingerprint(fingerprint: str) -> Dataset | None:
    """This data, if it is in the store, in the cache of imports, or in the package."""
    for store in [*map(_store_of, stored_names()), *_imports().glob("*.arrow")]:
        with suppress(UserError):
            if (dataset := Dataset(store.stem, store)).header.fingerprint == fingerprint:
                return dataset
    for name, known in KNOWN_DATASETS.items():
        if known.fingerprint == fingerprint and isinstance(known.source, Path):
            return fetch_dataset(name)
    return None


def notes_on(dataset: Dataset) -> tuple[str, ...]:
    """What a reader of results on this dataset should know."""
    departure = departure_of(dataset)
    return (departure, *dataset.header.notes) if departure else dataset.header.notes


def departure_of(dataset: Dataset) -> str | None:
    """How it differs from the built-in dataset whose name it has, if it does."""
    known = KNOWN_DATASETS.get(dataset.name)
    return known.departure(dataset.header) if known else None


def _is_declared(name: str) -> bool:
    return name in _NEVER_PATHS or (name in declared_names() and not Path(name).exists())


def _open_stored(name: str) -> Dataset:
    if changed := origin.changed_origin(_store_of(name)):
        update = shlex.join(["ocl-bench", "data", "add", name, str(changed), "--replace"])
        say(
            f"Warning: {changed} has changed since it was imported as '{name}', and the earlier "
            f"data is used. To update: {update}"
        )
    return Dataset(name, _store_of(name))


def _open_path(path: Path) -> Dataset:
    # The store is named after the listing, so that a folder which has changed is imported anew.
    store = _cached(str(path.resolve()), origin.listing_of(path), partial(ingest, path, OWN_DATA))
    name = path.resolve().name if path.is_dir() else path.name.partition(".")[0]
    dataset = Dataset(name.lower() if name.lower() in _NEVER_PATHS else name, store)
    # A known dataset gets its own name, and so its own protocol, under any folder name.
    for known_name, known in KNOWN_DATASETS.items():
        if known.matches(dataset.header):
            dataset.name = known_name
    return dataset


def _open_union(name: str, parts: list[Dataset]) -> Dataset:
    notes = tuple(f"{part.name}: {note}" for part in parts for note in notes_on(part))
    fingerprints = [part.header.fingerprint for part in parts]
    return Dataset(name, _cached(name, fingerprints, partial(merge, parts, notes)))


def _source_files(name: str, spec: DatasetSpec, downloads: Path) -> Path:
    if isinstance(spec.source, Path):
        return spec.source
    manual_route = f"`ocl-bench data add {name} PATH`"
    if not spec.source:
        raise UserError(
            f"The dataset '{name}' has not been added, and has no download. "
            f"Get {spec.title} and run {manual_route}, or choose another --dataset."
        )
    if isinstance(spec, KnownDataset):
        spec.require_extra()
        spec.require_room(shutil.disk_usage(downloads.parents[1]).free)
    try:
        for download in spec.source:
            download_into(downloads, download)
    except DownloadError as error:
        raise UserError(
            f"The dataset '{name}' has not been added, and {error}. Try again, or get a copy by "
            f"other means and run {manual_route}; `ocl-bench data info {name}` lists its files."
        ) from error
    return downloads


def _store_of(name: str) -> Path:
    return home() / "datasets" / f"{name}.arrow"


def _imports() -> Path:
    return home() / "cache" / "imports"


def _cached(source: str, state: object, build: Callable[[Path], Path]) -> Path:
    """The store of a source in this state. It replaces those of the source's earlier states."""
    stem = hash_of(source)[:16]
    store = _imports() / f"{stem}-{hash_of([FORMAT_VERSION, state])[:16]}.arrow"
    if store.exists():
        return store
    with _workshop(store.with_stem(stem)) as work:
        if not store.exists():
            build(work).replace(store)
        for outdated in set(_imports().glob(f"{stem}-*.arrow")) - {store}:
            with suppress(OSError):  # on Windows, while a run reads it
                outdated.unlink()
    return store


@contextmanager
def _workshop(store: Path) -> Iterator[Path]:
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
