"""Real signals, sent to real processes."""

import errno
import multiprocessing
import os
import random
import signal
import threading
from pathlib import Path

import pytest

from interrupted import run_and_signal
from ocl_baselines.ncm import NearestClassMean
from ocl_bench.runner import loop
from ocl_bench.runner.signals import HeldSignals
from support import counts_in, every_method


@pytest.fixture
def command(colours):
    def words(method):
        settings = ["image_size=28", "batch_size=6", "eval_period=30", "augment=true"]
        return [
            "run", f"--method={method}", "--scenario=mid_blurry", "--track=demo", "--device=cpu",
            f"--dataset={colours}", "--backbone=toy_clip", "--set=scenario.tasks=2",
            *(f"--set=protocol.{setting}" for setting in settings),
        ]  # fmt: skip

    return words


def signalled(words, number, batch, delay=0.0):
    """The exit status and the messages of a process that gets the signal in this batch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ocl_bench.sweeps.local", "ocl_bench.backbones.pocket_clip"])
    arguments = (words, dict(os.environ), number, batch, delay)
    process = context.Process(target=run_and_signal, args=arguments)
    process.start()
    process.join()
    return process.exitcode, Path("stderr.txt").read_text()


@pytest.mark.parametrize("method", every_method(quick=["er", "s_prompts", "sit_clip"]))
def test_after_kill_9_the_same_command_ends_with_the_same_record(cli, command, method):
    cli(*command(method), "--out=whole")
    words, draw = [*command(method), "--checkpoint-seconds=0"], random.Random(method)
    for attempt in range(2):  # the delay lets it land in a step, a save or an evaluation
        status, messages = signalled(words, signal.SIGKILL, 3, draw.uniform(0, 0.03))
        assert (status, "Resuming at sample" in messages) == (-signal.SIGKILL, attempt > 0)
    assert "Resuming at sample" in cli(*command(method)).stderr
    assert counts_in("results") == counts_in("whole") != {}
    assert list(Path("results/checkpoints").iterdir()) == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, -15)])
def test_a_run_that_is_told_to_stop_saves_itself_first(cli, command, number, status):
    cli(*command("er"), "--out=whole")
    found, messages = signalled(command("er"), number, batch=3)
    assert (found, "Saved at sample 18." in messages) == (status, True)
    assert "Traceback" not in messages
    assert "Resuming at sample 18." in cli(*command("er")).stderr
    assert counts_in("results") == counts_in("whole")


@pytest.mark.parametrize(("longest_wait", "saved_at"), [(1e9, 42), (0, 36)], ids=["short", "long"])
def test_only_a_short_evaluation_is_waited_for(cli, command, monkeypatch, longest_wait, saved_at):
    cli(*command("ncm"), "--set=scenario.tasks=1", "--out=whole")
    predict, signals = NearestClassMean.predict, [signal.SIGINT]

    def interrupted(self, images, classes):
        if signals:
            signal.raise_signal(signals.pop())
        return predict(self, images, classes)

    monkeypatch.setattr(NearestClassMean, "predict", interrupted)
    monkeypatch.setattr(loop, "_LONGEST_WAIT_SECONDS", longest_wait)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    assert cli(*command("ncm"), "--set=scenario.tasks=1").exit_code == 1
    signal.signal(signal.SIGINT, handler)
    assert f"at sample {saved_at}." in cli(*command("ncm"), "--set=scenario.tasks=1").stderr
    assert counts_in("results") == counts_in("whole")


def test_a_second_ctrl_c_does_not_wait():
    received = []
    handler = signal.signal(signal.SIGINT, lambda *_: received.append("delivered"))
    with HeldSignals():
        for press in ("first", "second"):
            received.append(press)
            signal.raise_signal(signal.SIGINT)
        received.append("step's end")
    signal.signal(signal.SIGINT, handler)
    assert received == ["first", "second", "delivered", "step's end"]


def test_a_run_may_be_made_on_another_thread(experiment, tmp_path):
    thread = threading.Thread(target=experiment("ncm").run, args=(1, tmp_path, 0))
    thread.start()
    thread.join()
    assert len(counts_in(tmp_path)) == 1


def test_saving_can_be_switched_off(cli, command):
    signalled([*command("er"), "--checkpoint-seconds=inf"], signal.SIGTERM, batch=3)
    assert (list(Path().rglob("*.pt")), counts_in("results")) == ([], {})


def test_a_log_on_a_full_disk_does_not_cost_the_run(experiment, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ocl_bench.messages.console.print", fail)
    experiment("ncm").run(1, tmp_path)
    assert len(counts_in(tmp_path)) == 1
