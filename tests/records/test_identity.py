"""A method, a scenario or the protocol can gain a setting without changing a released id."""

import pytest

from ocl_bench.protocol import Protocol
from ocl_bench.records.folder import read_record
from ocl_bench.records.record import DatasetInfo
from ocl_bench.settings import Settings, added, recorded_values
from ocl_scenarios.manifest import Manifest
from ocl_scenarios.registry import SCENARIOS
from support import REPOSITORY, table

STORED = sorted((REPOSITORY / "tests/stored").glob("*/record.json"))
FIRST_FIELDS = {
    "train_per_category", "test_per_category", "image_size", "interpolation", "mean", "std",
    "batch_size", "replay_batch_size", "updates", "augment", "autoaugment", "flip", "eval_period",
    "precision",
}  # fmt: skip


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.parent.name)
def test_a_later_protocol_keeps_a_runs_id_and_board_until_its_new_field_is_set(file):
    class Later(Protocol):
        passes: int = added(1)

    record = read_record(file)

    def names(**changes):
        later = Later(**record.run.protocol.model_dump(), **changes)
        run = record.run.model_copy(update={"protocol": later})
        return {run.id, run.board}

    assert names() == {record.id, record.run.board}
    assert names(passes=2).isdisjoint(names())


def test_every_later_field_of_the_protocol_follows_the_rule():
    protocol = read_record(STORED[0]).run.protocol
    assert set(recorded_values(protocol)) == FIRST_FIELDS


def test_a_later_scenario_keeps_its_streams_header():
    class Later(SCENARIOS["cil"]):
        passes: int = added(1)

    def header(scenario):
        return Manifest.build(scenario, table([3, 3]), "data", 1).header

    assert header(Later(tasks=2)) == header(SCENARIOS["cil"](tasks=2))
    assert header(Later(tasks=2, passes=2)).parameters["passes"] == 2


def test_the_rule_reaches_nested_settings():
    class Inner(Settings):
        old: int = 1
        new: int = added(2)

    class Outer(Settings):
        inner: Inner = Inner()

    assert recorded_values(Outer()) == {"inner": {"old": 1}}
    assert recorded_values(Outer(inner=Inner(new=3))) == {"inner": {"old": 1, "new": 3}}


def test_facts_that_older_records_hold_in_sentences_are_read_from_them():
    notes = ["This is not the official PACS: its images are 96 × 96 pixels."]
    assert not DatasetInfo(name="pacs", notes=notes).is_official
    assert DatasetInfo(name="pacs", notes=["Another note."]).is_official
    assert not DatasetInfo(name="pacs", notes=[], is_official=False).is_official
    older = read_record(next((REPOSITORY / "results").glob("lite-pacs-*/ncm-seed1-*.json")))
    assert (older.threads, older.run.dataset.is_official) == (1, False)
