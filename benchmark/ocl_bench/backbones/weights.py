"""Where a backbone's weights come from, and what to say when they cannot be had."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ocl_bench.errors import UserError, briefly

Weights = Path | Literal["published", "random"]


@contextmanager
def loading(name: str, weights: Weights) -> Iterator[None]:
    """Explain a failure to get weights. Nothing ever stands in for them."""
    try:
        yield
    except UserError:
        raise
    # The libraries pass on whatever their HTTP client, unpickler or file format raises.
    except Exception as error:
        if isinstance(weights, Path):
            raise UserError(
                f"{weights} does not hold weights for '{name}': {briefly(error)}."
            ) from error
        raise UserError(
            f"Cannot fetch the weights of '{name}': {briefly(error)}.\n"
            "You can:\n"
            "  - check the connection to huggingface.co (a mirror goes in HF_ENDPOINT);\n"
            "  - download them elsewhere and pass --weights PATH;\n"
            "  - choose another --backbone, or --track lite, whose models need only 88 MB."
        ) from error
