"""Task boundaries and the shuffled stream reach only methods that ask, and their rows say so."""

import json
import sys
from pathlib import Path

import pytest

from ocl_baselines.joint import Joint

SPY = """
    import torch
    from ocl_bench import Method

    class Mine(Method):
        needs_boundaries = %s
        events, seen = [], 0

        def observe(self, batch):
            self.seen += len(batch)

        def end_task(self):
            self.events.append(("end", self.seen))

        def predict(self, images, classes):
            self.events.append(("test", self.seen))
            return torch.zeros(len(images), len(classes))
"""


def reported(cli, *flags):
    return json.loads(cli("report", "--format=json", *flags).stdout)


@pytest.mark.parametrize("declares", [False, True])
def test_a_task_ends_before_its_evaluation_for_a_method_that_declares_it(
    cli, run, plugin, declares
):
    plugin("methods", SPY % declares)
    run("mine", "--scenario=dil", "--set=protocol.eval_period=999", like="er")
    events = list(dict.fromkeys(sys.modules["my_plugin"].Mine.events))
    expected = [("end", 60), ("test", 60), ("end", 120), ("test", 120)]
    assert events == (expected if declares else expected[1::2])
    assert ("mine (uses task boundaries)" in cli("report").stdout) == declares


def test_a_setting_that_needs_boundaries_is_marked_and_a_preset_is_one_change(cli, run):
    short = "--set=protocol.train_per_category=2"
    run("rm", short, "--set=method.memory_epochs=1")
    run("rm", short)
    run("sit_clip", short, "--set=method.preset=release", "--set=method.double_softmax=false")
    assert {row["label"] for row in reported(cli)} == {
        "rm",
        "rm (memory_epochs=1, uses task boundaries)",
        "sit_clip (preset=release, double_softmax=false, uses task boundaries)",
    }


def test_joint_sees_each_sample_once_an_epoch_in_an_order_that_only_the_seed_decides(
    experiment, tmp_path, monkeypatch
):
    def order(scenario, seed):
        seen = []

        def observe(self, batch):
            names = [batch.classes[label] for label in batch.labels]
            seen.extend(zip(batch.images._rows.tolist(), names, strict=True))
            self.grow(len(batch.classes))

        monkeypatch.setattr(Joint, "observe", observe)
        built = experiment("joint", "method.epochs=2", scenario=scenario)
        [evaluation] = built.run(seed, tmp_path).outcome.evaluations
        assert evaluation.samples_seen == 240
        return seen, built.plan.train

    seen, train = order("dil", 1)
    everything = [(row, train.class_names[label]) for row, label in enumerate(train.classes)]
    assert sorted(seen[:120]) == sorted(seen[120:]) == everything
    assert seen[:120] != seen[120:]
    assert len({name for _, name in seen[:20]}) > 4
    assert order("mid_blurry", 1)[0] == seen != order("dil", 2)[0]


def test_joint_is_a_reference_on_its_board_with_a_last_alone(cli, run):
    assert "A_auc -  A_last" in run("joint", "--set=method.epochs=2", "--seed=1", "--seed=2").stdout
    run("linear_probe", "--set=method.lr=1e-9")
    first, last = reported(cli)
    assert last["label"] == "joint (epochs=2, offline reference, not ranked)"
    assert (last["board"], last["a_auc_mean"], last["n"]) == (first["board"], None, 2)
    assert last["a_last_mean"] > first["a_last_mean"]
    joint = next(each for each in reported(cli, "--runs") if each["method"] == "joint")
    assert [joint[key] for key in ("a_auc", "a_avg", "forgetting", "curve")] == [None] * 3 + [[]]
    for style in ("table", "markdown", "latex", "csv"):
        assert "not ranked" in " ".join(cli("report", f"--format={style}").stdout.split())
    cli("leaderboard")
    [board] = Path("leaderboard/site/boards").glob("*.html")
    for page in (board, Path("leaderboard/site/index.html")):
        assert "offline reference, not ranked" in page.read_text("utf-8")


def test_a_joint_record_is_verified(cli):
    flags = ["--track=demo", "--backbone=toy_clip", "--device=cpu", "--set=method.epochs=2"]
    cli("run", "--method=joint", "--scenario=cil", "--set=protocol.train_per_category=2", *flags)
    assert "with its stream" in cli("verify", "results", "--no-run").stdout
    assert "every count is the same" in cli("verify", "results").stdout
