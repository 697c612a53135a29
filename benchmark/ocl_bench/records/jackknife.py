"""How far a run's metrics depend on the choice of test images.

The test images are dealt to a few random groups, which are the same for every run on a board. A
record holds how each metric moves when each group is left out (the delete-a-group jackknife).
Subtracting two runs' figures gives those of their difference, in which shared luck cancels.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from ocl_bench.records.metrics import History, metrics_from, metrics_of
from ocl_bench.records.record import JACKKNIFE_GROUPS, Counts, Evaluation, Record
from ocl_scenarios.labels import Ints

Bools = NDArray[np.bool_]

_DECIMALS = 5  # of a point: one image in a million still shows


def jackknife(
    evaluations: Sequence[Evaluation], truth: Ints, right: Bools, tested: Bools
) -> dict[str, tuple[float, ...]]:
    """For each metric and group, the metric without that group, minus the metric.

    `truth`, [images], are the classes of the test images, in a random order that depends on
    nothing but their number. `right` and `tested` are [evaluations, images].
    """
    whole, count = History.of(evaluations), min(JACKKNIFE_GROUPS, len(truth))

    def counted(marks: Bools, group: slice) -> Ints:
        rows, images = marks[:, group].nonzero()
        cells = rows * whole.total.shape[1] + truth[group][images]
        return np.bincount(cells, minlength=whole.total.size).reshape(whole.total.shape)

    without = []
    for number in range(count):
        group = slice(number, None, count)
        rest = replace(
            whole,
            correct=whole.correct - counted(right, group),
            total=whole.total - counted(tested, group),
        )
        without.append(metrics_from(rest).scores if rest.total[-1].any() else {})
    return {
        name: tuple(round(each[name] - value, _DECIMALS) + 0.0 for each in without)  # never -0.0
        for name, value in metrics_from(whole).scores.items()
        if all(name in each for each in without)
    }


def error_bound(counts: Counts) -> float:
    """An accuracy's standard error, in points."""
    return _binomial_error(sum(counts.correct), sum(counts.total))


def error_bounds(record: Record, history: History | None = None) -> dict[str, float]:
    """For each metric, the most that its standard error can be, for records with no jackknife.

    Counts do not say whether the evaluations erred on the same images, so this takes the worst
    case: the error of a mean is at most the mean of the errors.
    """
    history = history or History.of(record.outcome.evaluations)
    correct, total = (table.sum(1).tolist() for table in (history.correct, history.total))
    errors = {row: _binomial_error(correct[row], total[row]) for row in history.accuracies}
    periodic = [error for row, error in errors.items() if history.evaluations[row].periodic]
    last, sizes = errors[history.task_ends[-1]], history.total[-1]
    tasks = {end: sum(sizes[classes].tolist()) for end, classes in history.tasks.items()}
    was_right = history.correct[history.task_ends[:-1]].any(0)
    bounds = {
        "a_auc": fmean(periodic or [last]),
        "a_last": last,
        "a_avg": fmean(errors[row] for row in history.task_ends if row in errors),
        "forgetting": _mean_change_error(sizes[was_right].tolist()),
        "task_forgetting": _mean_change_error(list(tasks.values())),
        "bwt": _mean_change_error([n for end, n in tasks.items() if end != history.task_ends[-1]]),
        "worst_case": _mean_change_error(list(tasks.values())) / 2,  # an image adds 0 or 1
    }
    return {name: bounds[name] for name in metrics_of(record, history).scores}


def _binomial_error(correct: int, total: int) -> float:
    """With Agresti and Coull's four added images, so that a perfect score is not taken as sure."""
    share = (correct + 2) / (total + 4)
    return 100 * math.sqrt(share * (1 - share) / total)


def _mean_change_error(sizes: Sequence[int]) -> float:
    """Of a mean over sets of images, each of which adds -1, 0 or 1: its variance is at most 1."""
    return 100 * math.sqrt(sum(1 / size for size in sizes)) / max(len(sizes), 1)
