"""A method that names blocks says before training when the backbone lacks them."""

from ocl_bench.contract import Context
from ocl_bench.errors import UserError


def require_block(context: Context, block: int, user: str) -> None:
    depth = context.backbone.image.depth
    if block >= depth:
        raise UserError(
            f"{user} needs block {block}, and this backbone's blocks are 0 to {depth - 1}. "
            "Choose a deeper --backbone."
        )
