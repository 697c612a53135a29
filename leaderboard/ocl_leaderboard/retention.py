"""A board's zero-shot accuracies after the stream, beside those of the frozen model."""

from collections import Counter
from collections.abc import Iterable

from ocl_leaderboard.boards import Board, Row, grouped
from ocl_leaderboard.runs import Retention, ZeroShot
from ocl_leaderboard.tables import Cell, Table, count_cell, difference_cells, name_cells
from ocl_leaderboard.text import percent


def targets_of(rows: Iterable[Row]) -> list[ZeroShot]:
    """A test of each dataset that any of their runs has."""
    tests = (test for row in rows for run in row.runs for test in run.zero_shot)
    return [each[0] for each in grouped(tests, lambda test: test.fingerprint)]


def retention_table(board: Board, rows: Iterable[Row] | None = None) -> Table | None:
    tested = [row for row in rows or board.rows if targets_of([row])]
    if not tested:
        return None
    measures = _measures(tested)
    lines = []
    for sharing in grouped(tested, lambda row: (row.first.backbone, *_frozen_cells(row, measures))):
        first = sharing[0]
        frozen = [Cell("frozen model"), Cell(first.first.backbone), Cell("-")]
        lines.append([*frozen, *_frozen_cells(first, measures)])
        for row in sharing:
            count = count_cell(len(row.values(each)) for _, each in measures)
            scores = [Cell(str(row.spread(each) or "-")) for _, each in measures]
            lines.append([*name_cells(row), count, *scores])
    notes = [
        "Top-1 accuracy after the stream, with only each dataset's own class names competing. "
        "A frozen model is the pretrained one of the rows below it."
    ]
    notes += [
        f"{test.dataset} is not the official data."
        for test in targets_of(tested)
        if not test.is_official_data
    ]
    header = ["Method", "Backbone", "n", *(title for title, _ in measures)]
    return Table(f"{board.title}: zero-shot afterwards", header, lines, notes)


def retention_versus_table(board: Board, base: Row) -> Table | None:
    measures = _measures([base])
    others = [row for row in board.rows if row is not base]
    gaps = {row: [row.minus(base, each) for _, each in measures] for row in others}
    cells, notes = difference_cells(gaps)
    lines = []
    for row, differences in gaps.items():
        if pairs := [each.pairs for each in differences if each]:
            lines.append([*name_cells(row), count_cell(pairs), *cells[row]])
    header = ["Method", "Backbone", "Pairs"]
    header += [title for name, _ in measures for title in (f"{name} diff", "95% interval")]
    title, note = f"{board.title}: zero-shot against {base.name}", f"Each row minus {base.name}."
    return Table(title, header, lines, [note, *notes], columns_together=2) if lines else None


def _measures(rows: list[Row]) -> list[tuple[str, Retention]]:
    targets = targets_of(rows)
    uses = Counter(test.dataset for test in targets)
    measures = [
        (
            test.dataset + (f" ({test.fingerprint[:8]})" if uses[test.dataset] > 1 else ""),
            Retention((test.fingerprint,)),
        )
        for test in targets
    ]
    average = ("Average", Retention(tuple(test.fingerprint for test in targets)))
    return [*measures, average] if len(targets) > 1 else measures


def _frozen_cells(row: Row, measures: list[tuple[str, Retention]]) -> list[Cell]:
    spreads = (row.spread(each._replace(frozen=True)) for _, each in measures)
    return [Cell(percent(spread.mean if spread else None)) for spread in spreads]
