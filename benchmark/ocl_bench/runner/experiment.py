"""A request with its data and weights loaded, ready to run for any seed."""

import tempfile
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from ocl_bench.backbones.preprocessing import Preprocessing
from ocl_bench.contract import Context, Method
from ocl_bench.contract.images import ImageSource
from ocl_bench.datasets.source import Split
from ocl_bench.datasets.store import Dataset
from ocl_bench.errors import UserError, briefly
from ocl_bench.messages import say
from ocl_bench.records import folder, record
from ocl_bench.records.metrics import metrics_of
from ocl_bench.runner import hardware
from ocl_bench.runner.claim import claimed
from ocl_bench.runner.class_prompts import warnings_on_prompts
from ocl_bench.runner.compiler_cache import keep_compiled_code
from ocl_bench.runner.execution import Callback, Execution, Extras, execute
from ocl_bench.runner.identity import BackboneFacts, describe_run, final_protocol
from ocl_bench.runner.method_errors import checked_instance
from ocl_bench.runner.pool import PixelPool
from ocl_bench.runner.request import Request
from ocl_bench.runner.run_log import send_again
from ocl_bench.runner.signals import HeldSignals
from ocl_bench.runner.timing import TimedPool
from ocl_bench.runner.tuned import from_untuned_twin
from ocl_bench.runner.zero_shot import open_targets
from ocl_scenarios.labels import Ints
from ocl_scenarios.manifest import ManifestHeader


class Experiment:
    _drawn_for: int | None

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

        self._weights_key, self._drawn_for = facts.fingerprint, None
        if self.backbone.is_drawn:
            self.draw_weights(seed=1)
        else:
            self.backbone.image.resize(protocol.image_size)
            self.backbone.to(self.device)
        self.backbone.engine.dtype = hardware.DTYPES[protocol.precision]
        if not request.backbone.is_transformer:
            if protocol.precision == "fp32" and self.device.type == "cuda":
                hardware.exact_convolutions()
        elif may_compile and hardware.can_compile(self.device):
            keep_compiled_code()
            self.backbone.engine.compile()
        self._preprocessing = (
            protocol.image_size,
            protocol.interpolation,
            protocol.mean or self.backbone.mean,
            protocol.std or self.backbone.std,
        )
        self.preprocess = Preprocessing(*self._preprocessing, self.device)

    @hardware.advice_on_memory()
    def draw_weights(self, seed: int) -> None:
        """If the backbone starts from scratch, make it this seed's. Earlier pools keep theirs."""
        if self.backbone.is_drawn and seed != self._drawn_for:
            drawn = self.request.backbone.load(seed, self.protocol.image_size)
            drawn.use_engine(self.backbone.engine)
            self._weights_key, self._drawn_for = drawn.fingerprint(), seed
            self.backbone = drawn.to(self.device)

    @property
    def target_fingerprints(self) -> set[str]:
        return {target.fingerprint for target in self.targets}

    def describe(self, stream: ManifestHeader) -> record.RunInfo:
        return describe_run(self.request, self.plan, self._facts, stream)

    def run(
        self,
        seed: int,
        out: Path,
        checkpoint_seconds: float | None = None,
        *,
        wait: bool = True,
        extras: Extras = Extras(),  # noqa: B008  it is immutable
    ) -> record.Record:
        """Run one seed and write its record, unless `out` has that record already.

        If another process is making that run, wait for it, or else raise `BusyError`.
        """
        manifest = self.plan.manifest(seed)
        info = self.describe(manifest.header)
        targets = self.target_fingerprints
        checkpoint = folder.checkpoint_path(out, info, targets)

        def path_of(found: record.Record) -> Path:
            return folder.record_path(out, found.run, found.targets)

        def lacks_model(found: record.Record) -> bool:
            return extras.save_model and not folder.model_path(path_of(found)).exists()

        finished = folder.find_record(out, info, targets)
        if finished is None or lacks_model(finished):
            with claimed(checkpoint, wait=wait), HeldSignals() as signals:
                finished = _found_by_now(out, info, targets)
                if finished is None or lacks_model(finished):
                    if finished or (targets and folder.find_record(out, info, set(), quietly=True)):
                        reason = "its model" if finished else "its zero-shot tests"
                        say(f"Seed {seed} is finished, but is run again to get {reason}.")
                    _mention_other_checkpoint(out, info, checkpoint)
                    own = Extras((), True, path_of(finished)) if finished else extras
                    self.draw_weights(seed)
                    done = execute(self, manifest, out, checkpoint_seconds, signals, None, own)
                    _keep(done, finished, out, checkpoint)
                    if extras.save_model:
                        say(f"Wrote {folder.model_path(path_of(finished or done.record))}")
                    if finished:
                        send_again(extras.dashboards, finished.run, path_of(finished))
                    return finished or done.record
        say(f"Seed {seed} is already finished (run {info.id}), so it is not repeated.")
        folder.discard_checkpoint(checkpoint)
        send_again(extras.dashboards, finished.run, path_of(finished))
        return finished

    def unsaved_run(self, seed: int, callback: Callback | None = None) -> record.Record:
        self.draw_weights(seed)
        with tempfile.TemporaryDirectory() as scratch, HeldSignals() as signals:
            manifest = self.plan.manifest(seed)
            return execute(self, manifest, Path(scratch), None, signals, callback).record

    def new_method(self, seed: int, train: ImageSource, request: Request | None = None) -> Method:
        """`request` is the one that `Request.afresh` gave for this run."""
        request = request or self.request
        self.draw_weights(seed)
        context = Context(self.backbone, self.preprocess, self.protocol, self.device, seed, train)
        return checked_instance(request.method.cls(request.config, context)).to(self.device)

    def pool(self, split: Split) -> TimedPool:
        return self._with_features(self._pixels[split])

    def pool_of(self, dataset: Dataset, split: Split, samples: Ints) -> TimedPool:
        return self._with_features(PixelPool(dataset, split, samples, self.device))

    def _with_features(self, pixels: PixelPool) -> TimedPool:
        weights, engine = self._weights_key, self.backbone.engine
        key = [weights, self._preprocessing, self.protocol.precision, engine.is_compiled]
        if not self.request.backbone.is_transformer:  # then timm's code computes, and not ours
            key.append(version("timm"))
        return TimedPool(pixels, self.backbone.image, self.preprocess, key)

    @cached_property
    def _pixels(self) -> dict[Split, PixelPool]:
        plan = self.plan
        return {
            "train": PixelPool(plan.dataset, "train", plan.train.samples, self.device),
            "test": PixelPool(plan.dataset, plan.scored_from, plan.test.samples, self.device),
        }


