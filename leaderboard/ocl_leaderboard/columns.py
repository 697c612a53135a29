"""Runs and rows as the unrounded fields of CSV, JSON and `load_results`.

Programs count on these names, on their places and on the order of the lines. Only append.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ocl_leaderboard.boards import Board, Row
from ocl_leaderboard.retention import targets_of
from ocl_leaderboard.runs import METRICS, ROW_IDENTITY, Retention, Run
from ocl_leaderboard.tables import common_seeds

Fields = dict[str, Any]

_BOARD_FIELDS = ["track", "dataset", "scenario", "board_settings", "dataset_fingerprint"]


def run_fields(run: Run) -> Fields:
    fields = {name: value for name, value in vars(run).items() if name != "details"}
    return fields | {"zero_shot": [test._asdict() for test in run.zero_shot]}


def each_run(boards: Iterable[Board]) -> list[Fields]:
    runs = [run for board in boards for row in board.rows for run in row.runs]
    runs.sort(key=lambda run: (run.board, run.method, run.seed, run.id))
    return list(map(run_fields, runs))


def each_row(boards: Iterable[Board], bases: Mapping[Board, Row] | None = None) -> Iterator[Fields]:
    """Best A_auc first, ranked or not. With `bases`, each row is compared with its board's."""
    for board in boards:
        for row in sorted(board.rows, key=_by_a_auc):
            yield _row_fields(board, row) | (_versus_fields(row, bases.get(board)) if bases else {})


def _by_a_auc(row: Row) -> tuple[float, str]:
    score = row.scores.get("a_auc")
    return -score.mean if score else float("inf"), str(row.label)


def _row_fields(board: Board, row: Row) -> Fields:
    scores: Fields = {}
    for metric in METRICS:
        scores[f"{metric}_mean"], scores[f"{metric}_std"] = row.scores.get(metric, (None, None))
    is_ranked = row in board.ranks
    return {
        **_of(row.first, "board", "method", *ROW_IDENTITY, "settings", "backbone"),
        **_of(board.named_by, *_BOARD_FIELDS),
        "n": len(row.runs),
        "seeds": row.seeds,
        **scores,
        "label": str(row.label),
        **_of(row.first, "split", "uses_boundaries", "is_reference"),
        "rank": board.ranks.get(row),
        "tied_with_leader": row is board.leader or row in board.tied if is_ranked else None,
        "missing_seeds": row.missing_seeds,
        "family": row.family,
        "buffer_size": row.buffer_size,
        **{f"{cost}_mean": row.cost(cost) for cost in ("backbone_flops", "stored_bytes")},
        "ranked_by": board.metric,
        "zero_shot": list(_zero_shot_fields(row)),
    }


def _zero_shot_fields(row: Row) -> Iterator[Fields]:
    for test in targets_of([row]):
        learned, frozen = (Retention((test.fingerprint,), is_frozen) for is_frozen in (False, True))
        spread, before = row.spread(learned), row.spread(frozen)
        assert spread is not None
        assert before is not None
        named = {"dataset": test.dataset, "fingerprint": test.fingerprint}
        yield named | {"n": len(row.values(learned)), **spread._asdict(), "frozen": before.mean}


def _versus_fields(row: Row, base: Row | None) -> Fields:
    fields: Fields = {
        "versus": base.name if base else None,
        "pairs": common_seeds(row, base) if base else 0,
    }
    for metric in METRICS:
        difference = row.minus(base, metric) if base else None
        low, high = (difference and difference.interval) or (None, None)
        fields[f"{metric}_diff"] = difference.mean if difference else None
        fields[f"{metric}_diff_low"], fields[f"{metric}_diff_high"] = low, high
    return fields


def _of(run: Run, *names: str) -> Fields:
    return {name: getattr(run, name) for name in names}
