"""A method's attributes as tensors and plain values, and back again.

The result is a table with a node for each object, so objects that were shared stay shared: an
optimiser still holds its model's parameters. Unlike a pickle, it loads with `weights_only=True`.
It is restored into a newly constructed method, in place wherever that has a matching object, so
that the hooks and closures which its constructor made keep working.
"""

import copy
import random
import re
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import reduce
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocl_bench.contract.images import Images, ImageSource
from ocl_bench.settings import Settings

Node = tuple[Any, ...]  # its kind, then its contents; other nodes are given by their numbers

_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.Size)
_CONSTANT = (type, FunctionType, BuiltinFunctionType, ModuleType, Settings)
_CONTAINERS = (dict, list, set, deque)
_MISSING = object()


class StateError(ValueError):
    """Something that a method holds cannot be saved or restored."""

    place = ""  # the way to it from the method, such as .logs[0]

    def __str__(self) -> str:
        place = re.sub(r"\._modules\['(\w+)'\]", r".\1", self.place)  # as its author spells it
        return super().__str__() + (f" in self{place}" if place else "")


class Recorder:
    def __init__(self, shared: Mapping[str, object], stream: ImageSource | None) -> None:
        """`shared` objects belong to the harness, and are saved as their names."""
        self._names, self._stream = {id(value): name for name, value in shared.items()}, stream
        self._visited: dict[int, tuple[int, object]] = {}  # kept alive, so that no id is reused
        self.nodes: list[Node] = []

    def add(self, value: object) -> int:
        """The number of the value's node."""
        if id(value) not in self._visited:
            number = len(self.nodes)
            self._visited[id(value)] = number, value
            self.nodes.append(())
            self.nodes[number] = self._describe(value)
        return self._visited[id(value)][0]

    def _add_part(self, value: object, step: str, key: object) -> int:
        try:
            return self.add(value)
        except StateError as error:
            error.place = step.format(key) + error.place
            raise

    def _describe(self, value: Any) -> Node:
        add, kind = self.add, type(value)
        if id(value) in self._names:
            return "shared", self._names[id(value)]
        if kind in _PLAIN:
            return "plain", value
        if isinstance(value, torch.device):
            return "device", value.type
        if isinstance(value, Tensor):
            gradient = add(value.grad if value.is_leaf else None)
            trains = value.requires_grad and value.is_leaf
            return "tensor", value.detach(), isinstance(value, nn.Parameter), trains, gradient
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            data = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
            return "numpy", data, value.dtype.str, value.shape, isinstance(value, np.generic)
        if kind is Images:  # augmented ones are ordinary objects, which hold their plain ones
            if value._source is not self._stream:
                raise StateError("it holds test images")
            return "images", value._rows.clone()  # a view would save the whole stream
        if isinstance(value, torch.Generator):
            return "generator", add(value.device), value.get_state()
        if kind is random.Random:
            return "python generator", add(value.getstate())
        if kind is np.random.RandomState:
            return "numpy generator", add(kind), add(value.get_state(legacy=False))
        if kind is np.random.Generator:
            return "numpy generator", add(kind), add(value.bit_generator.state)
        if isinstance(value, MethodType):
            return "bound", add(value.__func__), add(value.__self__)
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
            cells = [add(cell.cell_contents) for cell in value.__closure__ or ()]
            return "closure", _identity(value), cells, add(value.__defaults__)
        if isinstance(value, _CONSTANT):
            with suppress(StateError):
                if _find(_name_of(value)) is value:
                    return "imported", _name_of(value)
            return "constructed", _identity(value)
        if isinstance(value, Enum):
            return "enum", _name_of(kind), value.name
        if isinstance(value, tuple | frozenset):
            return "immutable", _name_of(kind), [add(item) for item in value]
        if not isinstance(value, _CONTAINERS) and not _is_its_attributes(kind):
            raise StateError(f"it holds a {kind.__module__}.{kind.__qualname__}")
        return self._object(value)

    def _object(self, value: Any) -> Node:
        items: list[Any] = []
        if isinstance(value, dict):
            items = [(self.add(k), self._add_part(item, "[{!r}]", k)) for k, item in value.items()]
        elif isinstance(value, _CONTAINERS):
            items = [self._add_part(item, "[{}]", place) for place, item in enumerate(value)]
        attributes = {
            name: self._add_part(item, ".{}", name)
            for name, item in getattr(value, "__dict__", {}).items()
            # A scheduler wraps its optimiser's step, only so that it can give a warning.
            if not (isinstance(item, FunctionType) and hasattr(item, "_wrapped_by_lr_sched"))
        }
        option: object = value.maxlen if isinstance(value, deque) else None
        option = value.default_factory if isinstance(value, defaultdict) else option
        return "object", _name_of(type(value)), items, attributes, self.add(option)


