"""From a reference to a store, which notes the commit that it holds."""

import shutil
from dataclasses import replace
from pathlib import Path

from ocl_bench.datasets.hub.reference import Reference
from ocl_bench.datasets.hub.repository import Repository
from ocl_bench.datasets.hub.snapshot import download_snapshot
from ocl_bench.datasets.hub.unpacking import unpacked
from ocl_bench.datasets.ingest import ingest
from ocl_bench.datasets.readers import read_any
from ocl_bench.datasets.source import Source
from ocl_bench.datasets.spec import DatasetSpec, KnownDataset
from ocl_bench.errors import UserError
from ocl_bench.files import hash_of


def import_from_hub(reference: Reference, spec: DatasetSpec, downloads: Path, work: Path) -> Path:
    """Return the new store, in `work`. Until it is whole, `downloads` keeps what has arrived."""
    repository = Repository.look_up(reference)
    snapshot = downloads / hash_of(str(repository.pinned))[:12]
    for outdated in set(downloads.glob("*")) - {snapshot}:
        shutil.rmtree(outdated, ignore_errors=True)
    notes = (repository.pinned.note, *download_snapshot(repository, snapshot))
    root = unpacked(snapshot, work)
    try:
        store = ingest(root, _noting(spec, notes), work)
    except UserError as error:
        raise UserError(
            f"{reference} has not been imported. {str(error).replace(str(root), str(snapshot))} "
            f"Its files are kept in {snapshot}, and `data add` takes a rearranged copy."
        ) from error
    shutil.rmtree(downloads, ignore_errors=True)
    return store


def _noting(spec: DatasetSpec, notes: tuple[str, ...]) -> DatasetSpec:
    """With one reader for any layout, which adds these notes."""

    def read(root: Path) -> Source:
        return Source.of((spec.reader_for(root) or read_any)(root), notes)

    if isinstance(spec, KnownDataset):
        return replace(spec, read=read, landmark=None, is_layout=None)
    return replace(spec, read=read)
