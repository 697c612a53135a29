"""How blocks are executed: their precision, their compilation, and the count of their work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from ocl_bench.backbones.block import Attachment, Block
from ocl_bench.backbones.cpu_bf16 import emulated_bf16
from ocl_bench.backbones.cpu_products import fast_products
from ocl_bench.backbones.half_weights import using_half_weights
from ocl_bench.errors import briefly
from ocl_bench.messages import say

# A graph for each tower, kind of attachment, last or inner block, and gradient mode. Past its
# default of 8, torch would run the rest uncompiled. All built-in methods together need about 100.
_GRAPH_LIMIT = 1024
# One method needs far fewer, unless a Python number on its adapter keeps changing.
_GRAPHS_OF_ONE_ENGINE = 48
# Raise one with any change to how the towers compute or round: caches and `verify` rely on it.
KERNELS_VERSIONS = {torch.float32: 3, torch.bfloat16: 4, torch.float16: 4}

T = TypeVar("T")


@dataclass
class Engine:
    """Shared by a backbone's towers and by all its copies."""

    dtype: torch.dtype = torch.float32
    flops: int = 0  # the backbone's: a tower's from its shapes, and a wrapped network's as measured
    all_flops: int = 0  # of every network, while the runner counts them
    is_counting: bool = False
    is_measuring: bool = False  # whatever the runner counts now is a wrapped network's
    # Told each tower's output, while an analysis looks at what a method computes.
    listener: Callable[[object, object], None] | None = field(default=None, repr=False)
    captures_text: bool = False  # as CUDA graphs, on a GPU
    _compiled: Callable[..., Tensor] | None = field(default=None, repr=False)
    _graphs: int = field(default=0, repr=False)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def compile(self, backend: str | Callable[..., object] = "inductor") -> None:
        """Compile one block. Blocks of one shape share the graph, so this takes seconds."""
        import torch._dynamo  # slow to import
        import torch._functorch.config
        import torch._inductor.config

        # Otherwise a method that passes `retain_graph=True` would fail on a GPU alone.
        torch._functorch.config.donated_buffer = False
        torch._dynamo.config.recompile_limit = _GRAPH_LIMIT
        torch._dynamo.config.accumulated_recompile_limit = _GRAPH_LIMIT
        if hasattr(torch._inductor.config.triton, "mix_order_reduction"):  # from torch 2.10 on
            torch._inductor.config.triton.mix_order_reduction = False  # it recompiles small batches
        # Only marked sizes vary. Left to guess, torch would take the text tower's varying length
        # for the image tower's too, and build slower kernels for it.
        try:
            self._compiled = torch.compile(Block.forward, backend=backend, dynamic=False)
        except RuntimeError as error:  # this torch does not support this Python
            self._stop_compiling(briefly(error))
        self.captures_text = self.is_compiled  # so torch's one switch turns both off

    @property
    def kernels_version(self) -> int:
        return KERNELS_VERSIONS[self.dtype]

    @property
    def is_compiled(self) -> bool:
        """torch's own switches turn a compiled function back into the plain one."""
        return self._compiled not in (None, Block.forward) and not torch._dynamo.config.disable

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self.flops, self.all_flops
        try:
            yield
        finally:
            self.flops, self.all_flops = before

    @contextmanager
    def measuring(self) -> Iterator[None]:
        self.is_measuring = True
        try:
            yield
        finally:
            self.is_measuring = False

    def announced(self, tower: object, output: T) -> T:
        if self.listener is not None:
            self.listener(tower, output)
        return output

    def autocast(self, like: Tensor) -> torch.autocast:
        """Only the products inside a backbone run in half precision. What it returns is fp32."""
        device_type = "cuda" if like.is_cuda else "cpu"
        return torch.autocast(device_type, self.dtype, enabled=self.dtype != torch.float32)

    def run(
        self,
        block: Block,
        tokens: Tensor,
        attached: Attachment,
        readers: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        arguments = (block, tokens, attached, readers, mask, causal)
        is_hooked = has_hooks(block)  # a hook may read the weights, and expects its own
        weights = nullcontext() if is_hooked else using_half_weights(block, self.dtype)
        with self.autocast(tokens), weights:
            output = None if is_hooked else self._run_compiled(*arguments)
            if output is None:
                is_fp32 = self.dtype == torch.float32
                with fast_products(tokens) if is_fp32 else emulated_bf16(tokens, self.dtype):
                    output = Block.forward(*arguments)
        self.flops += block.flops(tokens, attached, output)
        return output

    def _run_compiled(self, block: Block, tokens: Tensor, *others: Any) -> Tensor | None:
        """None if this pass must run uncompiled."""
        # torch compiles anew for a size of 1, which is rare enough to run uncompiled.
        if self._compiled is None or len(tokens) == 1:
            return None
        _mark_varying_sizes(tokens, *others)
        counts = torch._dynamo.utils.counters["stats"]
        before = counts["unique_graphs"]
        try:
            output = self._compiled(block, tokens, *others)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            self._stop_compiling(briefly(error))
            return None
        self._graphs += counts["unique_graphs"] - before
        if self._graphs > _GRAPHS_OF_ONE_ENGINE:
            self._stop_compiling(
                "the method makes it compile again and again. If an adapter holds a number that "
                "changes, keep that in a tensor"
            )
        return output

    def _stop_compiling(self, reason: str) -> None:
        self._compiled = None
        say(f"Going on without torch.compile, which only costs speed. The cause: {reason}.")


def has_hooks(module: nn.Module) -> bool:
    """Blocks share one graph, which would skip one block's hooks, or run them for every block."""
    everywhere = torch.nn.modules.module
    forward = everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks
    backward = everywhere._global_backward_hooks or everywhere._global_backward_pre_hooks
    return bool(forward or backward) or any(
        part._forward_hooks
        or part._forward_pre_hooks
        or part._backward_hooks
        or part._backward_pre_hooks
        for part in module.modules()
    )


def _mark_varying_sizes(
    tokens: Tensor, attached: Attachment, readers: Tensor | None, mask: Tensor | None, causal: bool
) -> None:
    """So that a short batch or a new class name reuses the graph."""
    mark = torch._dynamo.maybe_mark_dynamic
    per_sample = (attached.prompts, attached.prefix_keys, attached.prefix_values)
    for tensor in (tokens, readers, mask, *per_sample):
        if tensor is not None and len(tensor) > 1:
            mark(tensor, 0)
    if causal or mask is not None:  # text is as long as its longest prompt
        mark(tokens, 1)
    if mask is not None:
        mark(mask, 3)