class Restorer:
    def __init__(
        self,
        nodes: list[Node],
        shared: Mapping[str, object],
        stream: ImageSource | None,
        device: torch.device,
    ) -> None:
        self._nodes = copy.deepcopy(nodes)  # as a whole, so that views still share their storage
        self._shared, self._stream, self._device = shared, stream, device
        self._restored: dict[int, Any] = {}
        # Two attributes that began as one object may have parted since, so each is reused once.
        self._taken = {id(value) for value in shared.values()}

    def restore(self, number: int, current: Any = _MISSING) -> Any:
        """The value of a node. `current` stands in its place in the new method."""
        if number not in self._restored:
            self._restored[number] = self._build(number, current)
        return self._restored[number]

    def _build(self, number: int, current: Any) -> Any:
        match self._nodes[number]:
            case "shared", name:
                return self._shared[name]
            case "plain", value:
                return value
            case "device", kind:
                return torch.device("cpu") if kind == "cpu" else self._device
            case "tensor", data, is_parameter, trains, gradient:
                tensor = nn.Parameter(data, trains) if is_parameter else data
                if type(current) is type(tensor) and current.is_leaf and self._take(current):
                    tensor, current.data = current, data
                tensor.requires_grad_(trains).grad = self.restore(gradient)
                return tensor
            case "numpy", data, dtype, shape, is_scalar:
                array = np.frombuffer(data.numpy().tobytes(), dtype).reshape(shape).copy()
                return array[()] if is_scalar else array
            case "images", rows:
                assert self._stream is not None
                return Images(self._stream, rows)
            case "generator", device, state:
                return torch.Generator(self.restore(device)).set_state(state)
            case "python generator", state:
                generator = random.Random()
                generator.setstate(self.restore(state))
                return generator
            case "numpy generator", kind, state:
                bits = getattr(np.random, self.restore(state)["bit_generator"])()
                bits.state = self.restore(state)
                drawing = self.restore(kind)(bits)
                if isinstance(drawing, np.random.RandomState):  # it also holds a spare normal draw
                    drawing.set_state(self.restore(state))
                return drawing
            case "bound", function, owner:
                function = self.restore(function, getattr(current, "__func__", _MISSING))
                return MethodType(function, self.restore(owner))
            case "imported", name:
                return _find(name)
            case "constructed", identity:
                return _as_constructed(current, identity)
            case "closure", identity, cells, defaults:
                function = self._restored[number] = _as_constructed(current, identity)
                if not self._take(function):
                    raise StateError(f"it holds more of {identity} than its constructor makes")
                for cell, content in zip(function.__closure__ or (), cells, strict=True):
                    cell.cell_contents = self.restore(content, cell.cell_contents)
                function.__defaults__ = self.restore(defaults, function.__defaults__)
                return function
            case "enum", name, member:
                return _find(name)[member]
            case "immutable", name, numbers:
                items, kind = self._items(numbers, current), _find(name)
                return (tuple if issubclass(kind, tuple) else frozenset).__new__(kind, items)
            case "object", name, items, attributes, option:
                return self._object(number, current, name, items, attributes, self.restore(option))
        raise StateError(f"it holds something unknown, {self._nodes[number][0]}")

    def _object(
        self,
        number: int,
        current: Any,
        name: str,
        items: list[Any],
        attributes: dict[str, int],
        option: Any,
    ) -> Any:
        kind: Any = type(current) if _name_of(type(current)) == name else _find(name)
        reusable = type(current) is kind and self._take(current)
        target = self._restored[number] = current if reusable else kind.__new__(kind)
        if isinstance(target, dict):
            keys, before = [self.restore(key) for key, _ in items], dict(target)
            if len(keys) == len(before) and not before.keys() & keys:  # torch renumbers hooks
                before = dict(zip(keys, before.values(), strict=True))
            target.clear()
            for key, (_, item) in zip(keys, items, strict=True):
                target[key] = self.restore(item, before.get(key, _MISSING))
        elif isinstance(target, _CONTAINERS):
            base: Any = next(base for base in _CONTAINERS if isinstance(target, base))
            base.__init__(target, self._items(items, target), *([option] if base is deque else []))
        if isinstance(target, defaultdict):
            target.default_factory = option
        if hasattr(target, "__dict__"):
            held = vars(target)
            values = {n: self.restore(a, held.get(n, _MISSING)) for n, a in attributes.items()}
            held.clear()
            held.update(values)
        return target

    def _items(self, numbers: list[int], current: Any) -> list[Any]:
        held = dict(enumerate(current)) if isinstance(current, list | tuple | deque) else {}
        return [self.restore(n, held.get(place, _MISSING)) for place, n in enumerate(numbers)]

    def _take(self, value: object) -> bool:
        free = id(value) not in self._taken
        self._taken.add(id(value))
        return free


class _Ordinary:
    pass


def _is_its_attributes(kind: type) -> bool:
    """False for a class with slots or with fields written in C, which `__dict__` does not show."""
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return not has_slots and kind.__basicsize__ == _Ordinary.__basicsize__ and kind is not object


def _as_constructed(current: Any, identity: str) -> Any:
    """Code and settings are not saved, so the new method must have made the same ones."""
    if _identity(current) != identity:
        raise StateError(f"it holds {identity}, which its constructor does not make")
    return current


def _identity(value: Any) -> str:
    if isinstance(value, Settings):
        return value.model_dump_json()
    line = f", line {value.__code__.co_firstlineno}" if isinstance(value, FunctionType) else ""
    return _name_of(value) + line


def _name_of(code: Any) -> str:
    if isinstance(code, ModuleType):
        return f"{code.__name__}:"
    return f"{getattr(code, '__module__', None)}:{getattr(code, '__qualname__', type(code))}"


def _find(name: str) -> Any:
    """Only among what is imported already, so that a file cannot choose code to run."""
    module, _, path = name.partition(":")
    try:
        return reduce(getattr, filter(None, path.split(".")), sys.modules[module])
    except (KeyError, AttributeError):
        raise StateError(f"it holds {path}, which its constructor does not make") from None
