"""Expand a suite into its runs, and check each without touching data or weights."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ocl_bench.backbones.registry import BACKBONES, DRAWN, find_backbone
from ocl_bench.datasets.catalog import require_dataset, stored_names
from ocl_bench.datasets.known import declared_names
from ocl_bench.errors import UserError
from ocl_bench.messages import counted, say
from ocl_bench.plugins import plugins_of
from ocl_bench.plugins.method_file import split_file_name
from ocl_bench.plugins.methods import find_method
from ocl_bench.runner.backbone_choice import unmet_need, usual_backbone
from ocl_bench.runner.lookups import Lookups
from ocl_bench.runner.request import Request, resolve
from ocl_bench.runner.tuned import UNTUNED, Tuning
from ocl_bench.runner.tuned_file import TunedFile
from ocl_bench.settings import as_assignments, setting_types, split_assignment
from ocl_bench.sweeps.suite import ALL, RunsBlock, Suite
from ocl_bench.tracks import load_track

if TYPE_CHECKING:
    from ocl_bench.contract import Method

MAX_RUNS = 100_000
_HINTS = {
    r"Bad value '\[": "To try several values of a setting, put it under grid, not under set.",
    r"Unknown \w+ '[^']*[,; ]": 'Several names are written as a list: ["a", "b"].',
    r"Unknown setting 'method\.": "Settings for only some methods go in a [[runs]] of their own.",
}


@dataclass(frozen=True)
class Configuration:
    """The flags of `ocl-bench run`, but for the seed and the device. Any process can resolve it."""

    method: str
    scenario: str
    track: str
    dataset: str | None
    backbone: str | None
    weights: str | None
    assignments: tuple[str, ...]
    zero_shot: tuple[str, ...] = ()
    tuning: Tuning = UNTUNED  # and not the file's path, since it may change during a sweep

    def resolve(
        self, device: str | None, lookups: Lookups | None = None, tuned: TunedFile | None = None
    ) -> Request:
        """Without a device, for a GPU that this machine need not have."""
        flags = {name: value for name, value in vars(self).items() if name != "tuning"}
        flags["assignments"] = (*self.tuning.assignments, *self.assignments)
        request = resolve(
            **flags, device=device, gpu_elsewhere=device is None, tuned=tuned, lookups=lookups
        )
        return request if tuned else replace(request, tuning=self.tuning)

    def __str__(self) -> str:
        named = (self.method, self.scenario, self.track, self.dataset, self.backbone, self.weights)
        targets = [f"zero-shot={','.join(self.zero_shot)}"] if self.zero_shot else []
        settings = dict(map(split_assignment, (*self.tuning.assignments, *self.assignments)))
        trials = [f"(tuned in {counted(n, 'trial')})"] if (n := self.tuning.trials) else []
        return " ".join([*filter(None, named), *as_assignments(settings), *targets, *trials])


class PlannedRun(NamedTuple):
    configuration: Configuration
    seed: int

    def with_defaults(self, request: Request) -> "PlannedRun":
        """With the dataset and the backbone that its track chooses."""
        backbone = None if request.method.cls.own_network else request.backbone.name
        named = replace(self.configuration, dataset=str(request.dataset), backbone=backbone)
        return self._replace(configuration=named)

    def __str__(self) -> str:
        return f"{self.configuration}, seed {self.seed}"


def plan_runs(suite: Suite, flags: RunsBlock) -> list[PlannedRun]:
    """In an order that depends only on the suite and `flags`, which override it."""
    look_up = Lookups()
    common, *own = (_anchored(b, suite.folder, look_up) for b in (suite.common, *suite.blocks))
    blocks = _with_methods(common, own, flags.methods, look_up)
    blocks = [b.overridden_by(flags.model_copy(update={"methods": None})) for b in blocks]
    runs: dict[PlannedRun, None] = {}
    for block in blocks:
        runs |= dict.fromkeys(_expanded(block, MAX_RUNS - len(runs), look_up))
    if not runs:
        raise UserError("No registered method fits this suite.")
    return list(runs)


def validate(
    runs: Sequence[PlannedRun], device: str | None, tuned: TunedFile | None = None
) -> dict[Configuration, Request]:
    """Refuse the whole sweep for one mistake, while its user is still there to mend it."""
    requests, problems, look_up = {}, dict[str, Configuration](), Lookups()
    for configuration in dict.fromkeys(run.configuration for run in runs):
        try:
            own = tuned and look_up(_file_for, configuration.method, tuned, look_up)
            requests[configuration] = request = configuration.resolve(device, look_up, own)
            look_up(require_dataset, str(request.dataset))
        except UserError as error:
            problems.setdefault(str(error), configuration)
    if problems:
        lines = [f"{configuration}: {problem}" for problem, configuration in problems.items()]
        text = "\n  ".join(["Some runs are not valid, so none was started.", *lines[:20]])
        hints = (hint for symptom, hint in _HINTS.items() if re.search(symptom, text))
        raise UserError("\n".join([text, *hints]))
    if tuned and not any(tuned.entries_of(each.method.name) for each in requests.values()):
        raise UserError(f"{tuned.name} has none of this sweep's methods. {tuned.contents}")
    return requests


def _file_for(method: str, tuned: TunedFile, look_up: Lookups) -> TunedFile | None:
    if tuned.entries_of(look_up(find_method, method).name):
        return tuned
    say(f"Warning: {tuned.name} has no settings for {method}, so it runs untuned.")
    return None


def shard_of(runs: Sequence[PlannedRun], shard: str) -> list[PlannedRun]:
    """Runs are dealt in turn, so that each shard gets its share of the slow methods."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.replace(" ", ""))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"--shard takes I/N, with I from 1 to N, as in 1/4. It got '{shard}'.")
    return list(runs[int(match[1]) - 1 :: int(match[2])])


