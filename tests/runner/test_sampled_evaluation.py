"""`protocol.eval_per_class`: cheaper evaluations that keep A_last exact and A_auc unbiased."""

import json
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ocl_bench.records.metrics import compute_metrics, metrics_of
from ocl_bench.records.record import Evaluation
from ocl_bench.runner.evaluator import Evaluator
from support import counts_of, load_records, table

SIZES = [40, 7, 3, 0, 12]
LABELS = table(SIZES)
POOL = SimpleNamespace(device=torch.device("cpu"), images=lambda rows: rows)


def evaluator(per_class, seed=1):
    return Evaluator(POOL, LABELS, LABELS.class_names, per_class, seed)


def shown(evaluator, draw):
    """The rows of the test table that an evaluation asks about."""
    rows = []
    evaluator.score(
        lambda given, _: rows.extend(given.tolist()) or torch.zeros(len(given), 5), 5, draw
    )
    return sorted(rows)


def test_a_draw_has_that_many_images_of_each_class_or_all_of_a_smaller_one():
    for draw in range(12):
        classes = LABELS.classes[shown(evaluator(5), draw)]
        assert np.bincount(classes).tolist() == [5, 5, 3, 0, 5]
    assert len(shown(evaluator(5), None)) == len(shown(evaluator(10**20), 3)) == sum(SIZES)


def test_draws_differ_between_evaluations_and_seeds_and_use_all_images_equally():
    draws = [shown(evaluator(5), draw) for draw in range(8)]
    assert len(set(map(tuple, draws))) == 8
    assert np.bincount(np.concatenate(draws))[:40].tolist() == [1] * 40
    assert shown(evaluator(5, seed=2), 0) != draws[0] == shown(evaluator(5), 0)


def test_a_auc_is_unbiased_where_the_classes_differ_in_size():
    """The large class is easy, so giving each class the same weight would be 30 points off."""
    is_right = np.random.RandomState(0).rand(len(LABELS)) < np.where(LABELS.classes, 0.1, 0.9)
    scores = torch.eye(5)[np.where(is_right, LABELS.classes, (LABELS.classes + 1) % 5)]

    def a_auc(per_class, seed):
        points, scorer = [], evaluator(per_class, seed)
        for draw in (0, 1, None):
            made = scorer.score(lambda rows, _: scores[rows], 5, draw)
            when = {
                "samples_seen": len(points),
                "periodic": draw is not None,
                "task_end": draw is None,
            }
            points.append(Evaluation(**made.counts(made.truth, 5), **when))
        return compute_metrics(points).a_auc

    assert a_auc(None, 0) == pytest.approx(100 * is_right.mean())
    assert fmean(a_auc(2, seed) for seed in range(600)) == pytest.approx(a_auc(None, 0), abs=1)


def test_a_sampled_run_learns_and_ends_as_a_full_one(experiment):
    full, sampled = (
        experiment("sit_clip", *settings).unsaved_run(1)
        for settings in ([], ["protocol.eval_per_class=3"])
    )
    *earlier, last = sampled.outcome.evaluations
    assert {size for each in earlier for size in each.total} == {3}
    assert (last, sampled.outcome.confusions) == (
        full.outcome.evaluations[-1],
        full.outcome.confusions,
    )
    assert sampled.outcome.cost.train_flops == full.outcome.cost.train_flops
    assert sampled.outcome.cost.eval_flops < full.outcome.cost.eval_flops
    assert sampled.run.board != full.run.board
    assert set(metrics_of(full).scores) - set(metrics_of(sampled).scores) == {
        "forgetting",
        "task_forgetting",
        "worst_case",
    }


def test_one_image_of_a_task_with_one_class_still_gives_a_record(experiment):
    """Leaving that image out leaves the task untested."""
    settings = ("protocol.eval_per_class=1", "scenario.tasks=6")
    record = experiment("ncm", *settings, scenario="cil").unsaved_run(1)
    assert set(record.outcome.jackknife) == {"a_auc", "a_last", "a_avg", "bwt"}


def test_all_methods_are_tested_on_the_same_images(experiment, monkeypatch):
    marks, score = {}, Evaluator.score

    def noted(self, predict, *arguments):
        made = score(self, predict, *arguments)
        marks.setdefault(method, []).append(made.marks[1].tolist())
        return made

    monkeypatch.setattr(Evaluator, "score", noted)
    for method in ("ncm", "er"):
        experiment(method, "protocol.eval_per_class=3").unsaved_run(1)
    ncm, er = marks.values()
    assert ncm == er
    assert ncm[-2] != ncm[-3]


def test_a_sampled_run_resumes_exactly(experiment, tmp_path, monkeypatch):
    built = experiment("er", "protocol.eval_per_class=3")
    whole, calls, score = built.unsaved_run(1), iter(range(4)), Evaluator.score
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "score", lambda *given: (next(calls), score(*given))[1])
        with pytest.raises(StopIteration):
            built.run(1, tmp_path, checkpoint_seconds=0)
    assert list(tmp_path.glob("checkpoints/*.pt"))
    assert counts_of(built.run(1, tmp_path)) == counts_of(whole)


def test_a_sampled_record_verifies_and_one_with_other_totals_does_not(run, cli, tiny_vit, tmp_path):
    printed = run("ncm", "--set=protocol.eval_per_class=3").stdout
    assert printed.endswith("class-wise forgetting -  (sampled)\n")
    [file] = tmp_path.glob("results/*/*.json")
    assert "every count is the same" in cli("verify", file, "--backbone", tiny_vit).stdout
    assert load_records([file])[0].run.changes["protocol.eval_per_class"] == 3
    fields = json.loads(file.read_text())
    fields["outcome"]["evaluations"][0]["total"][0] = 8
    file.write_text(json.dumps(fields))
    assert "number of test images changes" in cli("verify", "--no-run", file).stdout


def test_no_images_at_all_is_refused(run):
    assert (
        "Bad value '0' for protocol.eval_per_class"
        in run("ncm", "--set=protocol.eval_per_class=0").stderr
    )
