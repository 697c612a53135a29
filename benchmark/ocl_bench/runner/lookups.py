"""Look each name up once. That reads the disk, and a suite repeats its names thousands of times."""

from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

from ocl_bench.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")


class Lookups:
    """Remembers refusals too. It lives for one command, so it never outlasts an edit for long."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def __call__(self, find: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.once((find, args, *kwargs.items()), lambda: find(*args, **kwargs))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            try:
                self._made[key] = make()
            except UserError as error:
                self._made[key] = error
        if isinstance(self._made[key], UserError):
            raise UserError(str(self._made[key])) from self._made[key].__cause__
        made: T = self._made[key]
        return made
