"""What the Gaussian classifiers share: exact statistics of a stream, and a linear discriminant."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocl_bench import Batch, Context, Images, Method


class PooledMoments(nn.Module):
    """Sums in fp64, so that nothing depends on the order of the stream or on its batches."""

    counts: Tensor  # [classes]
    sums: Tensor  # [classes, d]
    products: Tensor  # [d, d], Σ x xᵀ over all classes

    def __init__(self, width: int) -> None:
        super().__init__()
        for name, shape in {"counts": [0], "sums": [0, width], "products": [width, width]}.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def add(self, features: Tensor, batch: Batch) -> None:
        new = len(batch.classes) - len(self.counts)
        members = F.one_hot(batch.labels, len(batch.classes)).double()
        self.counts = F.pad(self.counts, (0, new)) + members.sum(0)
        self.sums = F.pad(self.sums, (0, 0, 0, new)) + members.T @ features
        self.products.addmm_(features.T, features)

    def fade(self, factor: float) -> None:
        """Multiply the weight of every sample so far by `factor`."""
        for total in self.buffers():
            total *= factor

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts.where(self.counts > 0, 1)[:, None]

    @property
    def scatter(self) -> Tensor:
        """Σ (x − μ_y)(x − μ_y)ᵀ, with each sample measured from the mean of its own class."""
        return self.products - self.sums.T @ self.means


class Discriminant(NamedTuple):
    """xᵀΣ⁻¹μ_c − ½ μ_cᵀΣ⁻¹μ_c: the log-likelihood of class c, up to a term that all share."""

    weights: Tensor  # [classes, d]
    biases: Tensor

    @classmethod
    def of(cls, means: Tensor, covariance: Tensor) -> "Discriminant":
        weights = torch.linalg.solve(covariance, means.T).T
        return cls(weights, -(weights * means).sum(1) / 2)

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weights, self.biases)


class DiscriminantClassifier(Method):
    """A subclass states its features, and how it fits a discriminant to their moments."""

    def __init__(self, config: Method.Config, context: Context, width: int) -> None:
        super().__init__(config, context)
        self.moments = PooledMoments(width)
        self._fitted: Discriminant | None = None  # once for each evaluation

    @abstractmethod
    def features(self, images: Images) -> Tensor:
        """fp64 [n, width]"""

    @abstractmethod
    def fit(self, classes: Sequence[str]) -> Discriminant: ...

    def observe(self, batch: Batch) -> None:
        self.moments.add(self.features(batch.images), batch)
        self._fitted = None

    def predict(self, images: Images, classes: Sequence[str]) -> Tensor:
        if self._fitted is None:
            self._fitted = self.fit(classes)
        return self._fitted.scores(self.features(images))


def plus_identity(matrix: Tensor, amount: Tensor | float) -> Tensor:
    return matrix + amount * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
