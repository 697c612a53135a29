"""Replay buffers. They differ only in which samples they keep."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ocl_bench.contract import Batch, Images


class Buffer(ABC):
    def __init__(self, capacity: int, generator: torch.Generator) -> None:
        self.capacity, self._generator = capacity, generator
        self.offered = 0
        self.images: Images | None = None
        self.labels = torch.zeros(0, dtype=torch.int64)

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def choose(self, labels: Tensor) -> Tensor:
        """`labels` are the held samples' and then the offered ones'. Give each slot's index."""

    def offer(self, batch: Batch) -> None:
        if self.capacity == 0:
            return
        images = batch.images if self.images is None else Images.cat([self.images, batch.images])
        labels = torch.cat([self.labels, batch.host_labels])
        kept = self.choose(labels)
        self.images, self.labels = images[kept], labels[kept]
        self.offered += len(batch)

    def at(self, slots: Tensor | slice, classes: Sequence[str]) -> Batch:
        assert self.images is not None, "the buffer is empty"
        return Batch(self.images[slots], self.labels[slots], classes)

    def random_slots(self, count: int) -> Tensor:
        """Up to `count`, without replacement."""
        return torch.randperm(len(self), generator=self._generator)[:count]

    def draw(self, count: int, classes: Sequence[str]) -> Batch | None:
        return self.at(self.random_slots(count), classes) if count and len(self) else None

    def join(self, batch: Batch, count: int) -> Batch:
        """The batch followed by a draw."""
        return joined(batch, self.draw(count, batch.classes))

    def foresee(self, images: Images, count: int, joins: int) -> list[Images]:
        """The images that the next `joins` calls of `join` will give. It changes no draw."""
        if self.images is None or not count:
            return [images] * joins
        state = self._generator.get_state()
        # Not a subclass's own rule, which may keep a state that we cannot put back.
        draws = [self.images[Buffer.random_slots(self, count)] for _ in range(joins)]
        self._generator.set_state(state)
        return [Images.cat([images, drawn]) for drawn in draws]


def joined(first: Batch, second: Batch | None) -> Batch:
    if second is None:
        return first
    labels = torch.cat([first.host_labels, second.host_labels])
    return Batch(Images.cat([first.images, second.images]), labels, first.classes)


class Reservoir(Buffer):
    """A uniform sample of the stream so far (Vitter, 1985)."""

    def choose(self, labels: Tensor) -> Tensor:
        """Sample number n fills a free slot, or else a random one with probability capacity / n."""
        held, kept = len(self), torch.arange(min(len(labels), self.capacity))
        draws = torch.rand(len(labels) - held, dtype=torch.float64, generator=self._generator)
        for row, draw in enumerate(draws.tolist()):
            number = self.offered + row + 1
            slot = int(draw * number)
            if number > self.capacity > slot:
                kept[slot] = held + row
        return kept


class BalancedBuffer(Buffer):
    """Every sample is stored. When it is full, a member of the largest class makes room."""

    def choose(self, labels: Tensor) -> Tensor:
        kept = torch.arange(min(len(labels), self.capacity))
        for index in range(len(self), len(labels)):
            slot, held = index, labels[kept[:index]]
            if index >= self.capacity:
                counts = held.bincount(minlength=int(labels[index]) + 1)
                counts[labels[index]] += counts[labels[index]] > 0  # a new class has none to give
                slot = self.victim((held == counts.argmax()).nonzero()[:, 0])
                kept[slot] = index
            self.stored(slot, labels[kept[: index + 1]])
        return kept

    def victim(self, slots: Tensor) -> int:
        return int(slots[torch.randint(len(slots), (), generator=self._generator)])

    def stored(self, slot: int, labels: Tensor) -> None:
        """A sample has taken `slot`, and `labels` are now the slots'."""


class FirstOfEachClass(Buffer):
    """The first ⌊capacity / classes⌋ samples of each class seen so far."""

    class_count = 0

    def choose(self, labels: Tensor) -> Tensor:
        self.class_count = max(self.class_count, int(labels.max()) + 1)
        places = F.one_hot(labels).cumsum(0).gather(1, labels[:, None])[:, 0]  # from 1
        return (places <= self.capacity // self.class_count).nonzero()[:, 0]
