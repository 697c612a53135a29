"""Notice when the files behind an import have changed."""

import json
from pathlib import Path

from ocl_bench.datasets.label_files import listed_images
from ocl_bench.datasets.tree import Tree
from ocl_bench.errors import UserError
from ocl_bench.files import atomic_path, hash_of


def listing_of(path: Path) -> str:
    """A hash of the names, sizes and times of all that an import of `path` reads."""
    path = path.resolve()
    files = [*(Tree.walk(path).files if path.is_dir() else [path]), *listed_images(path)]
    # Unlike the time of writing, that of the last change survives no copy and no swap of names.
    stats = ((str(file), file.stat()) for file in files)
    return hash_of([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats])


def remember(store: Path, path: Path, listing: str) -> None:
    """Beside the store, which may be shared and so holds no path."""
    with atomic_path(_memo(store)) as partial:
        partial.write_text(json.dumps([str(path.resolve()), listing]), encoding="utf-8")


def forget(store: Path) -> None:
    _memo(store).unlink(missing_ok=True)


def path_of(store: Path) -> Path | None:
    remembered = _remembered(store)
    return remembered[0] if remembered else None


def changed_origin(store: Path) -> Path | None:
    """The path that the store was imported from, if it is still there and may have changed."""
    if (remembered := _remembered(store)) is None:
        return None
    path, listing = remembered
    try:
        return path if path.exists() and listing_of(path) != listing else None
    except PermissionError:  # another user imported it into a shared store
        return None
    except (OSError, UserError):
        return path


def _remembered(store: Path) -> tuple[Path, str] | None:
    try:
        name, listing = json.loads(_memo(store).read_bytes())
    except (OSError, ValueError):
        return None
    return Path(name), listing


def _memo(store: Path) -> Path:
    return store.with_suffix(".origin")
