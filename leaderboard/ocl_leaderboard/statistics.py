"""Means over seeds, and differences between methods on the same streams."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from scipy.special import stdtrit

from ocl_leaderboard.runs import Run
from ocl_leaderboard.text import percent, signed

K = TypeVar("K")

# Equal accuracies that were summed in another order must still count as equal.
ROUNDING = 1e-9


class Spread(NamedTuple):
    mean: float
    std: float | None  # ddof = 1, so one value has none

    def __str__(self) -> str:
        return percent(self.mean) + ("" if self.std is None else f" ± {self.std:.2f}")


class Difference(NamedTuple):
    """The mean of `pairs` differences, with its 95% interval if there are several."""

    pairs: int
    mean: float
    interval: tuple[float, float] | None

    @property
    def clear_sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, else 0."""
        if self.interval is None:
            return 0
        low, high = self.interval
        return (low > ROUNDING) - (high < -ROUNDING)

    @property
    def interval_text(self) -> str:
        return "-" if self.interval is None else f"[{', '.join(map(signed, self.interval))}]"


def spread_of(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    return _spread(known) if known else None


def _spread(known: list[float]) -> Spread:
    if len(known) == 1:
        return Spread(known[0], None)
    if min(known) == max(known):  # the sum's rounding would leave a deviation
        return Spread(known[0], 0.0)
    mean = math.fsum(known) / len(known)
    return Spread(mean, math.dist(known, [mean] * len(known)) / math.sqrt(len(known) - 1))


def paired(ours: Mapping[K, float], theirs: Mapping[K, float]) -> Difference | None:
    """Ours minus theirs over the keys that both have, with Student's interval."""
    differences = [value - theirs[key] for key, value in ours.items() if key in theirs]
    if not differences:
        return None
    pairs, (mean, std) = len(differences), _spread(differences)
    if std is None:
        return Difference(pairs, mean, None)
    margin = _t_quantile(pairs - 1) * std / math.sqrt(pairs)
    return Difference(pairs, mean, (mean - margin, mean + margin))


@cache
def _t_quantile(degrees: int) -> float:
    return float(stdtrit(degrees, 0.975))


def pooled_curve(runs: Sequence[Run]) -> dict[int, Spread]:
    """Accuracy by samples seen, at each period and at the stream's end.

    Seeds cut batches differently, so their points lie a few samples apart. Each is placed at the
    multiple of the period that triggered it.
    """
    points: dict[int, list[float]] = defaultdict(list)
    for run in runs:
        for seen, accuracy in run.curve:
            points[(seen - 1) // run.eval_period * run.eval_period].append(accuracy)
        points[run.samples].append(run.a_last)
    return {seen: _spread(points[seen]) for seen in sorted(points)}
