"""The records of some folders, and what the site asks about single runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ocl_bench.errors import UserError, briefly
from ocl_bench.messages import say
from ocl_bench.records.confusions import read_confusions
from ocl_bench.records.folder import counts_hash, each_record, manifest_path
from ocl_bench.records.record import Counts, RunInfo
from ocl_bench.reporting import descriptions
from ocl_bench.reporting.command import command_for_readers, obstacles_to_repeating
from ocl_bench.reporting.defaults import all_settings
from ocl_bench.reporting.runs import run_of
from ocl_bench.reporting.versions import with_outdated_marked
from ocl_bench.streams.registered import rebuilt_from_lock
from ocl_leaderboard.runs import Run
from ocl_leaderboard.sources import Command, Confusions, MethodText, ScenarioExample
from ocl_scenarios.manifest import Manifest, ManifestError

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_FOLDER = Path("results")


class _Place(NamedTuple):
    file: Path
    info: RunInfo
    classes: tuple[str, ...]
    last: Counts


class Archive:
    """Keeps few counts in memory, and reads a run's confusions only when asked."""

    def __init__(self, folders: Sequence[Path], *, may_be_empty: bool = False) -> None:
        folders = folders or [DEFAULT_FOLDER]
        runs: dict[str, Run] = {}
        older_counts: dict[str, int] = {}
        self._places: dict[str, _Place] = {}
        for file, record in each_record(folders, confusions=False):
            run, outcome = run_of(record), record.outcome
            if first := runs.get(run.id):  # it was made again
                if outcome.jackknife and older_counts.pop(run.id, None) == counts_hash(record):
                    first, run = run, first  # the later format has more to say of the same counts
                tests = {test.fingerprint: test for test in first.zero_shot}
                more = (test for test in run.zero_shot if test.fingerprint not in tests)
                runs[run.id] = replace(first, zero_shot=(*first.zero_shot, *more))
                continue
            runs[run.id] = run
            if not outcome.jackknife:
                older_counts[run.id] = counts_hash(record)
            self._places[record.id] = _Place(
                file, record.run, outcome.classes, outcome.evaluations[-1]
            )
        self.runs = with_outdated_marked(list(runs.values()))
        if not (self.runs or may_be_empty):
            raise UserError(
                f"There are no records in {', '.join(map(str, folders))}. Make one with "
                "`ocl-bench run --method er --scenario cil --track demo`."
            )

    def built_in_methods(self) -> Mapping[str, MethodText]:
        return descriptions.built_in_methods()

    def scenarios(self) -> Sequence[ScenarioExample]:
        return descriptions.scenario_examples()

    def method(self, run: Run) -> MethodText:
        return descriptions.method_text(self._places[run.id].info.method)

    def settings(self, run: Run) -> dict[str, Any]:
        return all_settings(self._places[run.id].info.method)

    def command(self, runs: Sequence[Run]) -> Command:
        return command_for_readers(self._places[runs[0].id].info, runs)

    def obstacles(self, run: Run) -> list[str]:
        return obstacles_to_repeating(self._places[run.id].info, is_outdated=run.is_outdated)

    def confusions(self, run: Run) -> Confusions | None:
        file, _, classes, last = self._places[run.id]
        try:
            return Confusions(classes, read_confusions(file, last))
        except (OSError, ValueError) as error:
            say(f"Leaving out the confusions of {file}: {briefly(error)}.")
            return None

    def stream(self, run: Run) -> "pd.DataFrame | None":
        """From the manifest beside the record. Submitted records come without one."""
        file, info, *_ = self._places[run.id]
        manifest: Manifest | None
        try:
            manifest = Manifest.read(manifest_path(file.parent.parent, info.stream))
        except ManifestError:
            try:
                manifest = rebuilt_from_lock(info.stream, info.protocol)
            except UserError:
                return None
        if manifest is None or manifest.header.content_hash != info.stream.content_hash:
            return None
        frame: pd.DataFrame = manifest.table.to_pandas()
        return frame
