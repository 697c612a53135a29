"""Find a dataset by name or path, importing it on first use."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from ocl_bench.datasets.folders import list_files
from ocl_bench.datasets.importer import import_source
from ocl_bench.datasets.known import KNOWN_DATASETS, Download
from ocl_bench.datasets.readers import read_any, unpacked
from ocl_bench.datasets.source import Source
from ocl_bench.datasets.store import FORMAT_VERSION, Dataset
from ocl_bench.errors import UserError, briefly, suggestion
from ocl_bench.files import hash_of, home
from ocl_bench.messages import console, say

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def stored_names() -> list[str]:
    return sorted(store.stem for store in (home() / "datasets").glob("*.arrow"))


def open_dataset(name_or_path: str) -> Dataset:
    """A registered name wins over a folder of that name; `./name` means the folder."""
    names = {*KNOWN_DATASETS, *stored_names()}
    if name_or_path in names:
        store = _store_of(name_or_path)
        _import_once(store, lambda: _import_known(name_or_path, store))
        return Dataset(name_or_path, store)
    path = Path(name_or_path).expanduser()
    if name_or_path and path.exists():
        return _open_path(path)
    raise UserError(
        f"The dataset '{name_or_path}' is neither a registered name nor an existing path."
        f"{suggestion(name_or_path, names)} Registered: {', '.join(sorted(names))}."
    )


def add_dataset(name: str, path: Path, *, replace: bool = False) -> Dataset:
    """Import a local copy of a known dataset, or a new dataset, under `name`."""
    if not _NAME.fullmatch(name):
        raise UserError(
            f"'{name}' cannot name a dataset. Use up to 64 lower-case letters, digits, _ and -."
        )
    store = _store_of(name)
    read = KNOWN_DATASETS[name].read if name in KNOWN_DATASETS else read_any
    with _lock(store):
        if replace or not store.exists():
            _import(path, store, read)
            return Dataset(name, store)
        # Adding the same data again is harmless. Other data must not displace it unasked.
        stored = Dataset(name, store)
        with tempfile.TemporaryDirectory(dir=home(), prefix="comparing-") as folder:
            _import(path, Path(folder, store.name), read)
            offered = Dataset(name, Path(folder, store.name)).header
        if offered.fingerprint != stored.header.fingerprint:
            raise UserError(f"'{name}' already holds other data. Use another name, or --replace.")
        return stored


def notes_on(dataset: Dataset) -> tuple[str, ...]:
    """What a reader of results on this dataset should know."""
    known = KNOWN_DATASETS.get(dataset.name)
    departure = known.departure(dataset.header) if known else None
    return (departure, *dataset.header.notes) if departure else dataset.header.notes


def _open_path(path: Path) -> Dataset:
    # The store is named after the listing, so that a folder which has changed is imported anew.
    files = list_files(path) if path.is_dir() else [path]
    listing = [(str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
    key = hash_of([FORMAT_VERSION, str(path.resolve()), listing])
    store = home() / "cache" / "imports" / f"{key[:32]}.arrow"
    _import_once(store, lambda: _import(path, store, read_any))
    name = path.resolve().name if path.is_dir() else path.name.partition(".")[0]
    dataset = Dataset(name.lower() if name.lower() in KNOWN_DATASETS else name, store)
    # A known dataset gets its own name, and so its own protocol, under any folder name.
    for known_name, known in KNOWN_DATASETS.items():
        if known.matches(dataset.header):
            dataset.name = known_name
    return dataset


def _import_known(name: str, store: Path) -> None:
    known = KNOWN_DATASETS[name]
    manual_route = f"`ocl-bench data add {name} PATH`"
    if known.origin is None:
        raise UserError(
            f"The dataset '{name}' has not been added, and has no direct download. "
            f"Get {known.title} ({known.credit}) and run {manual_route}, "
            "or choose another --dataset."
        )
    if isinstance(known.origin, Path):
        _import(known.origin, store, known.read)
        return
    with tempfile.TemporaryDirectory(dir=home(), prefix="downloading-") as folder:
        try:
            archive = _download(known.origin, Path(folder))
        except (OSError, ValueError) as error:
            raise UserError(
                f"The dataset '{name}' has not been added, and downloading {known.origin.url} "
                f"failed: {briefly(error)}. With a local copy, run {manual_route}."
            ) from error
        _import(archive, store, known.read)


def _download(download: Download, folder: Path) -> Path:
    import pooch  # slow to import, and seldom needed

    say(f"Downloading {download.url}")
    pooch.get_logger().setLevel("WARNING")
    return Path(
        pooch.retrieve(
            download.url, download.checksum, path=folder, progressbar=console.is_terminal
        )
    )


def _import(path: Path, store: Path, read: Callable[[Path], Source]) -> None:
    with unpacked(path) as root:
        try:
            import_source(read(root), store)
        except UserError as error:
            # Name a file by its place in the user's archive, not in our temporary folder.
            raise UserError(str(error).replace(str(root), str(path))) from error


def _import_once(store: Path, write: Callable[[], None]) -> None:
    if not store.exists():
        with _lock(store):
            if not store.exists():  # another process may have imported it while this one waited
                write()


def _store_of(name: str) -> Path:
    return home() / "datasets" / f"{name}.arrow"


def _lock(store: Path) -> FileLock:
    store.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(store.with_suffix(".lock"))
