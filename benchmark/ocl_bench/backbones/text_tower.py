"""CLIP's causal text transformer, run on no more tokens than the prompts have."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocl_bench.backbones.block import NOTHING, Attachments, Block
from ocl_bench.backbones.text_graphs import padded_ids, replayed
from ocl_bench.backbones.tower import Tower
from ocl_bench.transfer import upload

_MASK_ALIGNMENT = 8


class TextTower(Tower):
    def __init__(
        self,
        tokenize: Callable[[str], Tensor],
        token_embedding: nn.Embedding,
        positions: nn.Parameter,
        blocks: Iterable[Block],
        readout: nn.Sequential,
    ) -> None:
        """`tokenize` gives [1, context] ids, of which the end token's is the largest."""
        super().__init__(blocks)

        # Tuples, because many small tensors kept among the activations fragment the heap badly.
        @cache
        def token_ids(prompt: str) -> tuple[int, ...]:
            ids = tokenize(prompt)[0]
            return tuple(ids[: ids.argmax() + 1].tolist())

        self.token_ids = token_ids
        self.token_embedding, self.positions, self.readout = token_embedding, positions, readout

    def forward(self, prompts: Sequence[str], attachments: Attachments | None = None) -> Tensor:
        """Features of the prompts, [n, feature_dim]."""
        attachments = attachments or {}
        if any(a.prompts is not None or a.prefix_keys is not None for a in attachments.values()):
            raise ValueError("the text tower is causal, so it takes no prompts or prefixes")
        rows = [self.token_ids(prompt) for prompt in prompts]
        features = replayed(self, self._encode, rows, attachments)
        if features is None:
            # Cutting the context is exact, as no token sees a later one.
            ids = padded_ids(rows, len(rows), max(map(len, rows)))
            features = self._encode(upload(ids, self.positions.device), attachments)
        return self.engine.announced(self, features)

    def _encode(self, ids: Tensor, attachments: Attachments) -> Tensor:
        length, ends, device = ids.shape[1], ids.argmax(1), ids.device
        tokens = self.token_embedding(ids) + self.positions[:length]
        for number, block in enumerate(self.blocks):
            attached = attachments.get(number, NOTHING)
            if attached.carried is not None:
                carried = attached.carried.expand(len(tokens), -1, -1)
                tokens = torch.cat([tokens[:, :1], carried, tokens[:, 1 + carried.shape[1] :]], 1)
                attached = attached._replace(carried=None)
            if number < self.depth - 1:
                tokens = self.engine.run(block, tokens, attached, causal=True)
        if attached.adapter is None:
            readers = tokens.take_along_dim(ends.view(-1, 1, 1), dim=1)
            if self.engine.is_compiled:  # a graph holds for masks of one alignment only
                tokens = F.pad(tokens, (0, 0, 0, -length % _MASK_ALIGNMENT))
            visible = torch.arange(tokens.shape[1], device=device) <= ends.view(-1, 1, 1, 1)
            output = self.engine.run(block, tokens, attached, readers, visible)
        else:  # an adapter may read other tokens' outputs too
            output = self.engine.run(block, tokens, attached, causal=True)
            output = output.take_along_dim(ends.view(-1, 1, 1), dim=1)
        features: Tensor = self.readout(output[:, 0])
        return features
