"""From a suite file to its runs, with `--dry-run`."""

import re
from pathlib import Path

import pytest

from ocl_bench import plugins
from ocl_bench.sweeps.slurm import Cluster
from ocl_bench.sweeps.suite import suite_files
from support import EXEMPLAR_METHODS, FROZEN_METHODS, METHODS, documented_code, write_files

BASE = 'track = "demo"\nmethods = ["er", "ncm"]\nscenarios = ["cil"]\nseeds = [1, 2]\n'
BLOCKS = """
track = "demo"
scenarios = "cil"
set.scenario.tasks = 2

[[runs]]
methods = "ncm"

[[runs]]
methods = "topflow"
set.method.dfm.layers = [5, 11]
grid.scenario.tasks = [3, 4]
"""
ON_DEMO = "cil demo fashion_styles dinov2_s"


@pytest.fixture
def plan(cli, empty_home):
    def dry_run(text, *flags):
        Path("suite.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = cli("sweep", "suite.toml", "--dry-run", *flags)
        assert (empty_home.exists(), Path("results").exists()) == (False, False)
        return result.stdout.splitlines() if result.exit_code == 0 else result.stderr

    return dry_run


@pytest.mark.parametrize("suite", suite_files())
def test_a_built_in_suite_is_valid_without_data_or_weights(cli, empty_home, monkeypatch, suite):
    monkeypatch.delattr("ocl_bench.backbones.registry.BackboneSpec.load")
    result = cli("sweep", suite, "--dry-run", "--set=protocol.precision=fp16")
    assert (result.exit_code, empty_home.exists()) == (0, False), result.stderr
    counts = {"demo": 15, "lite": 63, "compact": 63, "paper": 105}
    counts |= {"sit/table1": 150, "topflow/table2": 180}
    if suite in counts:  # test_paper_suites.py holds each of the others to its table
        assert len(set(result.stdout.splitlines())) == counts[suite]


def test_every_combination_is_one_run(plan):
    text = BASE + '[grid]\nscenario.tasks = [2, 5]\n"protocol.flip" = [true, false]'
    assert plan(text) == [
        f"{method} {ON_DEMO} scenario.tasks={tasks} protocol.flip={flip}, seed {seed}"
        for method in ("er", "ncm")
        for tasks in (2, 5)
        for flip in (True, False)
        for seed in (1, 2)
    ]


def test_blocks_override_what_is_common_and_flags_override_both(plan):
    layers = "method.dfm.layers=[5,11]"
    assert plan(BLOCKS) == [
        f"ncm {ON_DEMO} scenario.tasks=2, seed 1",
        f"topflow {ON_DEMO} {layers} scenario.tasks=3, seed 1",
        f"topflow {ON_DEMO} {layers} scenario.tasks=4, seed 1",
    ]
    assert plan(BLOCKS, "--method=topflow", "--set=scenario.tasks=5", "--seed=7") == [
        f"topflow {ON_DEMO} {layers} scenario.tasks=5, seed 7"
    ]


def test_a_new_method_meets_every_stream_but_no_other_methods_settings(plan):
    expected = [f"er {ON_DEMO} scenario.tasks={tasks}, seed 1" for tasks in (2, 3, 4)]
    assert plan(BLOCKS, "--method=er") == expected


def test_a_grid_for_all_methods_is_for_a_chosen_one_too(plan):
    text = BASE + '[[runs]]\nmethods = "all"\ngrid.method.lr = [1, 2]'
    assert len(plan(text, "--method=er")) == 4


@pytest.mark.parametrize(
    ("extra", "left_out"),
    [
        ("", ""),
        ("set.protocol.epochs = 2", ""),
        (
            'backbones = "dinov2_s"',
            " ".join(m for m in METHODS if "clip" in m) + " maple moe_adapter text_prior_lda",
        ),
        ("grid.method.lr = [0.1]", " ".join(FROZEN_METHODS)),
    ],
)
def test_all_means_every_method_that_fits(plan, plugin, extra, left_out):
    plugin("methods", "raise SystemExit")
    expected = set(METHODS) - {*left_out.split(), *(() if "epochs" in extra else EXEMPLAR_METHODS)}
    expected.remove("misa")  # its prompts fit only the `paper` track's backbone
    everyone = BASE.replace('["er", "ncm"]', '"all"') + extra
    for runs in (plan(everyone), plan(BASE.replace(', "ncm"', "") + extra, "--method=all")):
        assert ({run.split()[0] for run in runs}, len(runs)) == (expected, 2 * len(expected))


@pytest.mark.parametrize(
    ("setting", "has_misa"),
    [
        ('set.method.prompts = "random"', True),
        ('grid.method.prompts = ["random"]\ngrid.method.lr = [0.1, 0.2]', True),
        ('grid.method.prompts = ["random", "pretrained"]', False),
    ],
)
def test_all_has_misa_if_every_value_of_its_prompts_fits(plan, setting, has_misa):
    runs = plan(BASE.replace('["er", "ncm"]', '"all"') + setting)
    if has_misa:
        assert "misa" in {run.split()[0] for run in runs}
    else:
        assert "Leaving out misa, which needs the backbone" in runs


def test_shards_partition_the_runs(plan):
    shards = [plan(BASE, f"--shard={index}/3") for index in (1, 2, 3)]
    assert sorted(run for shard in shards for run in shard) == plan(BASE)
    assert list(map(len, shards)) == [2, 1, 1]
    assert plan(BASE, "--shard=9/9") == []
    assert "with I from 1 to N" in plan(BASE, "--shard=0/3")


def test_paths_start_at_the_suites_folder(cli, tmp_path):
    method = documented_code("docs/writing-a-method.md", "class Mine").encode()
    text = BASE.replace('"er", "ncm"', '"idea.py:Mine"') + 'datasets = ["images", "pacs"]'
    files = {"suite.toml": text.encode(), "idea.py": method, "images/x": b"", "pacs/x": b""}
    folder = write_files(tmp_path / "study", files)
    lines = cli("sweep", "study/suite.toml", "--dry-run", "--seed=1").stdout.splitlines()
    assert lines == [
        f"{folder}/idea.py:Mine cil demo {dataset} dinov2_s, seed 1"
        for dataset in (folder / "images", "pacs")
    ]
    own = '\n[[runs]]\nmethods = "idea.py:Mine"\nset.method.neighbours = 2'
    (folder / "suite.toml").write_text(text + own)
    chosen = cli("sweep", "study/suite.toml", "--dry-run", "--method=study/idea.py:Mine")
    assert chosen.stdout.count("neighbours=2") == 4


def test_windows_may_have_saved_it(plan):
    assert plan("\ufeff" + BASE.replace("\n", "\r\n\r\n")) == plan(BASE)


def test_the_documented_suite_is_valid(plan):
    assert len(plan(documented_code("docs/sweeps.md", "[[runs]]", "toml"))) == 42


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE.replace("methods", "Method"), "Did you mean 'methods'?"),
        (BASE.replace('"er"', "er"), "not valid TOML: Invalid value (at line 2"),
        (BASE.encode("utf-16"), "not UTF-8"),
        (BASE.replace('track = "demo"', ""), "lacks 'track'"),
        (BASE.replace("[1, 2]", '"1-5"'), "seeds has the bad value '1-5'"),
        (BASE.replace("[1, 2]", "[]"), "seeds has the bad value []"),
        (BASE.replace('"ncm"', '"nmc"'), "Unknown method 'nmc'"),
        (BASE + 'datasets = "cifar1000"', "Did you mean 'cifar100'?"),
        (BASE + "method.lr = 1", "belong under [set] or [grid]"),
        (BASE + "[grid]\nmethod.lr = 1", "grid.method.lr must be a list"),
        (BASE + "[grid]\nscenario.tasks = [2, 0]", "Bad value '0' for scenario.tasks"),
        (BASE + "[set]\nmethod.lr = 1", "ncm cil demo method.lr=1: Unknown setting 'method.lr'"),
        (BASE + "set.scenario.tasks = 2\ngrid.scenario.tasks = [3]", "under both set and grid"),
        (BASE.replace("seeds", "[set]\nseeds"), "move seeds above [set]"),
        (BASE + "set.scenario.tasks = [2, 5]", "put it under grid"),
        (BASE.replace('"er", "ncm"', '"er, ncm"'), "written as a list"),
        (BASE + "[runs]\nseeds = 1", "double brackets"),
        (BASE + "".join(f"grid.method.k{i} = [1, 2]\n" for i in range(60)), "100,000 runs"),
    ],
    ids=lambda value: f"{value[-16:]!a}",
)
def test_a_mistake_is_named_and_nothing_starts(plan, text, message):
    assert message in plan(text)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--partition=gpu"], "need --executor slurm"),
        (["--executor=slurm", "--device=cpu"], "--gpus 0"),
        (["--executor=slurm", "--time=2h"], "minutes or [D-]H:MM:SS"),
        (["--executor=slurm", "--sbatch=mem=1G\nrm x"], "takes KEY=VALUE"),
        (["--executor=slurm", "--sbatch=array=1-2"], "sets sbatch's --array itself"),
    ],
)
def test_a_clusters_options_are_checked_too(plan, flags, message):
    assert message in plan(BASE, *flags)


