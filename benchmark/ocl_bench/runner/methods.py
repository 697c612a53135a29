"""Find methods. Built-in ones and plugins alike come through the entry-point group."""

import inspect
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from ocl_bench.errors import UserError, briefly, look_up
from ocl_bench.runner.plugin_source import source_hash

if TYPE_CHECKING:
    from ocl_bench.contract import Method

GROUP = "ocl_bench.methods"


@dataclass(frozen=True)
class RegisteredMethod:
    name: str
    cls: "type[Method]"
    source_hash: str | None  # None for built-in methods, whose `version` stands for their code


def method_entries() -> dict[str, list[EntryPoint]]:
    entries = defaultdict(list)
    for entry in entry_points(group=GROUP):
        entries[entry.name].append(entry)
    return dict(sorted(entries.items()))


def find_method(name: str) -> RegisteredMethod:
    entry, *rivals = look_up("method", name, method_entries())
    if rivals:
        packages = " and ".join(sorted(map(_package, (entry, *rivals))))
        raise UserError(f"The packages {packages} both register '{name}'. Rename or uninstall one.")

    from ocl_bench.contract import Method  # only now, because it imports torch

    origin = f"The method '{name}' of the package {_package(entry)}"
    try:
        cls = entry.load()
    except Exception as error:  # a plugin's import can raise anything
        reason = f"{type(error).__name__}: {briefly(error)}"
        raise UserError(f"{origin} failed to import: {reason}.") from error
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise UserError(f"{origin} is not a subclass of ocl_bench.Method.")
    if not (isinstance(cls.Config, type) and issubclass(cls.Config, Method.Config)):
        raise UserError(f"{origin} must declare its settings as `class Config(Method.Config)`.")
    if inspect.isabstract(cls):
        raise UserError(f"{origin} lacks {' and '.join(sorted(cls.__abstractmethods__))}.")
    is_built_in = _package(entry) == "ocl-bench"
    return RegisteredMethod(name, cls, None if is_built_in else source_hash(entry, cls))


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
