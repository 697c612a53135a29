"""Let one process at a time work on a run."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ocl_bench.messages import say


class BusyError(Exception):
    """Another process is making this run."""


@contextmanager
def claimed(checkpoint: Path, *, wait: bool) -> Iterator[None]:
    """The block must end with the run's record written. A killed process leaves no claim."""
    file, owner = checkpoint.with_suffix(".lock"), checkpoint.with_suffix(".owner")
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise BusyError from None
        say(f"Waiting for {claimant(checkpoint)}, which is making this run.")
        held = lock.acquire()
    with held:
        with suppress(OSError):  # a full disk must not stop a run that may yet be rescued
            owner.write_text(f"process {os.getpid()} on {socket.gethostname()}", encoding="utf-8")
        try:
            yield
        finally:
            with suppress(OSError):
                owner.unlink()
    # Two processes could now hold two files of this name, but each would find the record.
    with suppress(OSError):
        file.unlink()


def claimant(checkpoint: Path) -> str:
    """Whoever has claimed the run, in words."""
    owner = ""
    with suppress(OSError):
        owner = checkpoint.with_suffix(".owner").read_text(encoding="utf-8", errors="replace")
    return owner or "another process"
