"""What a method implements, and all that it is given."""

from ocl_bench.contract.batch import Batch
from ocl_bench.contract.context import Context
from ocl_bench.contract.images import Images
from ocl_bench.contract.method import Method

__all__ = ["Batch", "Context", "Images", "Method"]
