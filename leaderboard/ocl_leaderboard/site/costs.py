"""Which counts of FLOPs a page shows. Counts of two kinds never share a column or a ratio."""

from collections.abc import Sequence
from typing import NamedTuple

from ocl_leaderboard.boards import Board, Row


class Flops(NamedTuple):
    field: str  # of a run
    key: str  # in a page's address and data
    title: str
    remark: str = ""

    @property
    def name(self) -> str:
        """Within a sentence."""
        return self.title[0].lower() + self.title[1:]

    def of(self, row: Row) -> float | None:
        return row.known_cost(self.field)


TRAINING = Flops("train_flops", "training", "Training FLOPs")
EVALUATION = Flops("eval_flops", "evaluation", "Evaluation FLOPs")
BACKBONE = Flops("backbone_flops", "flops", "Backbone FLOPs", "training and evaluation")


def flops_shown(rows: Sequence[Row]) -> list[Flops]:
    """The backbone's count is shown only for the sake of rows that have no other."""
    known = [TRAINING.of(row) is not None for row in rows]
    return [TRAINING, EVALUATION] * any(known) + [BACKBONE] * (not all(known))


def flops_of_each_run(row: Row) -> list[Flops]:
    known = [run.train_flops is not None for run in row.runs]
    return [TRAINING, EVALUATION] * any(known) + [BACKBONE] * (not all(known))


def relative_cost(board: Board, leader: Row) -> str:
    kind = flops_shown([leader])[0]
    ours, costs = (
        kind.of(leader),
        [cost for row in board.ranks if (cost := kind.of(row)) is not None],
    )
    if ours is None or len(costs) == 1:
        return ""
    unknown = len(board.ranks) - len(costs)
    caveat = f" That count is unknown for {unknown} of the ranked rows." * (unknown > 0)
    if ours == min(costs):
        return f"No ranked row takes fewer {kind.name}.{caveat}"
    ratio = ours / min(filter(None, costs))
    rival = "ranked row" if all(costs) else "ranked row that trains"
    if ratio == 1:
        return f"No {rival} takes fewer {kind.name}.{caveat}"
    times = f"{ratio:,.{2 if ratio < 1.1 else 1}f}"
    return f"{times} times the {kind.name} of the cheapest {rival}.{caveat}"
