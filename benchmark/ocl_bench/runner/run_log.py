"""A run's scalars, in a CSV file beside its record and on the dashboards that were asked for."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from ocl_bench.contract.scalars import Scalar
from ocl_bench.errors import UserError, briefly
from ocl_bench.messages import say
from ocl_bench.records.folder import scalars_path
from ocl_bench.records.record import RunInfo
from ocl_bench.runner.dashboards import Dashboard, opened

_HEADER = b"samples,name,value\n"
_FORMULA_STARTS = tuple("=+-@'")  # a spreadsheet would compute such a name, unless ' precedes it


class RunLog:
    def __init__(self, path: Path | None, dashboards: Sequence[Dashboard]) -> None:
        """Without a `path` nothing is logged."""
        self._path, self._dashboards = path, dashboards
        self.size = (
            0  # in bytes. A checkpoint keeps it, so that a resumed run can cut off the rest.
        )

    def start(self, size: int) -> None:
        """Continue after the file's first `size` bytes."""
        if (path := self._path) is None:
            return
        kept = path.read_bytes()[:size] if size and path.is_file() else b""
        if len(kept) < size:
            say(f"The log {path} lacks rows from before the checkpoint. No score depends on it.")
        kept = kept[: kept.rfind(b"\n") + 1] or _HEADER
        self._write(kept, "wb")
        for dashboard in self._dashboards:
            dashboard.start(_parsed(kept, path))

    def add(self, scalars: Sequence[Scalar]) -> None:
        if not scalars:
            return
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            (samples, "'" * name.lstrip().startswith(_FORMULA_STARTS) + name, f"{value:.7g}")
            for samples, name, value in scalars
        )
        self._write(text.getvalue().encode(), "ab")
        for dashboard in self._dashboards:
            dashboard.add(scalars)

    def _write(self, content: bytes, mode: str) -> None:
        """A failure costs only the log, never the run."""
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open(mode) as file:
                file.write(content)
            self.size += len(content)
        except OSError as error:
            say(f"Cannot write the log {self._path}: {briefly(error)}. The run goes on without it.")
            self._path = None


def send_again(dashboards: Sequence[str], run: RunInfo, record: Path) -> None:
    """Give dashboards the scalars of a finished run."""
    if not dashboards:
        return
    if not (path := scalars_path(record)).exists():
        say(f"There is no {path}, so nothing is logged. Delete the record to make the run again.")
        return
    scalars = _parsed(path.read_bytes(), path)
    with opened(dashboards, run, record) as each:
        for dashboard in each:
            dashboard.start(scalars)


def _parsed(content: bytes, path: Path) -> list[Scalar]:
    try:
        _, *rows = csv.reader(content.decode().splitlines())
        return [Scalar(int(n), name.removeprefix("'"), float(value)) for n, name, value in rows]
    except ValueError as error:
        raise UserError(
            f"{path} was changed after it was written: {briefly(error)}. Move it away to go on."
        ) from error
