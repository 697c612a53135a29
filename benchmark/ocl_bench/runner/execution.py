"""One seed of an experiment, from its manifest to its record."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from ocl_bench.contract import Method
from ocl_bench.messages import say
from ocl_bench.records import folder, record
from ocl_bench.runner import dashboards, hardware, hooks
from ocl_bench.runner.checkpoint import Checkpoint
from ocl_bench.runner.evaluator import Evaluator
from ocl_bench.runner.flops import counting_flops
from ocl_bench.runner.loop import run_stream
from ocl_bench.runner.method_errors import explained_failures
from ocl_bench.runner.model_saving import save_model
from ocl_bench.runner.provenance import Provenance
from ocl_bench.runner.randomness import seeded
from ocl_bench.runner.run_log import RunLog
from ocl_bench.runner.signals import HeldSignals
from ocl_bench.runner.stream import Stream
from ocl_bench.runner.supervisor import Supervisor
from ocl_bench.runner.zero_shot import Target, retention
from ocl_bench.streams.plan import save_manifest
from ocl_scenarios.manifest import Manifest

if TYPE_CHECKING:
    from ocl_bench.runner.experiment import Experiment

# Shown a run's method and stream before it starts. What it returns is called after each batch.
Callback = Callable[[Method, Stream], Callable[[int], None]]


class Extras(NamedTuple):
    """What a run gives besides its record and its file of scalars."""

    dashboards: Sequence[str] = ()
    save_model: bool = False
    repeats: Path | None = None  # the record, if the run is made again only for its model


class Execution(NamedTuple):
    record: record.Record
    model_error: Exception | None  # it must not cost the record, so it is for the caller to raise


@hardware.advice_on_memory()
def execute(
    experiment: "Experiment",
    manifest: Manifest,
    out: Path,
    checkpoint_seconds: float | None,
    signals: HeldSignals,
    callback: Callback | None = None,
    extras: Extras = Extras(),  # noqa: B008  it is immutable
) -> Execution:
    info, seed, plan = experiment.describe(manifest.header), manifest.header.seed, experiment.plan
    scored = f"{len(plan.test):,} {info.protocol.split}"
    say(f"Seed {seed}: {len(manifest):,} training and {scored} images.")
    course = info.regime.course(_written(manifest, out), info.protocol)
    path = folder.checkpoint_path(out.absolute(), info, experiment.target_fingerprints)
    beside = extras.repeats or folder.record_path(out, info, experiment.target_fingerprints)
    beside = beside.absolute()  # a plugin may change the working folder

    hardware.reset_peak_memory(experiment.device)
    engine = experiment.backbone.engine
    engine.flops = engine.all_flops = 0
    pools = train, test = experiment.pool("train"), experiment.pool("test")
    images = train.images(torch.from_numpy(np.searchsorted(plan.train.samples, course.samples)))
    stream = Stream(
        images, course.labels, course.classes, course.steps, info.method.uses_boundaries
    )
    evaluator = Evaluator(test, plan.test, course.classes, info.protocol.eval_per_class, seed)
    with (
        experiment.request.afresh() as request,
        explained_failures(signals),
        seeded(seed, experiment.device),
        counting_flops(engine),
        dashboards.opened(extras.dashboards, info, beside) as opened,
    ):
        method = experiment.new_method(seed, train, request)
        hooks.mention_uncalled(method)
        checkpoint = Checkpoint(path, checkpoint_seconds, method, pools)
        label, after_batch = (
            f"{info.method.name}, seed {seed}",
            callback and callback(method, stream),
        )
        log = RunLog(None if extras.repeats else folder.scalars_path(beside), opened)
        supervisor = Supervisor(
            method, stream, evaluator, pools, checkpoint, signals, log, label, after_batch
        )
        with supervisor.progress.bar:
            run_stream(method, stream, evaluator, supervisor)
        cost = supervisor.cost()  # now, so that the zero-shot tests are no part of it
        model_error = None
        with signals.released():
            zero_shot = [_retention(experiment, method, target) for target in experiment.targets]
            try:
                if extras.save_model:
                    facts = request, info, course.classes, plan.dataset
                    with_images = supervisor.predicts_from_stream
                    save_model(folder.model_path(beside), method, *facts, with_images=with_images)
            except Exception as error:  # a plugin's save_state can raise anything
                model_error = error

    if (limit := method.stored_bytes_limit) is not None and cost.stored_bytes > limit:
        say(f"Warning: the method keeps {cost.stored_bytes:,} bytes, past its limit of {limit:,}.")
    last, domains = supervisor.last_predictions, plan.test.domain_names
    outcome = record.Outcome(
        classes=course.classes,
        evaluations=tuple(supervisor.evaluations),
        confusions=last.confusions(),
        domains=domains,
        by_domain=record.Counts(**last.counts(last.domains, len(domains))),
        cost=cost,
        zero_shot=tuple(zero_shot),
        jackknife=evaluator.jackknife(supervisor.evaluations, supervisor.marks),
    )
    return Execution(_record(experiment, info, outcome, checkpoint.provenance), model_error)


def _written(manifest: Manifest, out: Path) -> Manifest:
    """Read back, so that the run follows the file that others can check."""
    path = folder.manifest_path(out, manifest.header)
    save_manifest(manifest, path)
    return Manifest.read(path)


def _retention(experiment: "Experiment", method: Method, target: Target) -> record.ZeroShotCounts:
    say(f"Zero-shot on {len(target.labels):,} images of {target.dataset.name}.")
    pool = experiment.pool_of(target.dataset, target.split, target.labels.samples)
    return retention(method, experiment.backbone, target, pool)


def _record(
    experiment: "Experiment", info: record.RunInfo, outcome: record.Outcome, provenance: Provenance
) -> record.Record:
    return record.Record(
        format_version=record.FORMAT_VERSION,
        id=info.id,
        run=info,
        outcome=outcome,
        device=provenance.describe_devices(),
        versions=provenance.describe_versions(),
        threads=torch.get_num_threads() if experiment.device.type == "cpu" else None,
    )