def _found_by_now(out: Path, info: record.RunInfo, targets: set[str]) -> record.Record | None:
    """Under the run's claim. Another process may have made it, or it may equal an untuned run."""
    if found := folder.find_record(out, info, targets, quietly=True):
        return found
    if info.method.tuning_trials and (
        found := from_untuned_twin(folder.FinishedRuns(out), info, targets)
    ):
        say(f"Wrote {folder.write_record(out, found)}")
    return found


def _mention_other_checkpoint(out: Path, info: record.RunInfo, own: Path) -> None:
    """Or a user who adds --zero-shot to a stopped run would take it to be resuming."""
    if (saved := folder.checkpoints_of(out, info)) and own not in saved:
        say(
            f"The checkpoint {saved[0]} is of this run with other zero-shot tests, so the run "
            "starts from its beginning. To resume instead, give the same --zero-shot as before."
        )


def _keep(done: Execution, earlier: record.Record | None, out: Path, checkpoint: Path) -> None:
    """An `earlier` record of the run stays as it is."""
    made = done.record
    if earlier is None:
        say(f"Wrote {folder.write_record(out, made)}")
    elif made.outcome.confusions != earlier.outcome.confusions:
        say(
            "Warning: this repeat ended with other predictions than the record, as can happen on "
            f"a GPU or another machine. Its A_last is {metrics_of(made).a_last:.2f}."
        )
    folder.discard_checkpoint(checkpoint)
    if error := done.model_error:
        raise UserError(
            f"The run has its record, but its model cannot be saved: {briefly(error)}. If that is "
            "not the disk's fault, write the method's save_state and load_state."
        ) from error


def announced(request: Request, *, is_default_track: bool = False) -> Experiment:
    """Open the experiment, and tell the user what was chosen for them."""
    reason = "on a GPU" if request.device.type == "cuda" else "without a GPU"
    chosen = f" (the default {reason}; see --track)" if is_default_track else ""
    say(f"Track {request.track.name}{chosen}. {request.track.description}")
    if source := request.method.source_hash:
        say(f"{request.method.name} is a plugin, and the hash of its code is {source[:8]}.")
    experiment = Experiment(request)
    say(
        f"Running {request.method.name} on the {request.scenario.name} stream of "
        f"{experiment.plan.dataset.name}, with {request.backbone.name} on {request.device} in "
        f"{request.precision}."
    )
    return experiment
