"""A run's scalars: in its CSV file, on the progress line, and on the dashboards."""

import json
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
import torch

from ocl_baselines.er import ExperienceReplay
from ocl_bench import UserError
from ocl_bench.contract.scalars import Scalars
from ocl_bench.records.metrics import accuracy
from ocl_bench.runner import supervisor
from ocl_bench.runner.execution import Extras
from ocl_bench.runner.run_log import RunLog
from resuming import KilledError, killer, using
from support import counts_in, load_records

SHORT = ("scenario.tasks=2", "protocol.updates=2")


def logged(folder):
    [file] = Path(folder).glob("*/*.scalars.csv")
    return pd.read_csv(file, keep_default_na=False)


def series(table, name):
    return table[table["name"] == name].set_index("samples")["value"].to_dict()


def test_a_learner_logs_the_mean_of_each_batchs_updates(experiment, tmp_path):
    seen = {"loss": [], "term/lwf": [], "accuracy/stream": [], "accuracy/replay": []}

    class Watched(ExperienceReplay):
        def after_step(self, update):
            samples, term = self.context._scalars.samples, self.terms["lwf"].last
            own = torch.nn.functional.cross_entropy(update.logits, update.labels)
            right = update.split(100.0 * (update.logits.argmax(1) == update.labels))
            values = [own + 0.5 * (term or 0), term, *(p.mean() if len(p) else None for p in right)]
            for each, value in zip(seen.values(), values, strict=True):
                each += [] if value is None else [(samples, value.item())]

        def __init__(self, config, context):
            super().__init__(config, context)
            self.terms["lwf"].register_forward_hook(lambda term, _, v: setattr(term, "last", v))

    built = using(experiment("er", *SHORT, "method.lwf.weight=0.5", "method.lr=0.02"), Watched)
    record = built.run(1, tmp_path, checkpoint_seconds=None)
    table = logged(tmp_path)
    for name, values in seen.items():
        expected = {n: fmean(v for m, v in values if m == n) for n, _ in values}
        assert len(expected) > 10
        assert series(table, name) == pytest.approx(expected, rel=1e-5), name
    assert set(series(table, "lr").values()) == {0.02}
    evaluations = {each.samples_seen: accuracy(each) for each in record.outcome.evaluations}
    assert series(table, "accuracy/test") == pytest.approx(evaluations)


def test_clips_training_accuracy_is_among_the_names_in_its_loss(rig):
    built = rig("sit_clip", "protocol.updates=1")
    method, batch = built.method, built.batch([4, 2, 2, 4, 5, 5])
    with torch.no_grad():
        best = method.predict(batch.images, [batch.classes[n] for n in (2, 4, 5)]).argmax(1)
    expected = 100 * (torch.tensor([2, 4, 5])[best] == batch.labels).float().mean()
    method.context._scalars = Scalars()
    method.observe(batch)
    values = {name: value for _, name, value in method.context._scalars.take()}
    assert values["accuracy/stream"] == pytest.approx(expected.item()) != 0


def test_a_methods_own_values_are_copied_and_its_names_stay_text(experiment, tmp_path):
    class Own(ExperienceReplay):
        count = torch.zeros(1, dtype=torch.int64)

        def after_batch(self, batch):
            self.count += 1
            self.context.log("count", self.count)
            self.context.log("loss", 1000)
            self.context.log('=a,"λ"', np.float32(0.5))

    using(experiment("er", "scenario.tasks=1"), Own).run(1, tmp_path)
    assert list(series(logged(tmp_path), "count").values()) == list(range(1, 16))
    assert set(series(logged(tmp_path), "loss").values()) == {1000}
    assert set(series(logged(tmp_path), '\'=a,"λ"').values()) == {0.5}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("loss", torch.zeros(3), r"one number for 'loss', not \[3\]"),
        ("loss", "high", "not str"),
        (0.5, "loss", "takes a name"),
        ("two\nlines", 1, "takes a name"),
    ],
)
def test_a_wrong_value_is_explained(rig, name, value, message):
    with pytest.raises(UserError, match=message):
        rig("ncm").method.context.log(name, value)


def test_values_leave_the_device_only_at_evaluations_and_now_and_then(
    experiment, monkeypatch, tmp_path
):
    fetches, take = [], Scalars.take
    monkeypatch.setattr(Scalars, "take", lambda self: fetches.append(self.samples) or take(self))
    monkeypatch.setattr(supervisor, "_LOG_SECONDS", 1e9)
    record = experiment("er", *SHORT).run(1, tmp_path / "rarely")
    assert set(fetches) == {each.samples_seen for each in record.outcome.evaluations}
    monkeypatch.setattr(supervisor, "_LOG_SECONDS", -1)
    experiment("er", *SHORT).run(1, tmp_path / "always")
    assert set(fetches) == set(logged(tmp_path / "always")["samples"])
    assert logged(tmp_path / "always").equals(logged(tmp_path / "rarely"))


def test_the_progress_line_has_the_loss(run):
    lines = [line for line in run("er").stderr.splitlines() if " left" in line]
    assert lines
    assert all(", loss " in line for line in lines)


