"""The online loop: observe each batch once, and evaluate on schedule."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from ocl_bench.contract import Batch, Images, Method
from ocl_bench.errors import UserError
from ocl_bench.messages import say
from ocl_bench.records.metrics import accuracy
from ocl_bench.records.record import Evaluation
from ocl_bench.runner import hardware
from ocl_bench.runner.checkpoint import Checkpoint, Position
from ocl_bench.runner.evaluator import Evaluator, Predictions
from ocl_bench.runner.footprint import stored_bytes
from ocl_bench.runner.progress import RunProgress
from ocl_bench.runner.signals import HeldSignals
from ocl_bench.runner.timing import TimedPool, Work
from ocl_bench.streams.schedule import Step
from ocl_scenarios.labels import Ints, classes_seen

# An evaluation adds passing caches to a method, so a run cannot be saved during one. It is saved
# before a long one. A signal waits for the end of a short one, but never for longer than this.
_LONGEST_WAIT_SECONDS = 5.0


@dataclass(frozen=True)
class Stream:
    images: Images  # in stream order
    labels: Ints  # into `classes`
    classes: tuple[str, ...]  # in order of first appearance
    steps: Sequence[Step]
    shows_boundaries: bool


@dataclass(frozen=True)
class Trace:
    evaluations: tuple[Evaluation, ...]
    last_predictions: Predictions
    train_seconds: float
    eval_seconds: float
    eval_flops: int  # the share of the engine's `all_flops`
    stored_bytes: int
    jackknife: dict[str, tuple[float, ...]]


def run_stream(
    method: Method,
    stream: Stream,
    evaluator: Evaluator,
    pools: tuple[TimedPool, TimedPool],
    checkpoint: Checkpoint,
    signals: HeldSignals,
    label: str,
    after_batch: Callable[[int], None] | None = None,
) -> Trace:
    """`pools` are the training and the test images'. `after_batch` is given the samples seen,
    before any evaluation there.
    """
    context, engine = method.context, method.context.backbone.engine
    seen_after = classes_seen(stream.labels).tolist()
    stops = [step.stop for step in stream.steps if step.evaluates]
    draws = {stop: number for number, stop in enumerate(stops[:-1])}  # the last tests every image
    sizes = {stop: evaluator.image_count(seen_after[stop - 1], draws.get(stop)) for stop in stops}
    start = checkpoint.resume()
    evaluations, marks, eval_flops = list(start.evaluations), list(start.marks), start.eval_flops
    tested = sum(sum(evaluation.total) for evaluation in evaluations)
    training = Work(pools[0], len(stream.labels), start.samples, start.train_seconds)
    testing = Work(pools[1], sum(sizes.values()), tested, start.eval_seconds)
    progress = RunProgress(label, training, testing)

    def stop_if_overdue() -> None:
        if signals.seconds_waited > _LONGEST_WAIT_SECONDS:
            say(f"Stopping unsaved. The same command continues from sample {checkpoint.saved_at}.")
            signals.deliver()

    with progress.bar:
        for step in stream.steps:
            span, seen = slice(step.start, step.stop), seen_after[step.stop - 1]
            images = sizes.get(step.stop, 0)
            if step.stop > start.samples:
                with training.timed(step.stop - step.start):
                    # A copy: a view would carry the labels of the whole stream.
                    labels = torch.tensor(stream.labels[span])
                    method.observe(Batch(stream.images[span], labels, stream.classes[:seen]))
                    if step.task_end and stream.shows_boundaries:
                        method.end_task()
                    if step.evaluates or checkpoint.is_due():
                        hardware.synchronize(context.device)  # or queued steps would go untimed
                progress.trained()
                if after_batch:
                    after_batch(step.stop)
                wait = testing.seconds_for(images) if images else 0
                is_long = _is_long(wait, checkpoint.seconds_to_save)
                is_signalled = bool(signals.pending)
                if checkpoint.is_due(urgently=is_signalled or is_long):
                    costs = training.seconds, testing.seconds, eval_flops
                    checkpoint.save(Position(step.stop, tuple(evaluations), *costs, tuple(marks)))
                if is_signalled:
                    if checkpoint.saved_at == step.stop:
                        say(f"Saved at sample {step.stop}. The same command continues from there.")
                    signals.deliver()
            if step.stop < start.samples or not step.evaluates:
                continue
            if not context.losses_were_finite():
                raise UserError(
                    f"The loss stopped being finite before sample {step.stop}, so the run has no "
                    "result. Try a lower learning rate, or --set protocol.precision=fp32."
                )
            if step.stop == len(stream.labels):
                stored = stored_bytes(method)  # before evaluation adds its passing caches
            is_worth_waiting = checkpoint.is_due(urgently=True) and checkpoint.saved_at != step.stop
            interruption = nullcontext() if is_worth_waiting else signals.released()
            flops_before = engine.all_flops
            with interruption, testing.timed(images):
                predictions = evaluator(method, seen, draws.get(step.stop), stop_if_overdue)
            eval_flops += engine.all_flops - flops_before
            marks.append(predictions.marks)
            evaluations.append(
                Evaluation(
                    **predictions.counts(predictions.truth, seen),
                    samples_seen=step.stop,
                    periodic=step.periodic,
                    task_end=step.task_end,
                )
            )
            if len(predictions.truth):
                progress.evaluated(accuracy(evaluations[-1]))
    costs = training.seconds, testing.seconds, eval_flops
    jackknife = evaluator.jackknife(evaluations, marks)
    return Trace(tuple(evaluations), predictions, *costs, stored, jackknife)


def _is_long(evaluation_seconds: float | None, seconds_to_save: float) -> bool:
    """Long enough to save before. A large model raises the bar, or saving would slow the run."""
    limit = min(max(_LONGEST_WAIT_SECONDS / 2, 10 * seconds_to_save), 2 * _LONGEST_WAIT_SECONDS)
    return evaluation_seconds is None or evaluation_seconds > limit
