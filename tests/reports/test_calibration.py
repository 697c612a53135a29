"""How often intervals and tie marks are right, in simulations where the truth is known.

With `-s`, the tests print the figures that docs/reports.md quotes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

from invented import runs
from ocl_bench.records.jackknife import error_bound, jackknife
from ocl_bench.records.record import JACKKNIFE_GROUPS, Counts, Evaluation
from ocl_leaderboard.boards import boards_of
from ocl_leaderboard.differences import paired
from ocl_leaderboard.runs import ImageError, Score
from ocl_leaderboard.site.verdict import verdict_of


class Methods(NamedTuple):
    """Each is right on half of its uncertain images, on average. On the others, all agree."""

    steady: float  # the share of images on which a method has its own answer, in every seed
    loose: float = 0  # the share on which each run has its own answer
    seed_effect: float = 0  # the deviation between runs of the chance on those


KINDS = {
    "order-independent": Methods(0.4),
    "few disagreements": Methods(0.02),
    "few and unsteady": Methods(0.005, 0.02),
    "unsteady answers": Methods(0, 0.4),
    "mixed": Methods(0.3, 0.1, 0.05),
    "seed-dominated": Methods(0.01, 0.4, 0.12),
}


def right_answers(kind, images, seeds, trials, *, methods=2, lead=0.0, calm_first=False):
    """[trials, methods, seeds, groups]. The first method is better by `lead` points."""
    random, (steady, loose, effect) = np.random.RandomState([images, seeds, methods]), kind
    agreed = 1 - steady - loose
    shares = [0.6 * agreed, steady, loose, 0.4 * agreed]
    sizes = random.multinomial(images // JACKKNIFE_GROUPS, shares, (trials, 1, 1, JACKKNIFE_GROUPS))
    chance = np.full((methods, 1, 1), 0.5)
    chance[:2] += np.reshape([1, -1], (2, 1, 1)) * lead / 200 / (steady + loose)
    luck = random.normal(0, effect, (trials, methods, seeds, 1))
    luck[:, 0] *= not calm_first
    own = random.binomial(sizes[..., 1], chance)
    return sizes[..., 0] + own + random.binomial(sizes[..., 2], (chance + luck).clip(0, 1))


def scores_of(right, images, *, older=False):
    """For each method, its scores by seed, from one trial's [methods, seeds, groups]."""
    correct = right.sum(-1, keepdims=True)
    shifts = (
        100 * (correct - right) / (images - images // JACKKNIFE_GROUPS) - 100 * correct / images
    )

    def score(count, its_shifts):
        bound = error_bound(Counts(correct=[count], total=[images])) if older else np.nan
        return Score(
            100 * count / images, ImageError(() if older else its_shifts, bound, 100 / images)
        )

    lines = zip(correct[..., 0].tolist(), shifts, strict=True)
    return [dict(enumerate(map(score, *line))) for line in lines]


def signs(trials, images, **options):
    return np.array([paired(*scores_of(each, images, **options)).clear_sign() for each in trials])


def score_of(right):
    """Through the code that writes a record, from whether each image is right."""
    counts = {"correct": [int(right.sum())], "total": [len(right)]}
    evaluation = Evaluation(**counts, samples_seen=1, periodic=False, task_end=True)
    shifts = jackknife([evaluation], np.zeros(len(right), int), right[None], right[None] | True)
    error = ImageError(shifts["a_last"], error_bound(evaluation), 100 / len(right))
    return Score(100 * right.mean(), error)


def test_the_simulated_jackknife_is_that_of_a_record():
    right = np.random.RandomState(0).rand(300) < 0.6
    [[simulated]] = map(dict.values, scores_of(right.reshape(1, 1, 6, 50).sum(2), 300))
    assert list(simulated.error.jackknife) == pytest.approx(
        score_of(right).error.jackknife, abs=1e-5
    )


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_the_interval_of_equally_good_methods_holds_zero(kind, seeds):
    shares = [
        (signs(right_answers(KINDS[kind], images, seeds, 1000), images) == 0).mean()
        for images in (300, 10_000)
    ]
    print(f"{kind}, {seeds} seeds: holds 0 in {np.array(shares)}")
    assert min(shares) >= 0.93


@pytest.mark.parametrize("kind", ["order-independent", "mixed", "seed-dominated"])
def test_so_does_that_of_older_records(kind):
    share = (signs(right_answers(KINDS[kind], 10_000, 3, 500), 10_000, older=True) == 0).mean()
    print(f"{kind}, older records: holds 0 in {share}")
    assert share >= 0.93


def test_the_bound_holds_for_methods_that_are_never_right_together():
    right = np.random.RandomState(0).binomial(20, 0.5, (1000, 1, 1, 50)).repeat(3, axis=2)
    share = (signs(np.concatenate([right, 20 - right], 1), 1000, older=True) == 0).mean()
    assert 0.93 <= share <= 0.97


@pytest.mark.parametrize(
    ("kind", "seeds", "least"),
    [
        ("order-independent", 3, 0.75),
        ("order-independent", 5, 0.75),
        ("mixed", 3, 0.55),
        ("mixed", 5, 0.7),
        ("unsteady answers", 3, 0.3),
        ("unsteady answers", 5, 0.5),
        # No valid test does much better than Student's here: it finds 39% and 62%.
        ("seed-dominated", 3, 0.33),
        ("seed-dominated", 5, 0.55),
    ],
)
def test_a_lead_of_three_standard_errors_is_found(kind, seeds, least):
    equal = right_answers(KINDS[kind], 2000, seeds, 2000).sum(-1).mean(-1) / 20
    lead = 3 * np.std(equal[:, 0] - equal[:, 1])
    share = (signs(right_answers(KINDS[kind], 2000, seeds, 1000, lead=lead), 2000) == 1).mean()
    print(f"{kind}, {seeds} seeds: found in {share}")
    assert share >= least


@pytest.mark.parametrize("disputed", range(9))
def test_a_few_disputed_images_are_judged_as_by_the_sign_test(disputed):
    worse = np.arange(300) >= 100
    better = worse | (np.arange(300) < disputed)
    difference = paired(*(dict.fromkeys([1, 2, 3], score_of(each)) for each in (better, worse)))
    is_real = disputed > 0 and stats.binomtest(0, disputed).pvalue < 0.05
    assert difference.clear_sign() == is_real == (disputed > 5)
    assert np.ptp(difference.interval) > 1.8


@pytest.mark.parametrize(
    ("kind", "calm_first"),
    [("order-independent", False), ("seed-dominated", True)],
)
def test_the_luckiest_of_33_equal_rows_is_seldom_taken_for_the_best(kind, calm_first):
    """The hardest row to keep is one with no luck of its own, among rivals that have much."""
    models, clear, unmarked = runs("any", [0, 0, 0]), [], []

    def run_with(model, name, score):
        details = replace(model.details, errors={"a_auc": score.error})
        return replace(model, id=name, method=name, a_auc=score.value, details=details)

    for trial in right_answers(KINDS[kind], 2000, 3, 300, methods=33, calm_first=calm_first):
        [board] = boards_of(
            run_with(models[seed], str(method), score)
            for method, scores in enumerate(scores_of(trial, 2000))
            for seed, score in scores.items()
        )
        clear.append(verdict_of(board).headline == "A clear lead")
        watched = [row for row in board.rows if row.name == "0" or not calm_first]
        unmarked += [row not in {board.leader, *board.tied} for row in watched]
    print(f"{kind}: a clear lead in {np.mean(clear)}, a row unmarked in {np.mean(unmarked)}")
    assert np.mean(clear) <= 0.01
    assert np.mean(unmarked) <= 0.07
