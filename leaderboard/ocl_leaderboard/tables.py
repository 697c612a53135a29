"""The one table model behind the terminal, Markdown and LaTeX, and a board's tables in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ocl_leaderboard.boards import Board, Row
from ocl_leaderboard.runs import HEADLINE_METRICS, METRICS
from ocl_leaderboard.statistics import Difference
from ocl_leaderboard.text import percent, seed_list, signed

TIED = "†"


class Cell(NamedTuple):
    text: str
    place: int = 0  # 1 for a column's best, 2 for its second best
    mark: str = ""  # that a note explains


class Span(NamedTuple):
    title: str
    columns: int


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    lines: list[list[Cell]]
    notes: list[str]
    name_columns: int = 2  # the leading columns, that hold names; the rest hold numbers
    spans: list[Span] = field(default_factory=list)  # headings above the columns of numbers
    spare: list[str] = field(default_factory=list)  # the columns to give up for room, in order
    columns_together: int = 1  # of numbers after the first, should the table be folded


def board_table(board: Board, metrics: Sequence[str]) -> Table:
    scores = score_cells(board, metrics)
    lines = [
        [*name_cells(row), Cell(str(len(row.runs))), *scores[row], Cell(_rank(board, row))]
        for row in board.rows
    ]
    header = ["Method", "Backbone", "n", *(METRICS[metric] for metric in metrics), "Rank"]
    spare = [METRICS[metric] for metric in reversed(metrics[2:])]
    return Table(board.title, header, lines, board_notes(board) + rank_notes(board), spare=spare)


def runs_table(board: Board, metrics: Sequence[str]) -> Table:
    lines = [
        [*name_cells(row), Cell(str(run.seed)), *(Cell(percent(getattr(run, m))) for m in metrics)]
        for row in board.rows
        for run in row.runs
    ]
    header = ["Method", "Backbone", "Seed", *(METRICS[metric] for metric in metrics)]
    return Table(board.title, header, lines, board_notes(board))


def versus_table(board: Board, base: Row, metrics: Sequence[str] = HEADLINE_METRICS) -> Table:
    lines = []
    for row in board.rows:
        if row is not base:
            cells = [cell for m in metrics for cell in difference_cells(row.minus(base, m))]
            lines.append([*name_cells(row), Cell(str(common_seeds(row, base))), *cells])
    header = ["Method", "Backbone", "Pairs"]
    header += [title for m in metrics for title in (f"{METRICS[m]} diff", "95% interval")]
    note = (
        f"Each row minus {base.name}, in points, as a mean over the seeds that both have. "
        "Where an interval holds 0, the data do not establish a difference."
    )
    return Table(f"{board.title}: against {base.name}", header, lines, [note], spare=["Backbone"])


def common_seeds(row: Row, base: Row) -> int:
    difference = row.minus(base, "a_last")  # every run has it
    return difference.pairs if difference else 0


def score_cells(board: Board, metrics: Sequence[str]) -> dict[Row, list[Cell]]:
    """Only ranked rows take a place."""
    cells: dict[Row, list[Cell]] = {row: [] for row in board.rows}
    for metric in metrics:
        merits = [board.merit(row, metric) if row in board.ranks else None for row in board.rows]
        for row, place in zip(board.rows, places_of(merits), strict=True):
            cells[row].append(Cell(str(row.scores.get(metric, "-")), place))
    return cells


def places_of(merits: Sequence[float | None]) -> list[int]:
    """Each one's `Cell.place`. Those that are shown as equal take the same, and one alone none."""
    shown = [None if merit is None else float(percent(merit)) for merit in merits]
    known = [each for each in shown if each is not None]
    best = sorted(set(known), reverse=True)[:2] if len(known) > 1 else []
    return [best.index(each) + 1 if each in best else 0 for each in shown]


def board_notes(board: Board) -> list[str]:
    notes = [*board.notes, f"Data fingerprint {board.named_by.dataset_fingerprint[:16]}."]
    if any(row.first.is_reference for row in board.rows):
        notes.append("A reference trains on the same samples shuffled, and has only A_last.")
    if any(not (run.curve or run.is_reference) for row in board.rows for run in row.runs):
        notes.append("The stream is too short for a periodic evaluation, so A_auc is A_last.")
    if len({tuple(run.stream for run in row.runs) for row in board.rows}) > 1:
        notes.append("Rows differ in their seeds, and so in their streams: compare with care.")
    return notes


def rank_notes(board: Board, unranked: str = "Unranked:") -> list[str]:
    notes = []
    if board.tied:
        test = (
            "one seed cannot tell a difference from chance"
            if all(len(row.runs) == 1 for row in board.tied)
            else "paired over seeds, 95% interval"
        )
        notes.append(f"{TIED} Not separated from the leader in {METRICS[board.metric]} ({test}).")
    if len(board.ranks) > 1 and any(len(row.runs) > len(board.shared) > 0 for row in board.ranks):
        seeds = seed_list(seed for seed, _ in board.shared)
        notes.append(f"Ranks go by the mean over {seeds}, which all ranked rows have.")
    if any(row.missing_seeds and not row.first.is_reference for row in board.rows):
        notes.append(f"{unranked} lacks some of the track's {seed_list(board.seeds)}.")
    return notes


def count_cell(counts: Iterable[int]) -> Cell:
    """For a line whose figures may rest on different numbers of runs."""
    some = sorted(set(counts) - {0})
    return Cell("-".join(map(str, dict.fromkeys(some[:1] + some[-1:]))) or "-")


def name_cells(row: Row) -> list[Cell]:
    return [Cell(str(row.label)), Cell(row.first.backbone)]


def _rank(board: Board, row: Row) -> str:
    if row not in board.ranks:
        return "unranked" if row.missing_seeds and not row.first.is_reference else "-"
    return f"{TIED} " * (row in board.tied) + str(board.ranks[row])


def difference_cells(difference: Difference | None) -> list[Cell]:
    if difference is None:
        return [Cell("-"), Cell("-")]
    return [Cell(signed(difference.mean)), Cell(difference.interval_text)]