def test_a_log_that_cannot_be_written_costs_no_run(experiment, tmp_path, capsys):
    built = experiment("er", *SHORT)
    built.run(1, tmp_path / "a")
    [file] = tmp_path.glob("a/*/*.csv")
    (tmp_path / "b" / file.relative_to(tmp_path / "a")).mkdir(parents=True)
    built.run(1, tmp_path / "b")
    assert capsys.readouterr().err.count("Cannot write the log") == 1
    assert counts_in(tmp_path / "a") == counts_in(tmp_path / "b")


@pytest.mark.parametrize("kept", [None, 0.5, 1], ids=["missing", "cut", "whole"])
def test_a_resumed_run_says_if_its_log_has_lost_rows(
    experiment, monkeypatch, tmp_path, capsys, kept
):
    built = experiment("er", *SHORT)
    killer(monkeypatch)(40)
    with pytest.raises(KilledError):
        built.run(1, tmp_path, checkpoint_seconds=0)
    [file] = tmp_path.glob("*/*.scalars.csv")
    if kept is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    built.run(1, tmp_path)
    assert capsys.readouterr().err.count("lacks rows from before the checkpoint") == (kept != 1)


@pytest.fixture
def interrupted(experiment, monkeypatch, tmp_path):
    """Make a run whole, and then one that is killed after it has logged past its checkpoint."""

    def make(dashboard):
        built, extras = experiment("er", *SHORT), Extras([dashboard])
        built.run(1, tmp_path / "whole")
        killer(monkeypatch)(40)
        with pytest.raises(KilledError):
            built.run(1, tmp_path / "parts", checkpoint_seconds=0, extras=extras)
        add = RunLog.add

        def add_and_die(self, scalars):
            add(self, scalars)
            if scalars and scalars[-1].samples > 80:
                raise KilledError

        with monkeypatch.context() as patch:
            patch.setattr(RunLog, "add", add_and_die)
            with pytest.raises(KilledError):
                built.run(1, tmp_path / "parts", extras=extras)
        assert logged(tmp_path / "parts")["samples"].max() > 80
        built.run(1, tmp_path / "parts", extras=extras)
        assert counts_in(tmp_path / "parts") == counts_in(tmp_path / "whole")
        assert logged(tmp_path / "parts").equals(logged(tmp_path / "whole"))
        return list(logged(tmp_path / "whole").itertuples(index=False, name=None))

    return make


def assert_same(found, expected):
    assert Counter(each[:2] for each in found) == Counter(each[:2] for each in expected)
    values = [[each[2] for each in sorted(side)] for side in (found, expected)]
    assert values[0] == pytest.approx(values[1], rel=1e-5)


def in_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    [run] = Path(folder).glob("tensorboard/*/*")
    events = EventAccumulator(str(run), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return [(e.step, tag, e.value) for tag in events.Tags()["scalars"] for e in events.Scalars(tag)]


def test_tensorboard_has_each_step_of_a_resumed_run_once(interrupted, tmp_path):
    expected = interrupted("tensorboard")
    assert_same(in_tensorboard(tmp_path / "parts"), expected)


def test_a_finished_run_can_be_sent_later(run):
    run("continual_clip", "--zero-shot=fashion_styles", "--save-model")
    again = run("continual_clip", "--log=TensorBoard", "--save-model")
    assert "already finished" in again.stderr
    assert_same(in_tensorboard("results"), list(logged("results").itertuples(index=False)))
    assert len(load_records([Path("results")])) == 1


def test_wandb_has_each_step_of_a_resumed_run_once(interrupted, monkeypatch, tmp_path):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    folders = {f"WANDB_{name}DIR": str(tmp_path) for name in ("", "CACHE_", "CONFIG_", "DATA_")}
    for name, value in (
        {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"} | folders
    ).items():
        monkeypatch.setenv(name, value)
    try:
        expected = interrupted("wandb")
    finally:
        wandb.teardown()
    found, files = [], list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    for record in (Record.FromString(data) for file in files for data in leveldb_records(file)):
        row = {
            i.key or "/".join(i.nested_key): json.loads(i.value_json) for i in record.history.item
        }
        found += [(row["samples"], k, v) for k, v in row.items() if k[0] != "_" and k != "samples"]
    assert len({file.name for file in files}) == 1  # one run, by its id
    assert_same(found, expected)


def leveldb_records(file):
    """W&B's offline file is a LevelDB log: blocks of 32 kB, with 7 bytes before each part."""
    content, place, record = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (room := 32768 - place % 32768) < 7:
            place += room
            continue
        size, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        record, place = record + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # a whole record, or its last part
            yield record
            record = b""


def test_a_missing_package_is_named_before_any_work(run, monkeypatch):
    monkeypatch.setattr("ocl_bench.runner.dashboards.find_spec", lambda name: None)
    result = run("er", "--log=wandb")
    assert (result.exit_code, "Track" in result.stderr) == (1, False)
    assert "pip install wandb" in result.stderr
