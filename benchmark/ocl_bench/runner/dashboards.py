"""Send a run's scalars to TensorBoard and to Weights & Biases, through their own packages."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from ocl_bench.contract.scalars import Scalar
from ocl_bench.errors import UserError, briefly, look_up
from ocl_bench.files import atomic_path
from ocl_bench.records.folder import wandb_progress_path
from ocl_bench.records.record import RunInfo
from ocl_bench.runner.randomness import isolated_randomness

_CPU = torch.device("cpu")


class Dashboard(ABC):
    def __init__(self, run: RunInfo, record: Path) -> None:
        """`record` is where the run's record goes."""
        self._run, self._record = run, record

    @abstractmethod
    def start(self, earlier: Sequence[Scalar]) -> None:
        """`earlier` are the run's scalars so far. It may have been sent fewer of them, or more."""

    @abstractmethod
    def add(self, scalars: Sequence[Scalar]) -> None: ...

    @abstractmethod
    def close(self, *, is_finished: bool) -> None: ...


class TensorBoard(Dashboard):
    """Its files are written anew at each start, so they hold each step once."""

    _writer: Any = None

    def start(self, earlier: Sequence[Scalar]) -> None:
        board = self._record.parent
        folder = board.parent / "tensorboard" / board.name / self._record.stem
        for file in folder.glob("events.out.tfevents.*"):
            file.unlink()
        with isolated_randomness(_CPU):  # a library's draws must not move a score
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder), flush_secs=5)
        self.add(earlier)

    def add(self, scalars: Sequence[Scalar]) -> None:
        for samples, name, value in scalars:
            self._writer.add_scalar(name, value, samples)

    def close(self, *, is_finished: bool) -> None:
        if self._writer:
            self._writer.close()


class WeightsAndBiases(Dashboard):
    """It cannot take a step back. So a file counts the scalars that it has, which are skipped."""

    _session: Any = None

    def start(self, earlier: Sequence[Scalar]) -> None:
        self._file = wandb_progress_path(self._record)
        is_continued = earlier and self._file.exists()
        self._id, sent = self._file.read_text().split() if is_continued else (uuid.uuid4().hex, "0")
        self._sent, self._offered = int(sent), 0
        with isolated_randomness(_CPU):
            self._session = self._connected()
        self.add(earlier)

    def add(self, scalars: Sequence[Scalar]) -> None:
        news = scalars[max(self._sent - self._offered, 0) :]
        self._offered += len(scalars)
        self._sent += len(news)
        with isolated_randomness(_CPU):
            with atomic_path(self._file, sole_writer=True) as partial:
                partial.write_text(f"{self._id} {self._sent}\n")
            for samples, group in groupby(news, lambda scalar: scalar.samples):
                self._session.log({name: value for _, name, value in group} | {"samples": samples})

    def close(self, *, is_finished: bool) -> None:
        if self._session:
            self._session.finish(exit_code=0 if is_finished else 1)

    def _connected(self) -> Any:
        import wandb

        try:
            session = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "ocl-bench"),
                id=self._id,
                resume="allow",
                name=self._record.stem,
                group=self._record.parent.name,
                config=self._run.model_dump(mode="json"),
                settings=wandb.Settings(console="off", silent=True),
            )
        except wandb.Error as error:
            raise UserError(
                f"Cannot log to Weights & Biases: {briefly(error)}. Run `wandb login`, or set "
                "WANDB_MODE=offline."
            ) from error
        session.define_metric("*", step_metric="samples")
        return session


DASHBOARDS: dict[str, type[Dashboard]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}


def require_dashboards(names: Iterable[str]) -> None:
    for name in names:
        look_up("log", name, DASHBOARDS)
        if find_spec(name) is None:
            raise UserError(f"Logging to {name} needs its package. Run `pip install {name}`.")


@contextmanager
def opened(names: Iterable[str], run: RunInfo, record: Path) -> Iterator[list[Dashboard]]:
    dashboards = [DASHBOARDS[name](run, record) for name in dict.fromkeys(names)]
    is_finished = False
    with ExitStack() as closing:
        for each in dashboards:
            closing.callback(lambda own: own.close(is_finished=is_finished), each)
        yield dashboards
        is_finished = True
