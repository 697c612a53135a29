"""Feed a method short streams of the embedded images, as a run would."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ocl_bench.contract import Batch, Method
from ocl_bench.errors import UserError
from ocl_bench.runner.evaluator import checked_scores, evaluating
from ocl_bench.runner.experiment import Experiment
from ocl_bench.runner.plugin_source import import_plugins_anew
from ocl_bench.runner.randomness import seeded
from ocl_bench.runner.request import resolve
from ocl_scenarios.labels import Ints


class Trial:
    """Rows index the `train` and `test` tables. It runs on the CPU, where results are exact."""

    def __init__(self, method: str, backbone: str | None, assignments: Sequence[str]) -> None:
        self._resolve = partial(
            resolve,
            method,
            "cil",
            track="demo",
            backbone=backbone,
            assignments=assignments,
            device="cpu",
        )
        self._experiment = experiment = Experiment(self._resolve())
        if backbone == "toy_clip" and not experiment.request.method.cls.needs_text:
            experiment.backbone.text = None  # as on the tracks
        self.is_open = experiment.request.method.cls.open_vocabulary
        self.train, self.test = experiment.plan.train, experiment.plan.test
        self.pools = experiment.pool("train"), experiment.pool("test")

    def _start_afresh(self) -> None:
        """As in a new process, a plugin loses what it kept on its classes and modules."""
        modules = sys.modules.copy()
        import_plugins_anew()
        try:
            self._experiment.request = self._resolve()
        except UserError:  # some code cannot be imported twice, as when it registers an operator
            sys.modules.update(modules)

    @contextmanager
    def method(self, seed: int = 1, *, afresh: bool = True) -> Iterator[Method]:
        if afresh:
            self._start_afresh()
        with seeded(seed, self._experiment.device):
            yield self._experiment.new_method(seed, self.pools[0])

    def batches(self, rows_of_each: Iterable[Ints]) -> Iterator[Batch]:
        """Made anew for each method, which may change what it is given."""
        numbers: dict[str, int] = {}
        for rows in rows_of_each:
            names = [self.train.class_names[label] for label in self.train.classes[rows]]
            labels = torch.tensor([numbers.setdefault(name, len(numbers)) for name in names])
            yield Batch(self.pools[0].images(torch.tensor(rows)), labels, tuple(numbers))

    def arriving_classes(self, count: int, batch_size: int) -> list[Ints]:
        """`count` samples, whose classes come one after another and overlap."""
        random = np.random.RandomState(0)
        rows = random.permutation(len(self.train))[:count]
        rows = rows[np.argsort(self.train.classes[rows] + 4 * random.rand(len(rows)))]
        return np.split(rows, range(batch_size, len(rows), batch_size))

    def scores(self, method: Method, rows: Ints, classes: Sequence[str]) -> Tensor:
        images = self.pools[1].images(torch.tensor(rows))
        with evaluating(method):
            return checked_scores(method.predict(images, classes), len(rows), len(classes)).clone()
