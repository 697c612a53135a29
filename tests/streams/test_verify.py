"""The lock file, and the refusal of manifests that are not what they claim."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ocl_bench
from ocl_bench.files import hash_of
from ocl_bench.tracks import load_track, track_files
from ocl_scenarios import incremental
from ocl_scenarios.lock import read_lock
from ocl_scenarios.manifest import Manifest, _content_hash
from ocl_scenarios.registry import REGISTERED_SETTINGS, SCENARIOS


def build(cli, dataset, *words):
    flags = ["--scenario=vil", f"--dataset={dataset}", "--seed=1", "--out=m.parquet"]
    return cli("stream", "build", *flags, *words)


def test_every_registered_stream_is_rebuilt_without_any_data(cli, empty_home):
    result = cli("stream", "verify")
    assert result.exit_code == 0
    assert "cifar100 at 32 px: all 520 registered streams match" in result.stdout
    assert len(result.stdout.splitlines()) == len(read_lock().datasets)


def test_the_lock_has_seeds_1_to_5_of_every_possible_setting_and_track():
    assert {scenario.name for scenario in REGISTERED_SETTINGS} == set(SCENARIOS)
    impossible = {
        "cifar100": [incremental.Dil()],
        "fashion_styles": [incremental.Cil(tasks=20)],
        "pacs": [incremental.Cil(tasks=10), incremental.Cil(tasks=20)],
    }
    for locked, name in zip(read_lock().datasets, [*impossible, "pacs"], strict=True):
        found = [
            (SCENARIOS[s.scenario](**s.parameters), s.train_per_category, list(s.hashes))
            for s in locked.streams
        ]
        for track in map(load_track, track_files()):
            limit = locked.effective(track.protocol_for(name).get("train_per_category"))
            lacking = [s for s in REGISTERED_SETTINGS if (s, limit, [1, 2, 3, 4, 5]) not in found]
            assert lacking == impossible[name]


def test_released_lines_of_the_lock_never_change():
    """New streams go at the end of their dataset's list."""
    released = zip(read_lock().datasets, (78, 26, 75), strict=False)
    lines = [
        s.model_dump(mode="json") for locked, count in released for s in locked.streams[:count]
    ]
    assert hash_of(lines)[:16] == "a86b131b427ee592"


def test_a_scenario_that_drifts_fails_the_check_and_refuses_to_run(cli, monkeypatch):
    monkeypatch.setattr(
        incremental, "_even_groups", lambda count, groups: np.arange(count) % groups
    )
    result = cli("stream", "verify", "--dataset=fashion_styles")
    assert result.exit_code == 1
    assert "FAIL fashion_styles at 28 px: 10 streams differ" in result.stderr
    for track in ("paper", "demo"):
        refused = build(cli, "fashion_styles", f"--track={track}")
        assert "does not give the registered vil stream of seed 1" in refused.stderr
    assert not Path("m.parquet").exists()


@pytest.mark.parametrize(
    ("setting", "verdict"),
    [
        ("scenario.groups=5", "(a registered stream)"),
        ("scenario.groups=2", "(not a registered stream)"),
        ("protocol.train_per_category=7", "(not a registered stream)"),
        ("protocol.split=validation", "(not a registered stream)"),
    ],
)
def test_a_sound_manifest_is_confirmed(cli, setting, verdict):
    build(cli, "fashion_styles", f"--set={setting}")
    result = cli("stream", "verify", ".")
    assert (result.exit_code, verdict in result.stdout) == (0, True)


def test_a_released_manifest_is_confirmed_against_its_released_store(cli, empty_home):
    stored = Path(__file__).parents[1] / "stored" / "v1"
    assert "not been imported here" in cli("stream", "verify", stored).stderr
    (empty_home / "datasets").mkdir(parents=True)
    (empty_home / "datasets" / "old.arrow").write_bytes((stored / "store.arrow").read_bytes())
    assert cli("stream", "verify", stored).exit_code == 0


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def swapped(table):
    order = [len(table) - 1, *range(1, len(table) - 1), 0]
    for name in ("sample", "class_name", "domain"):
        table = with_column(table, name, table[name].take(order).to_pylist())
    return table


@pytest.mark.parametrize(
    ("edit", "header", "message"),
    [
        (swapped, {}, "gives another stream"),
        (lambda t: t, {"seed": 2}, "seed 2 gives another stream"),
        (lambda t: t, {"parameters": {"groups": 99}}, "gives another stream"),
        (lambda t: t.slice(0, 100), {}, "drops, adds or repeats samples"),
        (lambda t: with_column(t, "sample", [999] * len(t)), {}, "drops, adds or repeats"),
        (lambda t: with_column(t, "class_name", ["red"] * len(t)), {}, "class_name column"),
        (lambda t: with_column(t, "domain", ["calm"] * len(t)), {}, "domain column"),
        (lambda t: t.append_column("extra", t["task"]), {}, "columns have been changed"),
        (lambda t: t, {"dataset_fingerprint": "0" * 64}, "made for other data than colours"),
    ],
)
def test_an_edit_is_refused_even_with_a_fresh_hash(cli, colours, edit, header, message):
    build(cli, colours)
    manifest = Manifest.read(Path("m.parquet"))
    table = edit(manifest.table)
    forged = manifest.header.model_copy(update=header | {"content_hash": _content_hash(table)})
    replace(manifest, header=forged, table=table).write(Path("m.parquet"))
    result = cli("stream", "verify", "m.parquet", f"--dataset={colours}")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
    with pytest.raises(ocl_bench.UserError, match=message):
        ocl_bench.load_stream("m.parquet", colours)


def test_other_files_are_named_and_the_rest_still_checked(cli, colours):
    build(cli, colours)
    Path("a.parquet").write_text("text")
    pq.write_table(pa.table({"x": [1]}), "b.parquet")
    pq.write_table(pa.table({"x": [1]}, metadata={"ocl_bench": json.dumps([])}), "c.parquet")
    result = cli("stream", "verify", ".")
    assert result.stderr.count("is not a valid manifest") == 3
    assert result.stdout.startswith("OK m.parquet")
    assert "3 of 4 checks failed" in result.stderr
