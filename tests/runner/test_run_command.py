import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ocl_bench.runner.request import resolve
from ocl_scenarios.manifest import Manifest


def records():
    return sorted(Path("results").rglob("*.json"))


def test_a_run_leaves_one_record_and_is_not_repeated(run, cli):
    first = run("er", "--seed", 2, "--set", "method.lr=0.01")
    [file] = records()
    written = file.stat().st_mtime_ns
    assert first.stdout.startswith("er  seed 2  A_auc ")
    assert " left" in first.stderr

    last_line = first.stderr.splitlines()[-1]
    again = cli(*shlex.split(last_line.removeprefix("To repeat: ocl-bench ")))
    assert "already finished" in again.stderr
    assert again.stdout == first.stdout
    assert (records(), file.stat().st_mtime_ns) == ([file], written)


def test_a_run_is_known_by_its_values_not_their_spelling(run):
    run("er")
    assert (
        "already finished"
        in run("er", "--set", "method.lr=5e-3", "--set", "protocol.precision=fp32").stderr
    )


def test_all_that_can_move_a_score_makes_a_new_run(run):
    changes = [
        [],
        ["--seed=2"],
        ["--set=method.lr=0.01"],
        ["--set=scenario.sigma=0.2"],
        ["--set=protocol.updates=2"],
        ["--set=protocol.precision=bf16"],
        ["--weights=random"],
        ["--scenario=si_blurry"],
    ]
    for change in changes:
        run("er", *change)
    assert len(records()) == len(changes)


