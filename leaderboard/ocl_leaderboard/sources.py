"""What the site asks its caller for, one run at a time, because it is too large to keep."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ocl_leaderboard.runs import Run

if TYPE_CHECKING:
    import pandas as pd


class Command(NamedTuple):
    text: str
    notes: list[str]


class Confusions(NamedTuple):
    classes: Sequence[str]  # in order of arrival
    counts: NDArray[np.int64]  # [cells, 3]: true class, predicted class, images


class Sources(Protocol):
    def command(self, runs: Sequence[Run]) -> Command:
        """The one that repeats the runs of a row."""

    def confusions(self, run: Run) -> Confusions | None: ...

    def stream(self, run: Run) -> "pd.DataFrame | None":
        """`class_name`, `domain` and `task` at each position, if they are to be had."""
