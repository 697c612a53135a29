"""Score a method on the test images of the classes that it has seen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocl_bench.contract import Images, Method
from ocl_bench.errors import UserError
from ocl_bench.runner import hardware
from ocl_bench.runner.pool import ImagePool
from ocl_bench.runner.randomness import isolated_randomness
from ocl_scenarios.labels import Ints, LabelTable


@dataclass(frozen=True)
class Predictions:
    """For each tested image. Classes are numbered in order of first appearance."""

    truth: Ints
    predicted: Ints
    domains: Ints

    def counts(self, groups: Ints, group_count: int) -> dict[str, tuple[int, ...]]:
        correct = np.bincount(groups[self.truth == self.predicted], minlength=group_count)
        total = np.bincount(groups, minlength=group_count)
        return {"correct": tuple(correct.tolist()), "total": tuple(total.tolist())}

    def confusions(self) -> tuple[tuple[int, int, int], ...]:
        pairs = np.stack([self.truth, self.predicted], axis=1)
        distinct, counts = np.unique(pairs, axis=0, return_counts=True)
        return tuple(map(tuple, np.column_stack([distinct, counts]).tolist()))


class Evaluator:
    def __init__(self, pool: ImagePool, test: LabelTable, classes: Sequence[str]) -> None:
        """`classes` are all the stream's, in order of first appearance."""
        self._pool, self._classes = pool, classes
        # The store is sorted by class. Shuffled, a batch says nothing about any image's label.
        self._rows = np.random.RandomState(0).permutation(len(test))
        truth = test.classes_in(classes)[self._rows]
        self._truth = np.where(truth < 0, len(classes), truth)  # never seen
        self._domains = test.domains[self._rows]

    def image_count(self, seen: int) -> int:
        return int((self._truth < seen).sum())

    def __call__(self, method: Method, seen: int) -> Predictions:
        with evaluating(method):
            return self.score(method.predict, seen)

    @torch.no_grad()
    def score(self, predict: Callable[[Images, Sequence[str]], Tensor], seen: int) -> Predictions:
        tested, device = self._truth < seen, self._pool.device
        rows, classes = torch.from_numpy(self._rows[tested]), tuple(self._classes[:seen])
        predicted = torch.zeros(len(rows), dtype=torch.int64, device=device)
        highest = torch.zeros(len(rows), dtype=torch.float64, device=device)
        size = hardware.inference_batch_size(device)
        for start in range(0, len(rows), size):
            span = slice(start, start + size)
            images = self._pool.images(rows[span])
            scores = checked_scores(predict(images, classes), len(images), seen)
            highest[span], predicted[span] = scores.to(device).max(1)  # NaN if the row has one
        require_finite(highest)
        return Predictions(self._truth[tested], predicted.cpu().numpy(), self._domains[tested])


@contextmanager
def evaluating(method: Method) -> Iterator[None]:
    # Restored module by module, since a method may keep some of its parts in eval mode.
    modes = [(module, module.training) for module in method.modules()]
    method.eval()
    with torch.no_grad(), isolated_randomness(method.context.device):
        yield
    method.train()
    for module, training in modes:
        module.training = training


def require_finite(highest_scores: Tensor) -> None:
    if not highest_scores.isfinite().all():
        raise UserError(
            "The method's scores hold NaN or +inf, or only -inf for some image, so the run has "
            "no result."
        )


def checked_scores(scores: object, image_count: int, class_count: int) -> Tensor:
    if isinstance(scores, Tensor) and scores.shape == (image_count, class_count):
        return scores
    given = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else type(scores).__name__
    raise UserError(
        f"The method's predict must return a tensor of [images, classes], here "
        f"[{image_count}, {class_count}]. It returned {given}."
    )