def test_a_tilde_in_a_path_is_the_home_folder(run, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    run("ncm", "--out=~/runs")
    assert len(list((tmp_path / "me" / "runs").rglob("*.json"))) == 1
    assert cli("report", "~/runs").exit_code == 0


def test_a_damaged_record_is_run_again(run):
    run("ncm")
    [file] = records()
    file.write_text("{")
    assert "Skipping" in run("ncm").stderr
    assert json.loads(file.read_text())["run"]["method"]["name"] == "ncm"


def test_a_record_names_no_path_and_accounts_for_the_buffer(run, tmp_path):
    run("er", "--set", "method.buffer_size=20")
    text = records()[0].read_text()
    assert str(tmp_path.parent) not in text
    cost = json.loads(text)["outcome"]["cost"]
    assert cost["trainable_parameters"] == 6 * 33
    assert cost["stored_bytes"] == 20 * (3 * 16 * 16 + 8)


def test_stream_build_writes_the_manifest_that_run_uses(run, cli, colours):
    run("ncm", "--seed=3", "--set=scenario.tasks=4")
    options = ["--scenario=mid_blurry", "--dataset", colours, "--seed=3", "--set=scenario.tasks=4"]
    cli("stream", "build", *options, "--out=m.parquet")
    [used] = Path("results/manifests").iterdir()
    assert Manifest.read(Path("m.parquet")).header == Manifest.read(used).header


def test_online_vil_says_when_there_are_no_domains(run, cli, colours):
    notice = "treats all its images as one domain"
    assert notice not in run("ncm", "--scenario=online_vil").stderr
    result = run("ncm", "--scenario=online_vil", "--dataset", colours / "train" / "calm")
    assert (result.exit_code, notice in result.stderr) == (0, True)
    assert notice in cli("report").stdout


def test_a_tracks_image_size_is_rounded_up_to_whole_patches_and_says_so(cli, colours):
    options = ["--track=demo", "--backbone=test_vit", "--weights=random", "--dataset", colours]
    result = cli("run", "--method=ncm", "--scenario=si_blurry", *options)
    assert "Images are 64 pixels" in result.stderr
    assert "(protocol.image_size=64)" in cli("report").stdout


def test_the_default_track_follows_the_hardware(cli, monkeypatch, colours, tiny_vit):
    options = ["--method=ncm", "--scenario=si_blurry", "--dataset", colours, "--backbone", tiny_vit]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cli("run", *options).stderr.startswith("Track demo (the default without a GPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    request = resolve("sit_clip", "online_vil")
    assert (request.track.name, request.dataset) == ("paper", "core50")
    assert (request.backbone.name, request.precision) == ("clip_vit_b16", "bf16")


@pytest.mark.parametrize(("track", "size"), [("paper", 2000), ("lite", 500), ("demo", 100)])
def test_a_track_sizes_only_the_buffers_that_exist(track, size):
    assert resolve("er", "si_blurry", track=track).config.buffer_size == size
    assert resolve("mvp", "si_blurry", track=track).config.buffer_size == 0


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--method=topflw", "Unknown method 'topflw'. Did you mean 'topflow'?"),
        ("--scenario=MiD-Blurry", "Did you mean 'mid_blurry'?"),
        ("--track=light", "Unknown track 'light'."),
        ("--backbone=dinov2", "Unknown backbone 'dinov2'. Did you mean 'dinov2_s'?"),
        ("--backbone=./nowhere", "not a folder in the transformers format"),
        ("--weights=nowhere.pt", "--weights nowhere.pt does not exist"),
        ("--method=sit_clip", "sit_clip needs a text encoder, and backbone 'tiny_vit' has none."),
        ("--dataset=cifar1000", "Did you mean 'cifar100'?"),
        ("--scenario=cil", "scenario.tasks is 10, but there are only 6 classes"),
        ("--device=cuda", "needs a GPU"),
        ("--device=tpu", "Unknown device 'tpu'"),
        ("--set=method.lr", "--set takes KEY=VALUE"),
        ("--set=lr=1", "Did you mean 'method.lr'?"),
        ("--set=method.dfm.wieght=1", "Did you mean 'method.dfm.weight'?"),
        ("--set=method.lr=fast", "Bad value 'fast' for method.lr"),
        ("--set=method.lr=nan", "Bad value 'nan' for method.lr"),
        ("--set=method.dfm.layers=11,6", "inner block must come before"),
        ("--set=method.dfm.layers=5", "method.dfm.layers: it needs more values"),
        ("--set=scenario.tasks=0", "for scenario.tasks"),
        ("--set=scenario.decay_percent=0.3", "for scenario.decay_percent"),
        ("--set=scenario.decay_percent=80", "add up to more than 100"),
        ("--set=protocol.mean=125,123,114", "for protocol.mean"),
        ("--set=protocol.precision=fp16", "needs a GPU"),
        ("--set=protocol.image_size=30", "Try --set protocol.image_size=42"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(run, monkeypatch, flag, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = run("topflow", flag)
    assert (result.exit_code, result.stdout, result.stderr.count("Error")) == (1, "", 1)
    assert message in result.stderr
    assert not Path("results").exists()


def test_divergence_fails_the_run(run):
    result = run("topflow", "--set=method.lr=1e30")
    assert "loss stopped being finite" in result.stderr
    assert (result.exit_code, records()) == (1, [])


@pytest.mark.parametrize("method", ["er", "sit_clip"])
def test_unreachable_paper_weights_name_the_ways_out(tmp_path, colours, method):
    command = [
        sys.executable,
        "-c",
        "from ocl_bench.cli import main; main()",
        "run",
        "--track=paper",
    ]
    command += [f"--method={method}", "--scenario=mid_blurry", f"--dataset={colours}"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Cannot fetch the weights" in result.stderr
    assert "--weights PATH" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("methods", "sit_clip"),
        ("scenarios", "online_vil"),
        ("datasets", "cifar100"),
        ("backbones", "pocket_clip"),
        ("tracks", "lite"),
        ("suites", "demo"),
    ],
)
def test_list(cli, kind, name):
    assert name in [item["name"] for item in json.loads(cli("list", kind, "--json").stdout)]
    assert name in cli("list", kind).stdout


def test_data_add_registers_a_name(cli, run, colours, empty_home):
    assert (
        "120 training and 48 test images, 6 classes" in cli("data", "add", "paint", colours).stdout
    )
    assert run("ncm", "--dataset=paint").exit_code == 0
    assert "already finished" in run("ncm").stderr  # the same data, by its path


def test_a_track_sets_defaults_for_built_in_methods_alone_and_they_are_no_changes(plugin):
    lite, paper = (resolve("slca", "cil", track=track) for track in ("lite", "paper"))
    assert (lite.config.period, lite.config.backbone_lr, lite.changes) == (500, 1e-6, {})
    assert (paper.config.period, paper.config.backbone_lr) == (1000, 1e-4)
    plugin("methods", "from ocl_baselines.slca import Slca\nclass Mine(Slca): pass")
    assert resolve("mine", "cil", track="lite").config == paper.config
