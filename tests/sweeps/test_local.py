"""Sweeps on one machine, with real worker processes."""

import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from ocl_bench import UserError
from ocl_bench.sweeps import local
from ocl_bench.sweeps.local import worker_devices
from support import counts_in, wait_until
from sweeping import BATCHES, batches_observed, finished, start_sweep, write_suite

PUPPET = "puppet.py:Puppet"
ON_CPU = ("--device=cpu", "--jobs=2")


def test_a_sweep_makes_the_records_of_run_and_skips_them_later(cli, colours):
    write_suite(colours, ["er", "sit_clip"], [1, 2], "grid.method.lr = [0.005, 5e-3, '5.0e-3']")
    result = cli("sweep", "suite.toml", "--device=cpu")
    assert "8 runs: 4 done, 4 the same as another." in result.stderr
    assert re.search(r"\[8/8\] sit_clip dil .*, seed 2: A_auc", result.stderr)
    flags = [f"--set=protocol.{s}" for s in ("image_size=28", "batch_size=4", "eval_period=50")]
    flags += ["--scenario=dil", "--track=demo", "--backbone=toy_clip", f"--dataset={colours}"]
    flags += ["--seed=1", "--seed=2", "--set=method.lr=0.005", "--device=cpu", "--out=by_run"]
    for method in ("er", "sit_clip"):
        cli("run", f"--method={method}", *flags)
    assert counts_in("results") == counts_in("by_run")

    next(Path("results").glob("*/er-seed2*.json")).write_text("{")
    again = cli("sweep", "suite.toml", "--device=cpu").stderr
    assert "1 done, 6 already finished" in again
    assert counts_in("results") == counts_in("by_run")


def test_an_edited_method_is_swept_again(cli, colours):
    write_suite(colours, [PUPPET, "ncm"], [1])
    cli("sweep", "suite.toml", *ON_CPU)
    Path("puppet.py").write_text(Path("puppet.py").read_text() + "EDITED = True")
    assert "1 done, 1 already finished" in cli("sweep", "suite.toml", *ON_CPU).stderr
    assert [row["n"] for row in json.loads(cli("report", "--format=json").stdout)] == [1, 1, 1]


def test_failures_are_listed_with_their_logs_and_stop_no_other_run(cli, colours):
    tricks = {
        "1 / 0": "ZeroDivisionError: division by zero",
        "os.kill(os.getpid(), signal.SIGKILL)": "Killed. The machine may have run out of memory",
        "os._exit(0)": "exited with the status 0",
    }
    grid = f"[[runs]]\ngrid.method.trick = {json.dumps([*tricks, ''])}\n[[runs]]\nscenarios = 'cil'"
    write_suite(colours, [PUPPET], [1], grid)
    Path("misbehave").touch()
    result = cli("sweep", "suite.toml", *ON_CPU)
    assert (result.exit_code, len(counts_in("results"))) == (1, 1)
    listing = result.stderr.partition("4 of 5 runs failed:")[2]
    assert "cil cannot order colours" in listing
    for trick, cause in tricks.items():
        entry = listing.partition(f"trick={trick}, seed 1\n")[2].splitlines()
        assert cause in entry[0]
        assert f"about to {trick}" in Path(entry[1].removeprefix("    Log: ")).read_text()
    Path("misbehave").unlink()
    assert "3 done, 1 already finished, 1 failed" in cli("sweep", "suite.toml", *ON_CPU).stderr


def test_what_a_method_does_to_its_process_reaches_no_other(cli, colours):
    trick = "import torch; torch.optim.Adam.step = lambda *_, **__: None"
    write_suite(colours, [PUPPET], [1, 2], f"grid.method.trick = ['{trick}', '']")
    Path("misbehave").touch()
    cli("sweep", "suite.toml", "--device=cpu")
    assert len(set(batches_observed())) == 4
    cli("sweep", "suite.toml", "--device=cpu", "--set=method.trick=", "--out=alone")
    assert len(alone := counts_in("alone")) == 2
    assert alone == {name: counts for name, counts in counts_in("results").items() if name in alone}


def test_a_plugins_import_and_threads_hold_up_no_other_method(cli, colours, monkeypatch):
    write_suite(colours, [PUPPET, "ncm"], [1], "")
    threads = torch.get_num_threads()
    with Path("puppet.py").open("a") as code:
        code.write(
            f"import multiprocessing, threading, torch; torch.set_num_threads({threads + 1})\n"
            "os.environ['OCL_BENCH_HOME'] = 'elsewhere'\n"
            "if multiprocessing.parent_process():\n"
            "    threading.Thread(target=threading.Event().wait).start()"
        )
    monkeypatch.setattr("ocl_bench.sweeps.local._EXIT_SECONDS", 0.5)
    assert cli("sweep", "suite.toml", "--device=cpu").exit_code == 0
    assert f", {threads} threads" in next(Path("results").glob("*/ncm*.json")).read_text()
    assert os.environ["OCL_BENCH_HOME"] != "elsewhere"


