"""A term that compares a model with its copy from the last period needs a long enough period."""

import pytest

from support import load_records

TERMS = {"ewc": "penalty", "lwf": "distillation"}


@pytest.mark.parametrize("method", [*TERMS, "lwf_clip"])
@pytest.mark.parametrize(
    ("updates", "period", "idle"), [(1, 5, "100%"), (1, 10, "80%"), (1, 16, None), (2, 5, None)]
)
def test_a_mostly_idle_term_is_named(rig, capsys, method, updates, period, idle):
    rig(method, f"protocol.updates={updates}", f"method.period={period}")
    warnings = [line for line in capsys.readouterr().err.splitlines() if "no effect" in line]
    assert [f"in {idle} of the updates" in line for line in warnings] == ([True] if idle else [])


@pytest.mark.parametrize(("method", "weight"), TERMS.items())
def test_a_term_that_is_called_idle_moves_no_count(run, tmp_path, method, weight):
    printed = [
        run(method, "--set=method.period=1", f"--set=method.{weight}={value}").stderr
        for value in (0, 100)
    ]
    assert ["no effect in 100%" in each for each in printed] == [False, True]
    off, on = load_records([tmp_path / "results"])
    assert off.outcome.evaluations == on.outcome.evaluations