def _with_methods(
    common: RunsBlock, own: list[RunsBlock], chosen: list[str] | None, look_up: Lookups
) -> list[RunsBlock]:
    """A chosen method runs in the blocks that name it. If none does, it runs in all of them."""
    blocks = [common.overridden_by(block) for block in own]
    if chosen is None:
        return blocks
    named = {method for block in blocks for method in block.methods or ()}
    spellings = {_identity(method): method for method in named}
    chosen = [spellings.get(_identity(method), method) for method in chosen]
    result = []
    for block, changes in zip(blocks, own, strict=True):
        if kept := [m for m in block.methods or () if m in chosen or ALL in chosen]:
            result.append(block.model_copy(update={"methods": kept}))
        newcomers = [method for method in chosen if method not in named and not block.exclusive]
        host = common.overridden_by(changes.for_other_methods())
        if ALL in newcomers:
            newcomers.remove(ALL)
            newcomers += [method for method in _fitting(host, look_up) if method not in named]
        if newcomers:
            if withheld := {*block.set, *block.grid} - {*host.set, *host.grid}:
                say(
                    f"The suite gives {min(withheld)} to {', '.join(block.methods or ())} alone, "
                    f"and not to {', '.join(newcomers)}."
                )
            result.append(host.model_copy(update={"methods": newcomers}))
    return result


def _identity(method: str) -> object:
    in_file = split_file_name(method)
    return (in_file[0].resolve(), in_file[1]) if in_file else method


def _expanded(block: RunsBlock, room: int, look_up: Lookups) -> Iterator[PlannedRun]:
    if not (block.track and block.methods and block.scenarios):
        lacking = next(key for key in ("track", "methods", "scenarios") if not getattr(block, key))
        raise UserError(
            f"The suite lacks '{lacking}'. It must stand at the top, above any [table], or in "
            "each [[runs]]."
        )
    methods = [m for n in block.methods for m in (_fitting(block, look_up) if n == ALL else [n])]
    datasets: Sequence[str | None] = block.datasets or (None,)
    backbones: Sequence[str | None] = block.backbones or (None,)
    seeds = block.seeds or look_up(load_track, block.track).seeds
    axes = (methods, block.scenarios, datasets, backbones)
    if math.prod(map(len, (*axes, seeds, *block.grid.values()))) > room:
        raise UserError(f"The suite has more than {MAX_RUNS:,} runs, the limit. Split it.")
    for method, scenario, dataset, backbone in product(*axes):
        for point in product(*block.grid.values()):
            settings = as_assignments(block.set | dict(zip(block.grid, point, strict=True)))
            named = (method, scenario, block.track, dataset, backbone, block.weights)
            configuration = Configuration(*named, tuple(settings), tuple(block.zero_shot or ()))
            yield from (PlannedRun(configuration, seed) for seed in seeds)


