"""A benchmark suite and leaderboard harness for online continual learning.

The names in `__all__` are the public API. They load on first use, so that commands which need no
torch do not wait for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ocl_bench.contract import Batch, Context, Images, Method

__all__ = ["Batch", "Context", "Images", "Method"]

if not TYPE_CHECKING:  # a type checker would take this as leave to import any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("ocl_bench.contract"), name)
