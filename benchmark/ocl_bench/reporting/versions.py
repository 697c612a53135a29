"""Mark the runs that an earlier version of their method made."""

from collections.abc import Sequence
from dataclasses import replace

from ocl_leaderboard.runs import Run

# The `version` of each built-in method that is past 1. A report cannot ask the classes, which
# import torch, so a test holds this table to them.
RAISED_VERSIONS: dict[str, int] = {}


def with_outdated_marked(runs: Sequence[Run]) -> list[Run]:
    """A plugin need not be installed, so its current version is the highest among its runs."""
    of_plugins: dict[str, int] = {}
    for run in runs:
        if run.method_source:
            highest = of_plugins.get(run.method, run.method_version)
            of_plugins[run.method] = max(highest, run.method_version)

    def is_outdated(run: Run) -> bool:
        current = of_plugins if run.method_source else RAISED_VERSIONS
        return run.method_version < current.get(run.method, run.method_version)

    return [replace(run, is_outdated=True) if is_outdated(run) else run for run in runs]
