"""Save a run between two batches, and continue it from there."""

import errno
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocl_bench.contract import Method
from ocl_bench.errors import UserError, briefly
from ocl_bench.files import atomic_path
from ocl_bench.messages import say
from ocl_bench.records.record import Evaluation
from ocl_bench.runner import hardware, randomness
from ocl_bench.runner.pool import ImagePool
from ocl_bench.runner.provenance import Provenance
from ocl_bench.state.methods import context_state, restore_context

_VERSION = 6  # raise it with any change to what the harness or a built-in method keeps


class Position(NamedTuple):
    """The method has observed `samples`. An evaluation that is due there has not been made."""

    samples: int = 0
    evaluations: tuple[Evaluation, ...] = ()
    train_seconds: float = 0.0
    eval_seconds: float = 0.0
    eval_flops: int = 0
    marks: tuple[Tensor, ...] = ()  # each evaluation's `Predictions.marks`
    log_size: int = 0


class Checkpoint:
    def __init__(
        self, path: Path, period: float | None, method: Method, pools: Sequence[ImagePool]
    ) -> None:
        """`period` is in seconds. None or infinity saves nothing, but a run still resumes."""
        period = None if period == math.inf else period
        self._path, self._period, self._method, self._pools = path, period, method, pools
        self._context, self._device = method.context, method.context.device
        self._last_attempt = monotonic()
        self._earlier_peak = 0
        self.provenance = Provenance(self._device, self._context.backbone.engine.kernels_version)
        self.seconds_to_save = 0.0  # as the last attempt took
        self.saved_at = 0  # the sample at which a resumed run would continue

    @property
    def peak_memory_bytes(self) -> int | None:
        """Of the whole run, the parts before a resume included."""
        peak = hardware.peak_memory_bytes(self._device)
        return None if peak is None else max(peak, self._earlier_peak)

    def is_due(self, *, urgently: bool = False) -> bool:
        if self._period is None:
            return False
        return urgently or monotonic() - self._last_attempt >= self._period

    def save(self, position: Position) -> None:
        """A failure costs only the checkpoint, never the run."""
        start = monotonic()
        try:
            self.write(position)
        except (OSError, RuntimeError) as error:  # torch reports a full disk as the latter
            say(
                f"Cannot write the checkpoint {self._path}: {briefly(error)}. "
                "The disk may be full. The run goes on, and any earlier checkpoint is kept."
            )
        except Exception as error:  # a plugin's save_state can raise anything
            say(
                f"Cannot save the method: {briefly(error)}. The run goes on without checkpoints. "
                "To have them, write the method's save_state and load_state."
            )
            self._period = None
        self._last_attempt = monotonic()
        self.seconds_to_save = self._last_attempt - start

    def resume(self) -> Position:
        """Load the saved run into the newly constructed method, if there is one."""
        if not self._path.exists():
            return Position()
        if not is_whole(self._path):
            say(f"The checkpoint {self._path} is damaged, so the run starts from its beginning.")
            return Position()
        try:
            position = self.read()
        except Exception as error:  # so can its load_state
            raise UserError(
                f"Cannot resume from {self._path}: {briefly(error)}. "
                "Delete it to start the run from its beginning."
            ) from error
        say(f"Resuming at sample {position.samples}.")
        return position

    def write(self, position: Position) -> None:
        with atomic_path(self._path, sole_writer=True) as partial:
            with partial.open("wb") as file:  # torch takes only paths that are UTF-8
                torch.save(self._state(position), file)
            if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(partial):
                raise ValueError(f"its save_state returned a {foreign[0]}")
        self.saved_at = position.samples

    def read(self) -> Position:
        position = self._load(torch.load(self._path, self._place, weights_only=True))
        self.saved_at = position.samples
        return position

    def _state(self, position: Position) -> dict[str, Any]:
        evaluations = [evaluation.model_dump() for evaluation in position.evaluations]
        engine = self._context.backbone.engine
        return {
            "version": _VERSION,
            "device": self._device.type,
            "devices": self.provenance.devices,
            "versions": self.provenance.versions,
            "position": position._asdict() | {"evaluations": evaluations},
            "method": self._method.save_state(),
            "context": context_state(self._context),
            "generators": randomness.global_state(self._device),
            "peak": self.peak_memory_bytes or 0,
            "flops": (engine.flops, engine.all_flops),
            "cached_flops": [pool.flops_by_chunk for pool in self._pools],
        }

    def _load(self, state: dict[str, Any]) -> Position:
        if state["version"] != _VERSION:
            raise ValueError("another version of ocl-bench wrote it")
        if state["device"] != self._device.type:
            raise ValueError(f"it is of a run with --device {state['device']}")
        self.provenance.add_earlier(state["devices"], state.get("versions", {}))
        restore_context(self._context, state["context"])
        self._method.load_state(state["method"])
        randomness.set_global_state(state["generators"], self._device)
        self._earlier_peak, engine = state["peak"], self._context.backbone.engine
        engine.flops, engine.all_flops = state["flops"]
        for pool, flops in zip(self._pools, state["cached_flops"], strict=True):
            pool.flops_by_chunk |= flops
        evaluations = tuple(map(Evaluation.model_validate, state["position"]["evaluations"]))
        return Position(**state["position"] | {"evaluations": evaluations})

    def _place(self, storage: Any, saved_on: str) -> Any:
        """The run may continue on another GPU than it began on."""
        return storage if saved_on == "cpu" else storage.to(device=self._device)


def is_whole(path: Path) -> bool:
    """torch writes checksums but does not read them, so a flipped bit would move a score."""
    try:
        with zipfile.ZipFile(path) as archive:
            # No checksum covers the attributes, and torch skips an entry that they call a folder.
            is_plain = not any(entry.external_attr & 0x10 for entry in archive.infolist())
            return is_plain and archive.testzip() is None
    except OSError as error:
        if error.errno != errno.EINVAL:  # a bad offset; any other error is not the file's fault
            raise
        return False
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError, zlib.error):
        return False
