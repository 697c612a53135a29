"""The method contract, from a plugin's side."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from ocl_scenarios.manifest import Manifest
from support import COLOURS, METHODS, code_blocks, load_records

TEMPLATE = """
import random, numpy, torch
from typing import Literal
from ocl_bench import Method
COLOURS, LOG = {colours}, []

class Mine(Method):
    def observe(self, batch):
        {observe}

    def predict(self, images, classes):
        {predict}
"""
SHUFFLED = "needs_shuffled_stream = True\n    class Config(Method.Config): epochs"
ORACLE = (
    "colours = torch.tensor([COLOURS[name] for name in classes]).float(); "
    "return -torch.cdist(images.pixels.float().mean((2, 3)), colours)"
)


@pytest.fixture
def install(plugin):
    def write(observe="pass", predict=ORACLE, source=None, name="mine"):
        source = source or TEMPLATE.format(colours=COLOURS, observe=observe, predict=predict)
        plugin("methods", source, name)

    return write


def runs(cli):
    return json.loads(cli("report", "--runs", "--format", "json").stdout)


def test_a_perfect_predictor_scores_100_and_forgets_nothing(install, run, cli):
    install()
    run("mine")
    [result] = runs(cli)
    assert [result[key] for key in ("a_auc", "a_last", "a_avg", "forgetting")] == [100, 100, 100, 0]
    [record] = load_records([Path("results")])
    assert record.outcome.confusions == tuple((label, label, 8) for label in range(6))
    assert (record.outcome.domains, record.outcome.by_domain.total) == (("calm", "noisy"), (24, 24))


def test_a_constant_predictor_scores_one_over_the_seen_classes(install, run):
    install(predict="return -torch.arange(len(classes)).expand(len(images), -1)")
    run("mine")
    evaluations = load_records([Path("results")])[0].outcome.evaluations
    assert len(evaluations[0].total) < 6
    for evaluation in evaluations:
        seen = len(evaluation.total)
        assert (evaluation.correct, evaluation.total) == ((8,) + (0,) * (seen - 1), (8,) * seen)


def test_batches_are_the_stored_manifest_with_classes_in_order_of_arrival(install, run):
    install(observe="LOG.append((batch, self.predict(batch.images, batch.classes).argmax(1)))")
    run("mine")
    manifest = Manifest.read(*Path("results/manifests").iterdir())
    names = []
    for batch, true_labels in sys.modules["my_plugin"].LOG:
        assert batch.labels.tolist() == true_labels.tolist()
        names += [batch.classes[label] for label in batch.labels]
        assert list(batch.classes) == list(dict.fromkeys(names))
    assert names == manifest.table["class_name"].to_pylist()


def test_global_generators_are_seeded_and_evaluation_leaves_them_alone(install, run):
    draw = "(random.random(), numpy.random.rand(), torch.rand(1).item())"
    install(observe=f"LOG.append({draw})", predict=f"{draw}; {ORACLE}")
    run("mine")
    log = sys.modules["my_plugin"].LOG
    run("mine", "--set", "protocol.eval_period=9")
    assert log == sys.modules["my_plugin"].LOG
    assert len(set(log)) == len(log) > 10


def test_an_edited_plugin_runs_again_and_gets_its_own_row(install, run, cli):
    install()
    run("mine")
    install(observe="'edited'")
    assert "already finished" not in run("mine").stderr
    rows = json.loads(cli("report", "--format", "json").stdout)
    assert [row["n"] for row in rows] == [1, 1]
    assert all(row["label"].startswith("mine (source ") for row in rows)


def test_a_plugins_helper_counts_as_its_code_and_a_bystander_does_not(install, run, tmp_path):
    install(observe="import my_helper")
    finished = []
    for file, text in [("my_helper", "1"), ("plots", "1"), ("my_helper", "2")]:
        (tmp_path / "site" / f"{file}.py").write_text(text)
        importlib.invalidate_caches()
        finished.append("already finished" in run("mine").stderr)
    assert finished == [False, True, False]


def test_a_plugins_choices_and_sets_can_be_set(install, run):
    config = "class Config(Method.Config): k: Literal[1, 2] = 1; tags: frozenset[str] = frozenset()"
    install(observe=f"pass\n    {config}")
    run("mine", "--set=method.k=2", "--set=method.tags=e,b,d,a,c")
    assert load_records([Path("results")])[0].run.method.config == {"k": 2, "tags": list("abcde")}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"predict": "return torch.zeros(len(images), 99)"}, "It returned shape ["),
        ({"predict": "return None"}, "It returned NoneType"),
        ({"predict": "return torch.full((len(images), len(classes)), torch.nan)"}, "NaN or +inf"),
        ({"predict": "return torch.full((len(images), len(classes)), torch.inf)"}, "NaN or +inf"),
        ({"observe": "self.context.watch(torch.tensor(torch.nan))"}, "loss stopped being finite"),
        ({"source": "import nothing_here"}, "my-plugin failed to import: ModuleNotFoundError"),
        ({"predict": "return torch.zeros(len(images), len(classes)).log()"}, "only -inf"),
        ({"observe": "pass\n    class Config: lr = 1"}, "class Config(Method.Config)"),
        ({"source": "class Mine: pass"}, "not a subclass"),
        ({"source": "from ocl_bench import Method as Mine"}, "lacks observe and predict"),
        ({"observe": "raise SystemExit"}, "tried to end the process"),
        ({"predict": "raise SystemExit(0)"}, "my_plugin.py, line 12)"),
        ({"observe": "numpy.ones(10**15)"}, "ran out of memory"),
        ({"observe": "torch.ones(1).add_(1, alpha=1e39)"}, "Check the learning rate"),
        ({"observe": "pass\n    version = '2.1b'"}, "Bad value '2.1b' for `version`"),
        ({"observe": "pass\n    paper = None"}, "Bad value None for `paper`"),
        ({"observe": "pass\n    stored_bytes_limit = '1 MB'"}, "must be a number of bytes"),
        ({"observe": "pass\n    def __init__(self, a, b): pass"}, "must first call super()"),
        ({"observe": "pass\n    def __init__(self): pass"}, "__init__(self, config, context)"),
        ({"observe": "pass\n    def observe(self, x, y): pass"}, "observe(self, batch)"),
        ({"observe": f"pass\n    {SHUFFLED}: int = 5000"}, "5000 for `method.epochs`"),
        ({"observe": f"pass\n    {SHUFFLED}: object = torch.relu"}, "be written to a record"),
    ],
)
def test_a_faulty_plugin_fails_clearly_and_leaves_no_record(install, run, fault, message):
    install(**fault)
    result = run("mine", like="ncm")
    assert result.exit_code == 1
    assert message in result.stderr
    assert not list(Path().rglob("*.json"))


def test_minus_infinity_is_a_valid_score(install, run):
    install(predict="return torch.eye(len(classes))[[0] * len(images)].log()")
    assert run("mine").exit_code == 0


def test_a_broken_plugin_hides_no_other_method(install, cli):
    install(source="raise RuntimeError('boom')")
    result = cli("list", "methods", "--json")
    assert "my-plugin failed to import: RuntimeError: boom" in result.stderr
    assert len(json.loads(result.stdout)) == len(METHODS)


def test_an_editors_lock_file_or_a_bad_entry_point_harms_nothing(install, cli, tmp_path):
    install(observe="import my_package")
    (tmp_path / "site" / "my_package").mkdir()
    (tmp_path / "site" / "my_package" / ".#lock.py").symlink_to("nowhere")
    with (tmp_path / "site" / "my_plugin-1.dist-info" / "entry_points.txt").open("a") as entries:
        entries.write("bad = my-plugin:Mine\n")
    result = cli("list", "methods")
    assert ("mine" in result.stdout, "'bad' of the package" in result.stderr) == (True, True)


def test_two_methods_of_one_name_are_an_error(install, run):
    install(name="er")
    assert "my-plugin and ocl-bench both register 'er'" in run("er", like="ncm").stderr


def test_the_manuals_example_plugin_learns(install, run, cli):
    install(source=code_blocks("docs/writing-a-method.md", "python")[0])
    run("mine", "--set", "method.neighbours=3")
    [result] = runs(cli)
    assert result["a_last"] > 90
    assert result["stored_bytes"] == 120 * (32 * 4 + 8)