def _fitting(block: RunsBlock, look_up: Lookups) -> Iterator[str]:
    """The registered methods that have the block's settings, and can use its backbones."""
    given = {
        k.removeprefix("method.") for k in (*block.set, *block.grid) if k.startswith("method.")
    }
    for name in look_up(plugins_of, "method"):
        try:
            cls = look_up(find_method, name).cls
        except UserError as error:
            say(f"Leaving out {name}. {error}")
            continue
        required = {key for key, field in cls.Config.model_fields.items() if field.is_required()}
        if obstacle := _obstacle(cls, block, look_up):
            say(f"Leaving out {name}, which {obstacle}.")
        elif block.zero_shot and not cls.open_vocabulary:
            say(f"Leaving out {name}, which has no zero-shot accuracy.")
        elif lacking := given.difference(setting_types(cls.Config.accepting(()))):
            say(f"Leaving out {name}, which has no method.{min(lacking)}.")
        elif unset := required.difference(key.partition(".")[0] for key in given):
            say(f"Leaving out {name}, which needs a value for method.{min(unset)}.")
        else:
            yield name


def _obstacle(cls: "type[Method]", block: RunsBlock, look_up: Lookups) -> str | None:
    """Why the method cannot use the block's protocol, or one of its backbones."""
    if cls.needs_epochs and block.track:
        usual_epochs = look_up(load_track, block.track).protocol.get("epochs", 1)
        epochs = block.grid.get("protocol.epochs", [block.set.get("protocol.epochs", usual_epochs)])
        if "1" in map(str, epochs):
            return "needs several epochs on each task"
    if cls.own_network:
        return "has a network of its own" if block.backbones or block.weights else None
    usual = [usual_backbone(cls, look_up(load_track, block.track))] if block.track else []
    only = {cls._only_backbone(settings) for settings in _method_settings(block)}
    for name in block.backbones or usual:
        if others := only - {"", name}:
            return f"needs the backbone {min(others)}"
        if need := unmet_need(cls, look_up(find_backbone, name, block.weights)):
            return f"needs {need.what}"
    return None


def _method_settings(block: RunsBlock) -> Iterator[dict[str, object]]:
    """Points of the grid that between them have every value, since the whole grid may be huge."""
    values = {key: [value] for key, value in block.set.items()} | block.grid
    own = {k.removeprefix("method."): v for k, v in values.items() if k.startswith("method.")}
    for index in range(max(map(len, own.values()), default=1)):
        yield {key: options[index % len(options)] for key, options in own.items()}


def _anchored(block: RunsBlock, folder: Path, look_up: Lookups) -> RunsBlock:
    """A suite's relative paths start at its own folder."""

    def anchor(name: str, registered: Collection[str]) -> str:
        in_file = split_file_name(name)
        is_path = in_file or name.startswith(".") or (folder / name).exists()
        if name in registered or name.startswith("~") or not is_path:
            return name
        return name if folder == Path() else str((folder / name).absolute())

    registered = {
        "methods": {ALL, *look_up(plugins_of, "method")},
        "datasets": {*look_up(declared_names), *look_up(stored_names)},
        "backbones": set(BACKBONES),
    }
    registered["zero_shot"] = registered["datasets"]
    changes: dict[str, object] = {
        key: [anchor(name, names) for name in getattr(block, key)]
        for key, names in registered.items()
        if getattr(block, key)
    }
    return block.model_copy(
        update=changes | {"weights": block.weights and anchor(block.weights, DRAWN)}
    )
