"""The update loop of every method that learns by gradient descent."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from ocl_bench.backbones.image_tower import Encoding
from ocl_bench.contract import Batch, Context, Images, Method
from ocl_bench.contract.images import View
from ocl_bench.parts.optimizer import GrowingAdam
from ocl_bench.parts.reservoir import Reservoir
from ocl_bench.parts.term import TermConfig

E = TypeVar("E", bound=Encoding)


class GradientMethod(Method, Generic[E]):
    """A subclass states how it encodes images, its loss and its scores.

    Each `TermConfig` among its settings adds that term to the loss.
    """

    class Config(Method.Config):
        lr: PositiveFloat = 5e-3
        buffer_size: NonNegativeInt = 0

    config: Config

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        self.buffer = Reservoir(config.buffer_size, context.generator("replay"))
        self.optimizer = GrowingAdam(
            config.lr, context.device, context.protocol.precision == "fp16"
        )
        self.cutmix_probability = 0.0
        terms = {name: value for name, value in config if isinstance(value, TermConfig)}
        self.term_weights = {name: term.weight for name, term in terms.items() if term.weight}
        self.terms = nn.ModuleDict({name: terms[name].build(context) for name in self.term_weights})

    def grow(self, class_count: int) -> None:
        """Make room for the classes seen so far. Called before every batch."""

    @abstractmethod
    def encode(self, view: View) -> E: ...

    @abstractmethod
    def loss(self, encoding: E, batch: Batch) -> Tensor: ...

    @abstractmethod
    def scores(self, encoding: E, classes: Sequence[str]) -> Tensor: ...

    def observe(self, batch: Batch) -> None:
        protocol = self.context.protocol
        self.grow(len(batch.classes))
        self.optimizer.follow(self)
        for _ in range(protocol.updates):
            objective = self.objective(self.buffer.join(batch, protocol.replay_batch_size))
            self.context.watch(objective)
            self.optimizer.step(objective)
        self.buffer.offer(batch)  # last, so that a batch is never replayed in its own updates

    def objective(self, batch: Batch) -> Tensor:
        """One update's total loss, on a fresh augmentation."""
        view = self.context.augment(batch.images)
        if mix := self.context.augment.cutmix(view, self.cutmix_probability):
            view, partners, kept = mix
            encoding = self.encode(view)
            pasted = Batch(batch.images[partners], batch.host_labels[partners], batch.classes)
            total = torch.lerp(self.loss(encoding, pasted), self.loss(encoding, batch), kept)
        else:
            encoding = self.encode(view)
            total = self.loss(encoding, batch)
        for name, weight in self.term_weights.items():
            total = total + weight * self.terms[name](view, encoding)
        return total

    def predict(self, images: Images, classes: Sequence[str]) -> Tensor:
        return self.scores(self.encode(images), classes)
