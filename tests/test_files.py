"""Writing files, and the paths and names that users give."""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import ocl_bench
from ocl_bench.files import atomic_path, user_path
from ocl_bench.messages import printable, shell_words
from support import load_records

NOT_UTF8 = os.fsdecode(b"caf\xe9")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="others refuse such names")


def write(path, text="whole"):
    with atomic_path(path) as partial:
        partial.write_text(text)


def killed_while_writing(path, seconds_ago):
    writer = atomic_path(path)
    partial = writer.__enter__()
    os.utime(partial, (partial.stat().st_mtime - seconds_ago,) * 2)
    return writer, partial


def test_a_write_clears_what_killed_writers_left_and_nothing_else(tmp_path):
    ages = [("a", 10), ("b", 10**5), ("a", 0), ("c", 10)]
    left = [killed_while_writing(tmp_path / name, seconds) for name, seconds in ages]
    (own := tmp_path / ".notes.partial").touch()
    os.utime(own, (0, 0))
    write(tmp_path / "a")
    assert [partial.exists() for _, partial in left] == [False, False, True, True]
    assert own.exists()


def test_a_slow_writer_that_was_taken_for_killed_does_not_fail(tmp_path):
    writer, _ = killed_while_writing(tmp_path / "a", 10)
    write(tmp_path / "a")
    writer.__exit__(None, None, None)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_a_file_has_the_mode_that_the_umask_gives(tmp_path, umask):
    before = os.umask(umask)
    with atomic_path(tmp_path / "a") as partial:
        (tmp_path / "private").touch(0o400)
        (tmp_path / "private").replace(partial)
        partial.chmod(0o700)
    os.umask(before)
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o666 & ~umask


@pytest.mark.parametrize(
    "words",
    [
        "report ~typo",
        "sweep ~typo",
        "leaderboard --out=~typo",
        "run --method=ncm --scenario=cil --out=~typo",
        "run --method=~typo/idea.py:Mine --scenario=cil",
    ],
)
def test_a_tilde_without_its_slash_is_explained(cli, words):
    result = cli(*words.split())
    assert (result.exit_code, "Did you mean ~/typo" in result.stderr) == (1, True)


def test_a_tilde_is_a_name_if_there_is_such_a_file(cli):
    with pytest.raises(ocl_bench.UserError, match="Did you mean ~/typo"):
        ocl_bench.load_results("~typo")
    Path("~typo").mkdir()
    assert user_path("~typo/new") == Path("~typo/new")


@on_linux
def test_a_shown_command_gives_a_shell_the_same_words():
    words = ["a\u00a0b", "a\u3000b", "a\u200cb", "tab\t1", "it's\n", "\x1b[2J", "\u202e", NOT_UTF8]
    shown = printable(shell_words(words))
    echoed = subprocess.run(["bash", "-c", f"printf '%s\\0' {shown}"], capture_output=True)
    assert os.fsdecode(echoed.stdout).split("\0")[:-1] == words
    assert not set(shown) & set("\t\n\x1b\u202e")


def test_the_command_to_repeat_keeps_unusual_spaces(run, cli):
    shown = run("ncm", "--out=my\u00a0own\u3000results").stderr.partition("To repeat: ")[2]
    assert "already finished" in cli(*shlex.split(shown)[1:]).stderr


@on_linux
def test_names_that_are_not_utf8_cost_no_run(run, cli, colours, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path(NOT_UTF8).mkdir()
    for split in colours.iterdir():
        Path(NOT_UTF8, split.name).symlink_to(split)
    Path(f"{NOT_UTF8}.py").write_text("from ocl_baselines.ncm import NearestClassMean as Mine")
    out = f"{NOT_UTF8} results"
    result = run(f"{NOT_UTF8}.py:Mine", f"--dataset={NOT_UTF8}", f"--out={out}")
    assert (result.exit_code, "Cannot" in result.stderr) == (0, False), result.stderr
    [record] = load_records([Path(out)])
    assert (record.run.dataset.name, record.run.method.name) == ("caf\ufffd", "caf\ufffd.py:Mine")
    assert cli("leaderboard", out, f"--out={NOT_UTF8} site").exit_code == 0


@on_linux
def test_a_home_or_a_setting_that_is_not_utf8_is_refused_at_the_start(run, cli, monkeypatch):
    result = run("sit_clip", f"--set=method.template={NOT_UTF8} {{}}")
    assert (result.exit_code, "UTF-8 text" in result.stderr, "Seed" in result.stderr) == (
        1,
        True,
        False,
    )
    monkeypatch.setenv("OCL_BENCH_HOME", NOT_UTF8)
    assert "Set OCL_BENCH_HOME to another folder" in run("ncm").stderr
