"""A request with its data and weights loaded, ready to run for any seed."""

import platform
import tempfile
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from ocl_bench.backbones.preprocessing import Preprocessing
from ocl_bench.contract import Context, Method
from ocl_bench.contract.images import ImageSource
from ocl_bench.datasets.source import Split
from ocl_bench.datasets.store import Dataset
from ocl_bench.messages import say
from ocl_bench.records import folder, record
from ocl_bench.runner import hardware
from ocl_bench.runner.checkpoint import Checkpoint
from ocl_bench.runner.claim import claimed
from ocl_bench.runner.class_prompts import warnings_on_prompts
from ocl_bench.runner.compiler_cache import keep_compiled_code
from ocl_bench.runner.evaluator import Evaluator
from ocl_bench.runner.flops import counting_flops
from ocl_bench.runner.footprint import parameter_counts
from ocl_bench.runner.identity import BackboneFacts, describe_run, final_protocol
from ocl_bench.runner.loop import Stream, run_stream
from ocl_bench.runner.method_errors import checked_instance, explained_failures
from ocl_bench.runner.pool import PixelPool
from ocl_bench.runner.randomness import seeded
from ocl_bench.runner.request import Request
from ocl_bench.runner.signals import HeldSignals
from ocl_bench.runner.timing import TimedPool
from ocl_bench.runner.zero_shot import Target, open_targets, retention
from ocl_bench.streams.course import course_of
from ocl_bench.streams.plan import save_manifest
from ocl_scenarios.labels import Ints
from ocl_scenarios.manifest import Manifest, ManifestHeader

_LIBRARIES = ("ocl-bench", "torch", "torchvision", "timm", "open_clip_torch", "numpy", "pillow")

# Shown a run's method and stream before it starts. What it returns is called after each batch.
Watcher = Callable[[Method, Stream], Callable[[int], None]]


