"""How far each score of a record depends on the choice of test images, as reports need it."""

import math
from array import array
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean

from ocl_bench.records.jackknife import error_bound, error_bounds
from ocl_bench.records.metrics import History, metrics_of
from ocl_bench.records.record import Record, ZeroShotCounts
from ocl_leaderboard.runs import ImageError


def metric_errors(record: Record, history: History) -> dict[str, ImageError]:
    evaluations, stored = record.outcome.evaluations, record.outcome.jackknife
    images = [0, *accumulate(evaluations[-1].total)]  # by the number of classes seen
    weights = [(each, 100 / size) for each in evaluations if (size := images[len(each.total)])]
    last = weights[-1][1]
    # An image of the first class counts in every evaluation, and so weighs the most.
    at_task_ends = fmean([weight for each, weight in weights if each.task_end])
    periodic = fmean([weight for each, weight in weights if each.periodic] or [last])
    one_image = {"a_auc": periodic, "a_last": last}
    metrics = metrics_of(record, history).scores
    # A run's own jackknife gives a tighter figure than its counts do, and sooner.
    bounds = {
        name: _standard_error(stored[name]) for name in metrics if len(stored.get(name, ())) > 1
    }
    if bounds.keys() != metrics.keys():
        bounds = error_bounds(record, history) | bounds
    return {
        # An array takes a quarter of a tuple's memory, and a site may hold thousands of runs.
        name: ImageError(array("d", stored.get(name, ())), bound, one_image.get(name, at_task_ends))
        for name, bound in bounds.items()
    }


def _standard_error(shifts: Sequence[float]) -> float:
    groups = len(shifts)
    return math.dist(shifts, [fmean(shifts)] * groups) * math.sqrt((groups - 1) / groups)


def zero_shot_error(test: ZeroShotCounts) -> ImageError:
    return ImageError(test.jackknife, error_bound(test.learned), 100 / sum(test.learned.total))
