"""Cut a stream into batches, and say after which of them to evaluate."""

from collections.abc import Iterable
from typing import NamedTuple


class Step(NamedTuple):
    start: int
    stop: int
    periodic: bool
    task_end: bool

    @property
    def evaluates(self) -> bool:
        return self.periodic or self.task_end


def schedule(task_spans: Iterable[range], batch_size: int, eval_period: int) -> list[Step]:
    """No batch crosses a task's end.

    A periodic evaluation follows the batch that takes the count strictly past a multiple of the
    period, as in the papers' code. So none falls at 0, or at the end of a stream of whole periods.
    """
    steps = []
    for span in task_spans:
        for start in span[::batch_size]:
            stop = min(start + batch_size, span.stop)
            periodic = (stop - 1) // eval_period > max(start - 1, 0) // eval_period
            steps.append(Step(start, stop, periodic, stop == span.stop))
    return steps