class Experiment:
    @hardware.advice_on_memory()
    def __init__(self, request: Request, *, may_compile: bool = True) -> None:
        self.request, self.device = request, request.device
        hardware.prepare(self.device)
        self.plan = request.open_stream()
        for note in self.plan.notes:
            say(note)
        self.targets = open_targets(request.zero_shot, self.plan.protocol.split)
        self.backbone = request.backbone.load()
        if request.method.cls.needs_text and (tower := self.backbone.text) is not None:
            for dataset in (self.plan.dataset, *(target.dataset for target in self.targets)):
                for warning in warnings_on_prompts(dataset, tower, request.config):
                    say(warning)
        self._facts = facts = BackboneFacts.of(self.backbone)
        self.protocol = protocol = final_protocol(request, self.plan, facts.patch_size)
        if protocol.image_size != self.plan.protocol.image_size:
            say(
                f"{request.backbone.name} has {facts.patch_size}-pixel patches, which do not "
                f"divide {self.plan.protocol.image_size}. Images are {protocol.image_size} pixels, "
                "and the run is on a board of its own."
            )

        self.backbone.image.embedding.resize(protocol.image_size)
        self.backbone.to(self.device)
        self.backbone.engine.dtype = hardware.DTYPES[protocol.precision]
        if may_compile and hardware.can_compile(self.device):
            keep_compiled_code()
            self.backbone.engine.compile()
        self._preprocessing = (
            protocol.image_size,
            protocol.interpolation,
            protocol.mean or self.backbone.mean,
            protocol.std or self.backbone.std,
        )
        self.preprocess = Preprocessing(*self._preprocessing, self.device)

    @property
    def target_fingerprints(self) -> set[str]:
        return {target.fingerprint for target in self.targets}

    def describe(self, stream: ManifestHeader) -> record.RunInfo:
        return describe_run(self.request, self.plan, self._facts, stream)

    def run(
        self, seed: int, out: Path, checkpoint_seconds: float | None = None, *, wait: bool = True
    ) -> record.Record:
        """Run one seed and write its record, unless `out` has that record already.

        If another process is making that run, wait for it, or else raise `BusyError`.
        """
        manifest = self.plan.manifest(seed)
        info = self.describe(manifest.header)
        targets = self.target_fingerprints
        checkpoint = folder.checkpoint_path(out, info, targets)
        finished = folder.find_record(out, info, targets)
        if finished is None:
            with claimed(checkpoint, wait=wait), HeldSignals() as signals:
                finished = folder.find_record(out, info, targets, quietly=True)  # it may be by now
                if finished is None:
                    if targets and folder.find_record(out, info, set(), quietly=True):
                        say(f"Seed {seed} is finished, but is made again for its zero-shot tests.")
                    made = self._execute(manifest, out, checkpoint_seconds, signals)
                    say(f"Wrote {folder.write_record(out, made)}")
                    folder.discard_checkpoint(checkpoint)
                    return made
        say(f"Seed {seed} is already finished (run {info.id}), so it is not repeated.")
        folder.discard_checkpoint(checkpoint)
        return finished

    def unsaved_run(self, seed: int, watcher: Watcher | None = None) -> record.Record:
        with tempfile.TemporaryDirectory() as scratch, HeldSignals() as signals:
            return self._execute(self.plan.manifest(seed), Path(scratch), None, signals, watcher)

    def new_method(self, seed: int, train: ImageSource, request: Request | None = None) -> Method:
        """`request` is the one that `Request.afresh` gave for this run."""
        request = request or self.request
        context = Context(self.backbone, self.preprocess, self.protocol, self.device, seed, train)
        return checked_instance(request.method.cls(request.config, context)).to(self.device)

    def pool(self, split: Split) -> TimedPool:
        return self._with_features(self._pixels[split])

    def pool_of(self, dataset: Dataset, split: Split, samples: Ints) -> TimedPool:
        return self._with_features(PixelPool(dataset, split, samples, self.device))

    def _with_features(self, pixels: PixelPool) -> TimedPool:
        weights, engine = self._facts.fingerprint, self.backbone.engine
        key = [weights, self._preprocessing, self.protocol.precision, engine.is_compiled]
        return TimedPool(pixels, self.backbone.image, self.preprocess, key)

    @cached_property
    def _pixels(self) -> dict[Split, PixelPool]:
        plan = self.plan
        return {
            "train": PixelPool(plan.dataset, "train", plan.train.samples, self.device),
            "test": PixelPool(plan.dataset, plan.scored_from, plan.test.samples, self.device),
        }

    @hardware.advice_on_memory()
    def _execute(
        self,
        manifest: Manifest,
        out: Path,
        checkpoint_seconds: float | None,
        signals: HeldSignals,
        watcher: Watcher | None = None,
    ) -> record.Record:
        info, seed, protocol = self.describe(manifest.header), manifest.header.seed, self.protocol
        scored = f"{len(self.plan.test):,} {protocol.split}"
        say(f"Seed {seed}: {len(manifest):,} training and {scored} images.")
        manifest_path = folder.manifest_path(out, manifest.header)
        save_manifest(manifest, manifest_path)
        manifest = Manifest.read(manifest_path)

        hardware.reset_peak_memory(self.device)
        engine = self.backbone.engine
        engine.flops = engine.all_flops = 0
        pools = train, test = self.pool("train"), self.pool("test")
        samples, labels, classes, steps = course_of(manifest, protocol, info.method.shuffled_epochs)
        rows = torch.from_numpy(np.searchsorted(self.plan.train.samples, samples))
        stream = Stream(train.images(rows), labels, classes, steps, info.method.uses_boundaries)
        evaluator = Evaluator(test, self.plan.test, classes, protocol.eval_per_class, seed)
        path = folder.checkpoint_path(out.absolute(), info, self.target_fingerprints)
        with (
            self.request.afresh() as request,
            explained_failures(signals),
            seeded(seed, self.device),
            counting_flops(engine),
        ):
            method = self.new_method(seed, train, request)
            checkpoint = Checkpoint(path, checkpoint_seconds, method, pools)
            label = f"{info.method.name}, seed {seed}"
            after_batch = watcher and watcher(method, stream)
            trace = run_stream(
                method, stream, evaluator, pools, checkpoint, signals, label, after_batch
            )
            # Taken now, so that the zero-shot tests are no part of the cost.
            flops = engine.flops + train.flops + test.flops
            train_flops = engine.all_flops - trace.eval_flops + train.flops
            eval_flops = trace.eval_flops + test.flops
            peak_memory = checkpoint.peak_memory_bytes
            with signals.released():
                zero_shot = [self._retention(method, target) for target in self.targets]

        if (limit := method.stored_bytes_limit) is not None and trace.stored_bytes > limit:
            say(f"Warning: it keeps {trace.stored_bytes:,} bytes, past its own limit of {limit:,}.")
        last, domains = trace.last_predictions, self.plan.test.domain_names
        trainable, total = parameter_counts(method)
        # Neither predicting nor learning from images is free, so a count of 0 means work elsewhere.
        is_training_counted = eval_flops and (train_flops or not train.was_read)
        outcome = record.Outcome(
            classes=classes,
            evaluations=trace.evaluations,
            confusions=last.confusions(),
            domains=domains,
            by_domain=record.Counts(**last.counts(last.domains, len(domains))),
            cost=record.Cost(
                train_seconds=trace.train_seconds,
                eval_seconds=trace.eval_seconds,
                backbone_flops=flops,
                peak_memory_bytes=peak_memory,
                trainable_parameters=trainable,
                total_parameters=total,
                stored_bytes=trace.stored_bytes,
                train_flops=train_flops if is_training_counted else None,
                eval_flops=eval_flops or None,
            ),
            zero_shot=tuple(zero_shot),
            jackknife=trace.jackknife,
        )
        return record.Record(
            format_version=record.FORMAT_VERSION,
            id=info.id,
            run=info,
            outcome=outcome,
            device=checkpoint.device_description,
            versions={"python": platform.python_version(), "kernels": str(engine.kernels_version)}
            | {name: version(name) for name in _LIBRARIES},
            threads=torch.get_num_threads() if self.device.type == "cpu" else None,
        )

    def _retention(self, method: Method, target: Target) -> record.ZeroShotCounts:
        say(f"Zero-shot on {len(target.labels):,} images of {target.dataset.name}.")
        pool = self.pool_of(target.dataset, target.split, target.labels.samples)
        return retention(method, self.backbone, target, pool)


def announced(request: Request, *, is_default_track: bool = False) -> Experiment:
    """Open the experiment, and tell the user what was chosen for them."""
    reason = "on a GPU" if request.device.type == "cuda" else "without a GPU"
    chosen = f" (the default {reason}; see --track)" if is_default_track else ""
    say(f"Track {request.track.name}{chosen}. {request.track.description}")
    if source := request.method.source_hash:
        say(f"{request.method.name} has the source {source[:8]}.")
    experiment = Experiment(request)
    say(
        f"{request.method.name} on {experiment.plan.dataset.name}, {request.scenario.name}, with "
        f"{request.backbone.name} on {request.device} in {request.precision}."
    )
    return experiment
