"""Time a run's work, and predict how long the rest will take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from torch import Tensor

from ocl_bench.runner.pool import ImagePool


class TimedPool(ImagePool):
    """Filling the feature cache costs the same whatever the run's length, so it is timed apart."""

    filling_seconds = 0.0
    _chunks_timed = 0

    def frozen(self, rows: Tensor, block: int | None) -> Tensor:
        start, before = perf_counter(), len(self.flops_by_chunk)
        features = super().frozen(rows, block)
        if new := len(self.flops_by_chunk) - before:
            self.filling_seconds += perf_counter() - start
            self._chunks_timed += new
        return features

    @property
    def filling_seconds_left(self) -> float:
        if not self._chunks_timed:
            return 0.0
        unread = len(self._pixels.chunks) - len(self.flops_by_chunk)
        return self.filling_seconds / self._chunks_timed * unread


@dataclass
class Work:
    """Training and evaluation cost very different amounts, so each has its own rate."""

    pool: TimedPool
    total: int
    done: int = 0
    seconds: float = 0.0
    _steps: int = field(default=0, init=False)
    # Of this process's steps, without the filling of the cache.
    _steady_amount: int = field(default=0, init=False)
    _steady_seconds: float = field(default=0.0, init=False)

    @contextmanager
    def timed(self, amount: int) -> Iterator[None]:
        start, filling = perf_counter(), self.pool.filling_seconds
        yield
        elapsed = perf_counter() - start
        self.seconds += elapsed
        self.done += amount
        self._steps += bool(amount)
        if amount and self._steps == 2:  # the first step includes any compilation
            self._steady_amount, self._steady_seconds = 0, 0.0
        self._steady_amount += amount
        self._steady_seconds += elapsed - (self.pool.filling_seconds - filling)

    def seconds_for(self, amount: int) -> float | None:
        """With all the features that are still to be cached. None until some work is timed."""
        if not self._steady_amount:
            return None
        return self._steady_seconds / self._steady_amount * amount + self.pool.filling_seconds_left

    @property
    def seconds_left(self) -> float | None:
        return self.seconds_for(self.total - self.done) if self.done < self.total else 0.0