@pytest.mark.parametrize(("limit", "minutes"), [("90", 90), ("2:00:01", 121), ("1-01:30:00", 1530)])
def test_a_time_limit_is_read_as_slurm_reads_it(limit, minutes):
    assert Cluster(None, 1, limit, None, ()).parameters()["time"] == minutes


@pytest.mark.parametrize("method", ["ridge", "rigde"])
def test_a_larger_grid_looks_up_no_more_plugins(cli, monkeypatch, method):
    scan, scans = plugins.entry_points, []
    monkeypatch.setattr(plugins, "entry_points", lambda group: scans.append(1) or scan(group=group))

    def scans_for(size):
        scans.clear()
        blocks = "".join(f"[[runs]]\ngrid.method.penalty = [{n + 1}, 0.5]\n" for n in range(size))
        Path("s.toml").write_text(f'track="demo"\nscenarios="cil"\nmethods="{method}"\n{blocks}')
        assert cli("sweep", "s.toml", "--dry-run").exit_code == (method != "ridge")
        return len(scans)

    assert scans_for(20) == scans_for(1) > 0


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ([], ["--cpus-per-task=4", "--mem=16G"]),
        (["mem=64G", "cpus-per-task=2"], ["--cpus-per-task=2", "--mem=64G"]),
        (["mem-per-cpu=2G", "cpus-per-gpu=6"], ["--cpus-per-gpu=6", "--mem-per-cpu=2G"]),
    ],
)
def test_a_slurm_job_asks_for_cpus_and_memory(tmp_path, given, asked):
    from submitit.slurm.slurm import _make_sbatch_string

    script = _make_sbatch_string(
        "true", tmp_path, **Cluster(None, 1, "60", None, given).parameters()
    )
    assert re.findall(r"#SBATCH (--(?:cpus|mem)\S+)", script) == asked


def test_a_paper_sweep_on_a_cpu_warns_before_it_starts(cli, colours, monkeypatch):
    monkeypatch.setattr("ocl_bench.sweeps.sweep.run_locally", lambda *_: None)
    Path("s.toml").write_text('scenarios="dil"\nmethods="ncm"\nbackbones="toy_clip"\nseeds=1')
    for track, is_slow in (("paper", True), ("lite", False)):
        result = cli("sweep", "s.toml", f"--track={track}", f"--dataset={colours}", "--device=cpu")
        assert ("1 to do" in result.stderr, "takes days" in result.stderr) == (True, is_slow)
