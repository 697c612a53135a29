"""Make a sweep's runs, in a process that is given runs of one configuration only."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path

from ocl_bench.errors import UserError, located
from ocl_bench.messages import say
from ocl_bench.records.metrics import metrics_of
from ocl_bench.runner.claim import BusyError
from ocl_bench.runner.experiment import Experiment, announced
from ocl_bench.runner.signals import HeldSignals
from ocl_bench.sweeps.plan import PlannedRun
from ocl_bench.sweeps.tally import Outcome


@dataclass
class Worker:
    out: Path
    device: str
    checkpoint_seconds: float
    _experiment: Experiment | None = field(default=None, init=False)

    def make(self, run: PlannedRun, *, wait: bool) -> Outcome:
        try:
            if self._experiment is None:
                with HeldSignals():  # a requeue's exit would pass for the plugin's failed import
                    request = run.configuration.resolve(self.device)
                self._experiment = announced(request)
            record = self._experiment.run(run.seed, self.out, self.checkpoint_seconds, wait=wait)
        except BusyError:
            return Outcome("busy")
        except (UserError, OSError) as error:
            say(f"Error: {error}")
            return Outcome("failed", str(error))
        except Exception as error:  # a method can raise anything
            say(traceback.format_exc())
            return Outcome("failed", located(error))
        return Outcome("done", metrics_of(record).headline)
