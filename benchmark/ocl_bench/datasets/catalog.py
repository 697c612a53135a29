"""Find a dataset by name, by path or on the Hub, importing it on first use."""

import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from ocl_bench.datasets import comparison, origin, storage
from ocl_bench.datasets.class_names import corrections, warning_on_codes
from ocl_bench.datasets.damage import reimport_command
from ocl_bench.datasets.download import DownloadError, download_into
from ocl_bench.datasets.hub import stores as hub
from ocl_bench.datasets.hub.reference import Reference, hint_on, is_on_hub
from ocl_bench.datasets.ingest import OWN_DATA, ingest, merge
from ocl_bench.datasets.known import KNOWN_DATASETS, built_in, declared_names, find_spec
from ocl_bench.datasets.spec import DatasetSpec, KnownDataset
from ocl_bench.datasets.store import Dataset
from ocl_bench.errors import UserError, suggestion
from ocl_bench.files import home, user_path
from ocl_bench.messages import say

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
# The tracks' own. Declaring any other name must not change what `--dataset FOLDER` means.
_NEVER_PATHS = ("cifar100", "core50", "fashion_styles", "pacs")


def stored_names() -> list[str]:
    return sorted(store.stem for store in (home() / "datasets").glob("*.arrow"))


def is_at_hand(name_or_path: str) -> bool:
    """Whether opening it would download nothing."""
    if is_on_hub(name_or_path):
        return hub.stored(Reference.parse(name_or_path)) is not None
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
    if is_on_hub(name_or_path) or _is_declared(name_or_path):
        return fetch_dataset(name_or_path)
    require_dataset(name_or_path)
    return _open_path(user_path(name_or_path))


def require_dataset(name_or_path: str) -> None:
    """Refuse a slip in the name, without reading any data."""
    if is_on_hub(name_or_path):
        Reference.parse(name_or_path)
        return
    names = {*declared_names(), *stored_names()}
    if name_or_path in names or (name_or_path and user_path(name_or_path).exists()):
        return
    raise UserError(
        f"The dataset '{name_or_path}' is neither a registered name nor an existing path."
        f"{suggestion(name_or_path, names)}{hint_on(name_or_path)} "
        f"Registered: {', '.join(sorted(names))}."
    )


def fetch_dataset(name: str, *, replace: bool = False) -> Dataset:
    """Import a dataset from its declared source or from the Hub, unless it is in the store."""
    if is_on_hub(name):
        return _recognised(hub.fetch(Reference.parse(name), replace))
    store = storage.store_of(name)
    if name in stored_names() and not replace:
        return _open_stored(name)
    spec = find_spec(name)
    if isinstance(spec, KnownDataset) and spec.parts:
        union = _open_union(name, [fetch_dataset(part, replace=replace) for part in spec.parts])
        if replace:
            store.unlink(missing_ok=True)  # a copy from `data add` would go on hiding it
        return union
    with storage.workshop(store) as work:
        if replace or not store.exists():  # another process may have imported it meanwhile
            path = _source_files(name, spec)
            is_watched = isinstance(spec.source, Path) and not isinstance(spec, KnownDataset)
            listing = origin.listing_of(path) if is_watched else None
            ingest(path, spec, work).replace(store)
            origin.forget(store)
            if listing:
                origin.remember(store, path, listing)
            for folder in _download_folders(name):
                shutil.rmtree(folder, ignore_errors=True)
        return Dataset(name, store)


def add_dataset(name: str, path: Path | Reference, *, replace: bool = False) -> Dataset:
    """Import a copy of a declared dataset, or a new dataset, under `name`."""
    is_declared = name in declared_names()
    if not (is_declared or _NAME.fullmatch(name)):
        raise UserError(
            f"'{name}' cannot name a dataset. Use up to 64 lower-case letters, digits, _ and -."
        )
    store = storage.store_of(name)
    with storage.workshop(store) as work:
        spec = find_spec(name) if is_declared else OWN_DATA
        if isinstance(path, Reference):
            imported = hub.build(path, spec, store, work)
        else:
            listing = origin.listing_of(path)
            imported = ingest(path, spec, work)
        # Adding the same data again renews its store. Other data must not displace it unasked.
        if store.exists() and not replace:
            old, new = (Dataset(name, file).header.fingerprint for file in (store, imported))
            if old != new:
                raise UserError(
                    f"'{name}' already holds other data. Use another name, or --replace."
                )
        imported.replace(store)
        if isinstance(path, Reference):
            origin.forget(store)
        else:
            origin.remember(store, path, listing)
        return Dataset(name, store)


