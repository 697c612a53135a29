"""The papers' metrics, in percent, from per-class counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean

from ocl_bench.records.record import Counts, Evaluation, Record
from ocl_leaderboard.text import percent


@dataclass(frozen=True)
class Metrics:
    a_auc: float | None
    a_last: float
    a_avg: float | None
    forgetting: float | None
    curve: list[tuple[int, float]]  # (samples seen, accuracy) at the periodic evaluations

    @property
    def headline(self) -> str:
        return f"A_auc {percent(self.a_auc)}  A_last {percent(self.a_last)}"


def accuracy(counts: Counts) -> float:
    """Top-1 over images, not averaged over classes."""
    return 100 * sum(counts.correct) / sum(counts.total)


def metrics_of(record: Record) -> Metrics:
    """A run on the shuffled training set has no course in time, so it has only A_last."""
    evaluations = record.outcome.evaluations
    if record.run.method.shuffled_epochs:
        return Metrics(None, accuracy(evaluations[-1]), None, None, [])
    return compute_metrics(evaluations)


def compute_metrics(evaluations: Sequence[Evaluation]) -> Metrics:
    # Early on, the seen classes may all lack test images. Such a point has no accuracy.
    scored = [evaluation for evaluation in evaluations if sum(evaluation.total)]
    curve = [(point.samples_seen, accuracy(point)) for point in scored if point.periodic]
    task_ends = [evaluation for evaluation in scored if evaluation.task_end]
    a_last = accuracy(task_ends[-1])
    return Metrics(
        a_auc=fmean(value for _, value in curve) if curve else a_last,
        a_last=a_last,
        a_avg=fmean(map(accuracy, task_ends)),
        forgetting=_forgetting(task_ends),
        curve=curve,
    )


def _forgetting(task_ends: Sequence[Evaluation]) -> float | None:
    """A class's best earlier accuracy minus its last, averaged over those that were ever right."""
    *earlier, last = task_ends
    bests = map(max, zip_longest(*(end.correct for end in earlier), fillvalue=0))
    # A class's total is the same at every evaluation. Classes that arrived last have no best.
    classes = zip(bests, last.correct, last.total, strict=False)
    drops = [100 * (best - correct) / total for best, correct, total in classes if best]
    return fmean(drops) if drops else None
