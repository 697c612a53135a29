"""The metrics by task, on counts small enough to work out by hand."""

from types import SimpleNamespace

import pytest

from ocl_bench.records.metrics import compute_metrics, task_matrix
from ocl_bench.records.record import Evaluation


def point(correct, total=None, *, end=True):
    total = total or [10] * len(correct)
    return Evaluation(correct=correct, total=total, samples_seen=1, periodic=not end, task_end=end)


def matrix(points):
    return task_matrix(SimpleNamespace(outcome=SimpleNamespace(evaluations=points)))


THREE_TASKS = [
    point([1, 1], end=False),  # before its task's end, so no low point of it
    point([9, 7]),
    point([2, 0, 3], end=False),  # the dip after a switch
    point([10, 8, 6]),
    point([4, 6, 7, 9]),
]


def test_three_tasks():
    assert matrix(THREE_TASKS) == [[80, None, None], [90, 60, None], [50, 70, 90]]
    metrics = compute_metrics(THREE_TASKS)
    assert metrics.task_forgetting == pytest.approx(((90 - 50) + 0 + 0) / 3)
    assert metrics.bwt == pytest.approx(((50 - 80) + (70 - 60)) / 2)
    assert metrics.worst_case == pytest.approx((10 + 70 + 90) / 3)
    assert metrics.forgetting == pytest.approx((60 + 20 - 10) / 3)


def test_a_model_that_keeps_what_it_learned_has_no_forgetting_or_transfer():
    metrics = compute_metrics([point([8]), point([8, 3]), point([8, 3, 4])])
    assert (metrics.task_forgetting, metrics.bwt, metrics.worst_case) == (0, 0, 50)


def test_a_task_without_new_classes_or_test_images_has_no_column():
    points = [point([8]), point([6]), point([5, 0], [10, 0])]
    points += [point([4, 0, 9], [10, 0, 10]), point([2, 0, 7], [10, 0, 10])]
    assert [row[0] for row in matrix(points)] == [80, 60, 50, 40, 20]
    assert matrix(points)[-1] == [20, None, None, 70, None]
    metrics = compute_metrics(points)
    assert (metrics.task_forgetting, metrics.bwt, metrics.worst_case) == (40, -40, 45)


def test_they_are_empty_where_the_first_task_has_every_class():
    points = [point([8, 8]), point([5, 6])]
    metrics = compute_metrics(points)
    assert (metrics.task_forgetting, metrics.bwt, metrics.worst_case) == (None, None, None)
    assert matrix(points) == []
