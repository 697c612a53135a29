"""Capture a function of small tensors as CUDA graphs, so that each pass is one launch.

`torch.cuda.make_graphed_callables` would not do. A second call overwrites the first one's result,
and the activations that its backward pass needs. And its graphs hide their FLOPs.
"""

import gc
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ocl_bench.backbones.engine import Engine

# Of whole numbers, and of a vector that may need its gradient.
Function = Callable[[Tensor, Tensor], Tensor]
T = TypeVar("T")

_WARM_UPS = 2  # compiling, tuning and a library's first use must all come before a capture
_TOLERANCE = 0.05  # half-precision gradients differ between two passes, as sums change their order


def can_capture(device: torch.device) -> bool:
    """A graph would leave out the work of any other device, in silence."""
    return device.type == "cuda" and device.index == torch.cuda.current_device()


class _Recording(NamedTuple, Generic[T]):
    graph: torch.cuda.CUDAGraph
    result: T  # each replay writes here
    flops: int  # what the capture added to the engine's two counts
    all_flops: int


class GraphPool:
    """Memory that graphs share. A replay may overwrite whatever an earlier one left in it."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.stream = engine, torch.cuda.Stream()
        self._handle = torch.cuda.graph_pool_handle()
        self.holder: object = None  # the call whose activations are intact

    def record(self, work: Callable[[], T]) -> _Recording[T]:
        engine, graph = self.engine, torch.cuda.CUDAGraph()
        self.holder, before = None, (engine.flops, engine.all_flops)
        collects = gc.isenabled()
        gc.disable()  # freeing an earlier run's graph would spoil the capture
        try:
            # By default, so would another thread's use of CUDA, such as a DataLoader's.
            with torch.cuda.graph(graph, self._handle, self.stream, "thread_local"):
                result = work()
        finally:
            if collects:
                gc.enable()
        return _Recording(graph, result, engine.flops - before[0], engine.all_flops - before[1])


class Captured:
    """A function at one shape. It must be deterministic, and its Python code never runs again."""

    def __init__(self, function: Function, numbers: Tensor, vector: Tensor, pool: GraphPool):
        self._pool, self._numbers = pool, numbers.clone()
        self._vector = vector.detach().clone().requires_grad_(vector.requires_grad)

        def gradient_of(output: Tensor, upstream: Tensor) -> Tensor:
            return torch.autograd.grad(output, self._vector, upstream)[0]

        torch.cuda.synchronize()
        # A failed capture does not leave its stream, but this block does.
        with pool.engine.uncounted(), torch.cuda.stream(pool.stream):
            for _ in range(_WARM_UPS):
                output = function(self._numbers, self._vector)
                self._upstream, expected = output.detach().cos(), [output.detach()]
                if vector.requires_grad:
                    expected.append(gradient_of(output, self._upstream))
            self._forward = pool.record(lambda: function(self._numbers, self._vector))
            output = self._forward.result
            if vector.requires_grad:
                self._backward = pool.record(lambda: gradient_of(output, self._upstream))
        self._forward = self._forward._replace(result=output.detach())
        torch.cuda.synchronize()
        self._require_same_results(expected)

    def _require_same_results(self, expected: list[Tensor]) -> None:
        """A capture can succeed and still miss work, such as a library's on another stream."""
        recordings = [self._forward, self._backward] if len(expected) > 1 else [self._forward]
        for recording, plain in zip(recordings, expected, strict=True):
            recording.graph.replay()
            if not (recording.result.detach() - plain).norm() <= _TOLERANCE * plain.norm():
                raise RuntimeError("a replayed graph does not give what its function gives")

    def __call__(self, function: Function, numbers: Tensor, vector: Tensor, share: float) -> Tensor:
        """`share` of the graph's FLOPs are counted. The rest is the caller's padding."""
        output: Tensor = _Replay.apply(self, function, numbers, vector, share)
        return output

    def forward(self, call: object, numbers: Tensor, vector: Tensor) -> Tensor:
        self._numbers.copy_(numbers)
        self._vector.copy_(vector)
        self._forward.graph.replay()
        self._pool.holder = call
        return self._forward.result

    def backward(self, call: object, numbers: Tensor, vector: Tensor, upstream: Tensor) -> Tensor:
        if self._pool.holder is not call:
            self.forward(call, numbers, vector)
        self._upstream.copy_(upstream)
        self._backward.graph.replay()
        self._pool.holder = None  # it reuses the activations' memory
        return self._backward.result

    def count(self, recording: _Recording[Tensor], share: float) -> None:
        self._pool.engine.flops += round(share * recording.flops)
        self._pool.engine.all_flops += round(share * recording.all_flops)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        captured: Captured,
        function: Function,
        numbers: Tensor,
        vector: Tensor,
        share: float,
    ) -> Tensor:
        context.save_for_backward(numbers, vector)
        context.captured, context.function, context.share = captured, function, share
        context.call = object()
        captured.count(captured._forward, share)
        return captured.forward(context.call, numbers, vector).clone()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        captured, (numbers, vector) = context.captured, context.saved_tensors
        captured.count(captured._backward, context.share)
        if torch.is_grad_enabled():  # `create_graph=True`, and a replay has no derivative
            with captured._pool.engine.uncounted():
                output = context.function(numbers, vector)
                (gradient,) = torch.autograd.grad(output, vector, upstream, create_graph=True)
        else:
            gradient = captured.backward(context.call, numbers, vector, upstream).clone()
        return None, None, None, gradient, None
