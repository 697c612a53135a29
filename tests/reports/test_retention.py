"""Zero-shot accuracies in reports."""

import json
from pathlib import Path

import pytest

import invented
from invented import runs
from ocl_leaderboard.boards import boards_of
from ocl_leaderboard.retention import retention_table, retention_versus_table
from ocl_leaderboard.runs import Retention


def texts(table):
    return [table.header, *([cell.text for cell in line] for line in table.lines)]


def scored(name, *by_seed, frozen=60):
    return [
        run
        for seed, scores in enumerate(by_seed, start=1)
        for run in runs(
            name, [50], first_seed=seed, zero_shot={k: (v, frozen) for k, v in scores.items()}
        )
    ]


def test_each_row_stands_below_its_frozen_model_and_an_average_needs_every_dataset():
    [board] = boards_of(
        scored("a", {"x": 50, "y": 40}, {"x": 54, "y": 48}, {"x": 52})
        + scored("b", {"x": 49, "y": 30}, {"x": 52, "y": 40})
        + scored("c", {"x": 10}, frozen=20)
        + runs("er", [1])
    )
    assert texts(retention_table(board)) == [
        ["Method", "Backbone", "n", "x", "y", "Average"],
        ["frozen model", "dinov2_s", "-", "60.00", "60.00", "60.00"],
        ["a", "dinov2_s", "2-3", "52.00 ± 2.00", "44.00 ± 5.66", "48.00 ± 4.24"],
        ["b", "dinov2_s", "2", "50.50 ± 2.12", "35.00 ± 7.07", "42.75 ± 4.60"],
        ["frozen model", "dinov2_s", "-", "20.00", "-", "-"],
        ["c", "dinov2_s", "1", "10.00", "-", "-"],
    ]
    b, c = texts(retention_versus_table(board, board.rows[0]))[1:]
    assert (b[2:5], c[2:7]) == (["2", "-1.50", "[-8.46, +5.46]"], ["1", "-40.00", "-", "-", "-"])


def test_the_errors_of_independent_datasets_add_up_in_their_average():
    def margins(**options):
        scores = {"x": (50, 60), "y": (50, 60)}
        [board] = boards_of(r for n in "ab" for r in runs(n, [1, 2], zero_shot=scores, **options))
        first, second = board.rows
        x, y = (test.fingerprint for test in first.first.zero_shot)
        return [first.minus(second, Retention(each)).interval[1] for each in [(x,), (x, y)]]

    # A standard error of 5 for each run, and the two images that every interval adds.
    expected = [1.96 * (10**2 + 2) ** 0.5, 1.96 * (10**2 / 2 + 2 / 4) ** 0.5]
    assert margins(older=True) == pytest.approx(expected, abs=0.01)


def test_a_run_made_again_for_other_datasets_counts_once_and_keeps_its_first_scores(cli):
    results = Path("results")
    invented.write(results, seeds=[1], skill=0.2)
    invented.write(results, seeds=[1], skill=0.9, zero_shot={"x": (5, 6)})  # as on a GPU
    invented.write(results, seeds=[1], skill=0.9, zero_shot={"y": (7, 8)})
    result = cli("report", "--runs", "--format=json")
    [run] = json.loads(result.stdout)
    assert (run["a_last"] < 30, result.stderr) == (True, "")
    assert {t["dataset"]: (t["accuracy"], t["frozen"]) for t in run["zero_shot"]} == {
        "x": (5, 6),
        "y": (7, 8),
    }
