"""Where ocl-bench keeps its files, and how it names and writes them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ocl_bench.errors import UserError

_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
_ABANDONED_SECONDS = 3600
_SUPERSEDED_SECONDS = 2  # on NFS, removing a file would fail a writer that is still at work


def home() -> Path:
    """The folder of the dataset store and the caches."""
    folder = user_path(os.environ.get("OCL_BENCH_HOME") or platformdirs.user_data_dir("ocl-bench"))
    if encodable(str(folder)) != str(folder):
        raise UserError(
            f"Datasets cannot be kept in {folder}, because that name is not UTF-8. "
            "Set OCL_BENCH_HOME to another folder."
        )
    return folder


def user_path(given: str | os.PathLike[str]) -> Path:
    """A path as the user typed it. A shell leaves `~` alone in `--out=~/results`."""
    path = Path(given)
    try:
        return path.expanduser()
    except RuntimeError:
        if Path(first := path.parts[0]).exists():
            return path
        raise UserError(
            f"{path} starts in the home folder of a user '{first[1:]}', and there is none. "
            f"Did you mean ~/{path.as_posix()[1:]}?"
        ) from None


def encodable(name: str) -> str:
    """A file's name as UTF-8 text. A byte that is not UTF-8 becomes the replacement character."""
    return re.sub("[\ud800-\udfff]", "\ufffd", name)


def hash_of(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomic_path(path: Path, *, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` on success, so no reader sees half a file.

    A `sole_writer` reuses one name. The others remove what killed writers have left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    target = hash_of(path.name)[:16]
    partial = partial_of(path if sole_writer else path.with_name(target + uuid.uuid4().hex[:16]))
    try:
        partial.unlink(missing_ok=True)
        partial.touch()
        created = partial.stat()
        yield partial
        try:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            # Some libraries write a private file, which others who share the folder cannot read.
            with suppress(PermissionError):  # a file system may have no modes
                partial.chmod(created.st_mode)
            partial.replace(path)
        except FileNotFoundError:  # a faster writer of the same file took this one for killed
            if sole_writer or not path.exists():
                raise
        if not sole_writer:
            _remove_leftovers(path.parent, target, now=created.st_mtime)
    finally:
        partial.unlink(missing_ok=True)


def _remove_leftovers(folder: Path, target: str, now: float) -> None:
    """`now` is by the file system's clock, which on a cluster is not this machine's."""
    for file in folder.glob(".*.partial"):
        limit = _SUPERSEDED_SECONDS if file.name.startswith(f".{target}") else _ABANDONED_SECONDS
        with suppress(OSError):
            if _PARTIAL.fullmatch(file.name) and now - file.stat().st_mtime > limit:
                file.unlink()
