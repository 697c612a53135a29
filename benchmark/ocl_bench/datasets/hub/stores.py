"""The stores of datasets from the Hub. One that exists is opened without a network."""

from contextlib import suppress
from pathlib import Path

from ocl_bench.datasets import storage
from ocl_bench.datasets.hub.reference import Reference
from ocl_bench.datasets.ingest import OWN_DATA
from ocl_bench.datasets.spec import DatasetSpec
from ocl_bench.datasets.store import Dataset
from ocl_bench.errors import UserError
from ocl_bench.files import hash_of


def fetch(reference: Reference, replace: bool) -> Dataset:
    """The first import fixes the commit, so that later runs have the same data and no network."""
    store = None if replace else stored(reference)
    if store is None:
        store = _store_of(reference)
        with storage.workshop(store) as work:
            if replace or not store.exists():
                build(reference, OWN_DATA, store, work).replace(store)
    return Dataset(str(reference), store)


def stored_references() -> list[str]:
    """Each with the commit that was imported."""
    found = map(_source_of, storage.hub_stores().glob("*.arrow"))
    return sorted({str(reference) for reference in found if reference})


def stored(reference: Reference) -> Path | None:
    """A commit that is asked for may have been imported as the head of a branch."""
    if (store := _store_of(reference)).exists():
        return store
    others = sorted(store.parent.glob(f"{store.stem.rpartition('-')[0]}-*.arrow"))
    return next((other for other in others if _source_of(other) == reference), None)


def build(reference: Reference, spec: DatasetSpec, store: Path, work: Path) -> Path:
    from ocl_bench.datasets.hub.importing import import_from_hub  # its client is slow to import

    return import_from_hub(reference, spec, storage.downloads() / f"{store.stem}.hub", work)


def _store_of(reference: Reference) -> Path:
    readable = reference.repository.replace("/", "--")
    return storage.hub_stores() / f"{readable}-{hash_of(str(reference))[:12]}.arrow"


def _source_of(store: Path) -> Reference | None:
    with suppress(UserError):  # it is damaged, which opening it by its own name will say
        return Reference.in_notes(Dataset(store.stem, store).header.notes)
    return None