def with_fingerprint(fingerprint: str) -> Dataset | None:
    """This data, if it is in the store, in the cache of imports, or in the package."""
    unnamed = [*storage.imports().glob("*.arrow"), *storage.hub_stores().glob("*.arrow")]
    for store in [*map(storage.store_of, stored_names()), *unnamed]:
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
    if departure or not built_in(dataset.name):
        # Worked out as it is opened, so that they cover the stores of earlier releases.
        warnings = (
            departure or comparison.resemblance(dataset),
            warning_on_codes(dataset.header.class_names),
        )
        return (*filter(None, warnings), *dataset.header.notes)
    return dataset.header.notes


def departure_of(dataset: Dataset) -> str | None:
    """How it differs from the built-in dataset whose name it has, if it does."""
    return comparison.departure(dataset)


def _is_declared(name: str) -> bool:
    return name in _NEVER_PATHS or (name in declared_names() and not Path(name).exists())


def _open_stored(name: str) -> Dataset:
    store = storage.store_of(name)
    if changed := origin.changed_origin(store):
        say(
            f"Warning: {changed} may have changed since it was imported as '{name}': the names, "
            "sizes or dates of its files differ. The earlier data is used. To update: "
            f"{reimport_command(store)}"
        )
    dataset = Dataset(name, store)
    # A store keeps its names, since its fingerprint and the ids of its runs depend on them.
    if corrected := corrections(dataset.header.class_names):
        old, new = next(iter(corrected.items()))
        say(
            f"Warning: '{name}' was imported with class names such as '{old}' for '{new}'. To "
            f"correct them, which changes its fingerprint: {reimport_command(store)}"
        )
    return dataset


def _open_path(path: Path) -> Dataset:
    # The store is named after the listing, so that a folder which has changed is imported anew.
    store = storage.cached(
        str(path.resolve()), origin.listing_of(path), partial(ingest, path, OWN_DATA)
    )
    name = path.resolve().name if path.is_dir() else path.name.partition(".")[0]
    return _recognised(Dataset(name.lower() if name.lower() in _NEVER_PATHS else name, store))


def _recognised(dataset: Dataset) -> Dataset:
    """A known dataset gets its own name, and so its own protocol, wherever it comes from."""
    dataset.name = comparison.recognised(dataset.header) or dataset.name
    return dataset


def _open_union(name: str, parts: list[Dataset]) -> Dataset:
    notes = tuple(f"{part.name}: {note}" for part in parts for note in notes_on(part))
    fingerprints = [part.header.fingerprint for part in parts]
    return Dataset(name, storage.cached(name, fingerprints, partial(merge, parts, notes)))


def _source_files(name: str, spec: DatasetSpec) -> Path:
    if isinstance(spec.source, Path):
        return spec.source
    manual_route = f"`ocl-bench data add {name} PATH`"
    if not spec.source:
        raise UserError(
            f"The dataset '{name}' has not been added, and has no download. "
            f"Get {spec.title} and run {manual_route}, or choose another --dataset."
        )
    sources = [spec.source]
    if isinstance(spec, KnownDataset):
        spec.require_extra()
        spec.require_room(shutil.disk_usage(storage.downloads().parent).free)
        sources += [spec.fallback] if spec.fallback else []
    failures: list[str] = []
    for source, folder in zip(sources, _download_folders(name), strict=False):
        if failures:
            say(f"Trying another host, as {failures[-1]}.")
        try:
            for download in source:
                download_into(folder, download)
        except DownloadError as error:
            failures.append(str(error))
        else:
            return folder
    raise UserError(
        f"The dataset '{name}' has not been added, and {', and '.join(failures)}. Try again, and "
        f"it will resume. Or get a copy by other means and run {manual_route}; "
        f"`ocl-bench data info {name}` lists its files."
    )


def _download_folders(name: str) -> tuple[Path, Path]:
    """For its source and for its fallback, whose files must not be read as one dataset."""
    return storage.downloads() / name, storage.downloads() / f"{name}.fallback"
