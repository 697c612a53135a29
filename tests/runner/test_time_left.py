"""The estimate of the time that is left, on a clock that only the test moves."""

import pytest
import torch

from ocl_bench.runner import timing
from ocl_bench.runner.pool import ImagePool
from ocl_bench.runner.progress import RunProgress


@pytest.fixture
def clock(monkeypatch):
    spent = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))
    return spent


def test_a_cold_cache_is_charged_once_for_each_chunk(experiment, clock, monkeypatch):
    frozen = ImagePool.frozen

    def ten_seconds_for_each_new_chunk(self, rows, block):
        before, features = len(self.flops_by_chunk), frozen(self, rows, block)
        clock.append(10 * (len(self.flops_by_chunk) - before))
        return features

    monkeypatch.setattr(ImagePool, "frozen", ten_seconds_for_each_new_chunk)
    pool = experiment("ncm").pool("train")  # 120 images, in four chunks
    work = timing.Work(pool, total=120)
    with work.timed(3):
        pool.frozen(torch.tensor([0, 3, 7]), None)
        clock.append(3 * 0.1)
    assert work.seconds_left == pytest.approx(117 * 0.1 + 10)
    assert work.seconds == pytest.approx(30.3)


def test_compilation_and_the_time_before_a_resume_set_no_rate(experiment, clock):
    work = timing.Work(experiment("ncm").pool("train"), total=120, done=20, seconds=500)
    assert work.seconds_for(10) is None
    for seconds in (60, 1, 3):
        with work.timed(10):
            clock.append(seconds)
    assert (work.seconds, work.seconds_left) == (564, pytest.approx(70 * 0.2))


def test_a_resume_into_an_evaluation_gives_no_time_until_training_is_timed(
    experiment, clock, capsys
):
    pool = experiment("ncm").pool("train")
    training, evaluation = timing.Work(pool, total=120, done=20), timing.Work(pool, total=30)
    progress = RunProgress("ncm", training, evaluation)
    for work, seconds in ((evaluation, 1), (training, 20)):
        with work.timed(10):
            clock.append(seconds)
        progress.evaluated(50)
    assert capsys.readouterr().err.splitlines() == [
        "ncm: 20/120, accuracy 50.0%",
        "ncm: 30/120, accuracy 50.0%, 3:02 left",  # 90 samples of 2 s, and 20 images of 0.1 s
    ]
