"""The records in results/ and studies/, and the learning rates that tuning chose."""

from collections import defaultdict, namedtuple
from pathlib import Path

import pytest

from ocl_bench.runner.request import resolve
from ocl_bench.settings import recorded_values
from ocl_bench.sweeps.plan import plan_runs
from ocl_bench.sweeps.suite import RunsBlock, load_suite
from ocl_bench.tuning.selection import score_of, winner_of
from support import REPOSITORY, load_records
from tools.write_tables import committed

Run = namedtuple("Run", "track method config scenario seed")
FULL_SIZE = "studies/text_prior/paper.toml"
SIT_FULL_SIZE = "results/sit_full_size/suite.toml"


def planned(suite):
    runs = []
    for configuration, seed in plan_runs(load_suite(str(REPOSITORY / suite)), RunsBlock()):
        request = configuration.resolve("cpu")
        config = recorded_values(request.config)
        runs.append(
            Run(request.track.name, request.method.name, config, request.scenario.name, seed)
        )
    return runs


def made(files):
    runs = (record.run for record in load_records(files) if not record.run.method.source_hash)
    return [
        Run(r.track.name, r.method.name, r.method.config, r.stream.scenario, r.stream.seed)
        for r in runs
    ]


def assert_are_the_runs_of(runs, *suites):
    expected = [run for suite in suites for run in planned(suite)]
    assert (len(runs), [run for run in expected if run not in runs]) == (len(expected), [])


@pytest.mark.parametrize("folder", ["results", "studies"])
def test_every_record_is_valid(cli, empty_home, folder):
    result = cli("verify", "--no-run", *committed(folder))
    assert result.exit_code == 0, result.stdout


def test_a_published_row_has_todays_settings_and_all_its_seeds():
    runs = made(committed("results"))
    suites = "results/leaderboard.toml", "results/reproduction/frozen_clip.toml", FULL_SIZE
    suite = [run for name in (*suites, SIT_FULL_SIZE) for run in planned(name)]
    assert [run for run in runs if run not in suite] == []
    short = [r for r in runs if any(r._replace(seed=seed) not in runs for seed in (1, 2, 3))]
    assert [(run.track, run.method, run.seed) for run in short] == [
        ("scratch", "scr", 1),
        ("paper", "sit_clip", 1),
    ]


def test_the_full_size_comparison_leaves_out_none_of_its_runs():
    assert_are_the_runs_of(made(committed("results/paper-*")), FULL_SIZE)


def test_sit_clip_and_frozen_clip_were_tested_on_one_stream_and_the_same_images():
    files = committed("results/sit_full_size")
    assert_are_the_runs_of(made(files), SIT_FULL_SIZE)
    frozen, trained = load_records(files)
    assert (frozen.run.board, frozen.run.stream) == (trained.run.board, trained.run.stream)
    assert frozen.run.backbone.fingerprint == trained.run.backbone.fingerprint


def test_the_site_is_built_without_data_or_weights(cli, empty_home, monkeypatch):
    monkeypatch.delattr("ocl_bench.backbones.registry.BackboneSpec.load")
    assert "Skipping" not in cli("leaderboard", *committed("results")).stderr
    boards = list(Path("leaderboard/site/boards").glob("*.html"))
    assert (len(boards) >= 3, empty_home.exists()) == (True, False)
    assert not any("without a picture" in board.read_text("utf-8") for board in boards)
    index = Path("leaderboard/site/index.html").read_text("utf-8")
    assert index.partition('href="boards/')[2].startswith("compact-")


def test_tuning_made_its_suites_runs_and_none_on_a_test_split_or_a_tracks_seed():
    records, runs = load_records(committed("studies/tuning")), made(committed("studies/tuning"))
    assert {record.run.protocol.split for record in records} == {"validation"}
    assert {run.seed for run in runs}.isdisjoint({1, 2, 3})
    assert_are_the_runs_of(runs, "studies/tuning/rates.toml", "studies/tuning/topflow.toml")


def test_the_study_of_topflows_interpretations_leaves_out_none_of_its_runs():
    runs = made(committed("studies/topflow"))
    assert_are_the_runs_of(runs, "studies/topflow/interpretations.toml")


def test_lites_rates_are_the_grids_winners():
    keys, grids = {"finetune": "backbone_lr", "ridge": "penalty"}, defaultdict(dict)
    for record in load_records(committed("studies/tuning")):
        if record.run.stream.scenario == "mid_blurry":
            name = record.run.method.name
            config = resolve(name, "cil", track="paper").config.model_dump()
            value = (config | record.run.method.config)[keys.get(name, "lr")]
            grids[name][value] = score_of(record)
    assert len(grids) == 18
    for name, scores in grids.items():
        default, chosen = (
            getattr(resolve(name, "cil", track=track).config, keys.get(name, "lr"))
            for track in ("paper", "lite")
        )
        assert sorted(scores) == pytest.approx([default * factor for factor in (0.25, 1, 4, 16)])
        assert chosen == winner_of(scores, default), name