def test_each_gpu_gets_one_worker(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert worker_devices([], None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert worker_devices([], 2) == ["cuda:0", "cuda:1"]
    assert worker_devices(["cuda:2", "cuda:1"], 3) == ["cuda:2", "cuda:1", "cuda:2"]
    assert worker_devices(["cpu"], None) == ["cpu"]
    with pytest.raises(UserError, match="different precisions"):
        worker_devices(["cpu", "cuda:0"], None)


def test_two_sweeps_share_the_work_and_one_takes_over_from_the_other(cli, colours):
    write_suite(colours, [PUPPET], [1, 2, 3])
    cli("sweep", "suite.toml", "--device=cpu", "--out=whole")
    Path("batches.txt").unlink()
    Path("hold").touch()
    first = start_sweep("--device=cpu")
    wait_until(Path("held").exists)

    def stop_the_first_once_only_its_run_is_left():
        wait_until(lambda: finished() == 2)
        first.terminate()

    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(stop_the_first_once_only_its_run_is_left)
        second = cli("sweep", "suite.toml", "--device=cpu")
    stopping.result()
    assert (first.wait(), second.exit_code) == (128 + signal.SIGTERM, 0)
    assert len(batches_observed()) == 3 * BATCHES
    assert "Resuming at sample" in next(Path("results/logs").glob("*seed1*")).read_text()
    assert counts_in("results") == counts_in("whole")


@pytest.mark.full
def test_a_sweep_that_is_killed_again_and_again_ends_with_the_same_records(cli, colours):
    seeds = range(50)
    write_suite(colours, [PUPPET, "ncm", "linear_probe", "er"], seeds)
    cli("sweep", "suite.toml", *ON_CPU, "--out=whole")
    flags = (*ON_CPU, "--checkpoint-seconds=0")

    # A kill at a random time may fall between two runs, so the first is aimed at the midst of one.
    Path("hold").touch()
    sweep = start_sweep(*flags)
    wait_until(Path("held").exists)
    os.killpg(sweep.pid, signal.SIGKILL)
    Path("hold").unlink()
    draw, kills = random.Random(0), 0
    while sweep.wait() == -signal.SIGKILL:
        kills += 1
        done, sweep = finished(), start_sweep(*flags)
        if kills < len(seeds) - 1:
            wait_until(lambda: sweep.poll() is not None or finished() > done)  # noqa: B023
            time.sleep(draw.uniform(0, len(seeds) / 10))
            # The whole group, as a power cut; or the sweep alone, which orphans its workers.
            with suppress(ProcessLookupError):
                (os.kill if kills % 3 == 2 else os.killpg)(sweep.pid, signal.SIGKILL)
    assert sweep.returncode == 0, Path("sweep.txt").read_text()
    assert len(counts_in("whole")) == 4 * len(seeds)
    assert counts_in("results") == counts_in("whole")
    logs = Path("results/logs").glob("puppet*")
    assert any("Resuming at sample" in log.read_text() for log in logs)


def test_a_spawned_worker_as_on_a_gpu_makes_the_same_records(cli, colours, monkeypatch):
    write_suite(colours, [PUPPET], [1])
    cli("sweep", "suite.toml", "--device=cpu", "--out=forked")
    spawning = local._process_context("cuda:0")
    monkeypatch.setattr(local, "_process_context", lambda device: spawning)
    cli("sweep", "suite.toml", "--device=cpu")
    assert spawning.get_start_method() == "spawn"
    assert counts_in("results") == counts_in("forked") != {}


@pytest.mark.full
@pytest.mark.parametrize("delay", [0.1, 1, 2])
def test_ctrl_c_as_the_workers_start_gives_no_traceback(cli, colours, delay):
    write_suite(colours, [PUPPET], [1, 2])
    Path("hold").touch()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    sweep = start_sweep(*ON_CPU)
    signal.signal(signal.SIGINT, handler)
    wait_until(lambda: "to do" in Path("sweep.txt").read_text())
    time.sleep(delay)
    os.killpg(sweep.pid, signal.SIGINT)
    assert sweep.wait() == 130
    assert "Traceback" not in Path("sweep.txt").read_text()


@pytest.mark.full
def test_a_hung_worker_of_a_killed_sweep_gives_up_its_run(cli, colours):
    deaf = "signal.signal(15, signal.SIG_IGN); Path('hung').touch(); time.sleep(900)"
    write_suite(colours, [PUPPET], [1], f"set.method.trick = {json.dumps(deaf)}")
    Path("misbehave").touch()
    sweep = start_sweep("--device=cpu")
    wait_until(Path("hung").exists)
    sweep.kill()
    Path("misbehave").unlink()
    second = cli("sweep", "suite.toml", "--device=cpu")
    assert f"Waiting for process {batches_observed()[0]} on " in second.stderr
    assert (sweep.wait(), second.exit_code, finished()) == (-signal.SIGKILL, 0, 1)
