"""The headline command, from a built wheel, outside the checkout, on real weights."""

import json
import os
import site
import subprocess
import sys

import pytest

from support import REPOSITORY


@pytest.mark.real_weights
def test_the_headline_command_runs_from_a_wheel_and_beats_the_frozen_model(tmp_path, empty_home):
    def call(*words, **options):
        result = subprocess.run(words, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    pip = (sys.executable, "-m", "pip")
    call(
        *pip,
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        REPOSITORY,
    )
    # -S skips the editable install's path file, so that the checkout cannot be reached.
    path = os.pathsep.join([str(tmp_path / "site"), *site.getsitepackages()])
    outside = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""},
    }
    command = (sys.executable, "-S", tmp_path / "site" / "bin" / "ocl-bench")
    for method in ("sit_clip", "continual_clip"):
        call(*command, "run", "--method", method, "--scenario", "mid_blurry", **outside)
    call(*command, "leaderboard", **outside)

    rows = json.loads(call(*command, "report", "--format", "json", **outside))
    a_last = {row["method"]: row["a_last_mean"] for row in rows}
    assert a_last["sit_clip"] > a_last["continual_clip"] > 14  # chance is 10
    built = tmp_path / "leaderboard" / "site"
    assert f"{a_last['sit_clip']:.2f}" in (built / "index.html").read_text(encoding="utf-8")
    assert (built / "assets" / "board.js").is_file()
