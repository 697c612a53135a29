"""A replay buffer that holds a uniform sample of the stream so far (Vitter, 1985)."""

import torch

from ocl_bench.contract import Batch, Images


class Reservoir:
    def __init__(self, capacity: int, generator: torch.Generator) -> None:
        self.capacity, self._generator = capacity, generator
        self.offered = 0
        self.images: Images | None = None
        self.labels = torch.zeros(0, dtype=torch.int64)

    def __len__(self) -> int:
        return len(self.labels)

    def offer(self, batch: Batch) -> None:
        """Sample number n fills a free slot, or else a random one with probability capacity / n."""
        if self.capacity == 0:
            return
        held = len(self)
        # Indices into the old contents followed by the batch.
        slots = torch.arange(min(held + len(batch), self.capacity))
        draws = torch.rand(len(batch), dtype=torch.float64, generator=self._generator).tolist()
        for row, draw in enumerate(draws):
            self.offered += 1
            slot = int(draw * self.offered)
            if self.offered > self.capacity > slot:
                slots[slot] = held + row
        images = batch.images if self.images is None else Images.cat([self.images, batch.images])
        self.images = images[slots]
        self.labels = torch.cat([self.labels, batch.host_labels])[slots]

    def join(self, batch: Batch, count: int) -> Batch:
        """The batch followed by up to `count` held samples, drawn without replacement."""
        if self.images is None or count == 0:
            return batch
        drawn = torch.randperm(len(self), generator=self._generator)[:count]
        return Batch(
            Images.cat([batch.images, self.images[drawn]]),
            torch.cat([batch.host_labels, self.labels[drawn]]),
            batch.classes,
        )
