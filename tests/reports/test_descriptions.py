"""What the site says of methods and scenarios is what their code says."""

import inspect
import re
import shlex
import sys
import tomllib
from pathlib import Path

import click
import numpy as np
import pytest

import invented
import ocl_baselines
from ocl_bench.cli import main
from ocl_bench.plugins.methods import find_method
from ocl_bench.records.record import MethodInfo
from ocl_bench.reporting.defaults import all_settings
from ocl_bench.reporting.descriptions import built_in_methods, method_text, scenario_examples
from ocl_bench.settings import configure, flat_values, recorded_values
from ocl_bench.tracks import track_files
from ocl_leaderboard.boards import boards_of
from ocl_leaderboard.site.advice import advised_boards, picks_of
from ocl_leaderboard.site.glossary import glossary
from ocl_leaderboard.site.links import method_paper_link
from ocl_leaderboard.site.overview import prominence
from ocl_leaderboard.site.prose import Block, prose_of
from ocl_leaderboard.site.sketch import sketch_of
from ocl_leaderboard.site.verdict import verdict_of
from ocl_leaderboard.sources import MethodText
from support import METHODS


def info(name, config, **more):
    fields = {"title": "", "paper": "", "version": 1, "source_hash": None} | more
    return MethodInfo(name=name, config=config, **fields)


def test_every_method_is_read_from_its_file_as_python_imports_it():
    assert set(built_in_methods()) == set(METHODS)
    for name, text in built_in_methods().items():
        cls = find_method(name).cls
        docstring = inspect.cleandoc(cls.__doc__ or sys.modules[cls.__module__].__doc__)
        declared = cls.title, cls.paper, cls.port_status, cls.family, docstring
        assert (text.title, text.paper, text.status, text.family, text.docstring) == declared
        assert prose_of(docstring).idea


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in METHODS),
        ("er", {"optimizer.kind": "sgd", "gtp.weight": 0.5}),
        ("topflow", {"preset": "gentle", "gtp.clustering": "kmeans"}),
    ],
)
def test_a_records_settings_are_completed_to_those_of_its_run(name, changes):
    config = configure(find_method(name).cls.Config, "method", changes)
    recorded = recorded_values(config)
    off = {term for term in config._terms() if term not in recorded} if "lr" in recorded else set()
    values = flat_values(config).items()
    expected = {f"method.{key}": value for key, value in values if key.split(".")[0] not in off}
    assert all_settings(info(name, recorded)) == expected


def test_a_plugin_under_a_built_in_name_has_only_its_own_words_and_settings():
    own = {"paper": "Mine, arXiv 2501.01234", "status": "a first try", "source_hash": "ab"}
    plugin = info("er", {"lr": 1}, **own)
    text = method_text(plugin)
    assert (text.docstring, text.paper, text.status) == ("", own["paper"], own["status"])
    assert method_paper_link(text).address == "https://arxiv.org/abs/2501.01234"
    assert all_settings(plugin) == {"method.lr": 1}


def test_a_paper_that_is_not_listed_is_linked_to_a_search():
    new = MethodText("new", "New", "Li & Wu, A Title", "", "", docstring="An idea.")
    assert method_paper_link(new) == (
        "https://scholar.google.com/scholar?q=Li+%26+Wu%2C+A+Title",
        True,
    )
    namesake = MethodText("mine", "Mine", "Beyond Rainbow Memory", "", "", is_plugin=True)
    assert method_paper_link(namesake).is_search


def test_a_docstring_is_split_into_idea_details_and_departures():
    prose = prose_of(
        "An idea\nin two lines.\n\nThe loss is\n\n    L = a\n      + b\n\n"
        "It is fast. Departure: one. And more.\n\nDepartures from the code:\n- two,\n  still two\n"
        "- three\n\nA last word."
    )
    assert prose.idea == "An idea in two lines."
    assert prose.details == [
        Block("paragraph", ["The loss is"]),
        Block("formula", ["L = a\n  + b"]),
        Block("paragraph", ["It is fast."]),
        Block("paragraph", ["A last word."]),
    ]
    assert [block.texts for block in prose.departures] == [
        ["Departure: one. And more."],
        ["Departures from the code:"],
        ["two, still two", "three"],
    ]


def test_the_glossary_defines_every_track_and_status():
    statuses = {value for name, value in vars(ocl_baselines).items() if name.isupper()}
    assert (set(glossary().tracks), set(glossary().statuses)) == (set(track_files()), statuses)


def test_the_sketch_of_sharp_tasks_shows_no_blur():
    example = next(each for each in scenario_examples() if each.name == "cil")
    [panel] = sketch_of(example)
    cells = re.findall(r"M(\d+) (\d+)h(\d+)", "".join(panel.paths.values()))
    tasks = {
        (line, np.searchsorted(panel.boundaries, column, "right"))
        for start, line, width in cells
        for column in range(int(start), int(start) + int(width))
    }
    assert len(tasks) == panel.lines == len(set(example.classes))


def test_advice_names_the_best_for_each_need_and_those_that_may_be_as_good():
    compact = {"track": "compact"}
    runs = [
        *invented.runs("buffered", [80, 81, 82], config={"buffer_size": 5}, **compact),
        *invented.runs("plain", [70, 71, 72], fields={"a_last": 90}, **compact),
        *invented.runs("erratic", [50, 68, 80], fields={"trainable_parameters": 0}, **compact),
        *invented.runs("lucky", [99], **compact),
    ]
    small = [*invented.runs("a", [1, 2, 3]), *invented.runs("b", [4, 5, 6])]
    [board] = advised_boards(boards_of([*small, *runs]))
    picks = [pick for same_row in picks_of(board) for pick in same_row]
    assert [(p.need, p.row.name, [row.name for row in p.close]) for p in picks] == [
        ("The best accuracy along the stream", "buffered", ["erratic"]),
        ("The best accuracy at the end", "plain", ["erratic"]),
        ("The best with no replay buffer", "plain", ["erratic"]),
        ("The best with no gradient training", "erratic", []),
    ]
    assert [each.named_by.track for each in advised_boards(boards_of(small))] == ["lite"]


@pytest.mark.parametrize(
    ("trained_scores", "first"),
    [([], "compact"), ([90], "compact"), ([70, 71, 72, 73, 74], "paper")],
)
def test_a_board_that_ranks_no_trained_method_says_so_and_gives_no_advice(trained_scores, first):
    frozen = {"track": "paper", "fields": {"trainable_parameters": 0}}
    runs = [
        *invented.runs("lda", [80, 81, 82, 83, 84], **frozen),
        *invented.runs("means", [60, 61, 62, 63, 64], **frozen),
        *invented.runs("tuned", trained_scores, track="paper"),
        *invented.runs("a", [1, 2, 3], track="compact"),
        *invented.runs("b", [4, 5, 6], track="compact"),
    ]
    boards = sorted(boards_of(runs), key=prominence)
    assert [board.named_by.track for board in advised_boards(boards)] == [first]
    warned = [b.named_by.track for b in boards if "gradient descent" in verdict_of(b).evidence]
    assert warned == (["paper"] if first == "compact" else [])


def test_a_board_that_ranks_nothing_follows_one_that_ranks_trained_methods():
    runs = [
        *invented.runs("tuned", [90], track="paper"),
        *invented.runs("frozen", [70], track="paper"),
        *invented.runs("a", [1, 2, 3], track="compact"),
        *invented.runs("b", [4, 5, 6], track="compact"),
    ]
    boards = sorted(boards_of(runs), key=prominence)
    assert [(b.named_by.track, len(b.ranks)) for b in boards] == [("compact", 2), ("paper", 0)]


@pytest.mark.full
def test_the_commands_for_adding_a_method_are_valid_and_its_example_passes_the_check(built, cli):
    page = (built.site / "submit.html").read_text("utf-8")
    commands = re.findall(r"(?:^|\">|<code>)ocl-bench ([a-z][^<\n]+)", page, re.MULTILINE)
    assert len(commands) > 6
    Path("results").mkdir()
    for name, *words in map(shlex.split, commands):
        main.commands[name].make_context(name, words, click.Context(main))
    cli("new-method", "my_idea")
    project = tomllib.loads(Path("my_idea/pyproject.toml").read_text("utf-8"))["project"]
    module, name = project["entry-points"]["ocl_bench.methods"]["my_idea"].split(":")
    file = Path("my_idea", module, "__init__.py")
    assert f"<code>{file.as_posix()}</code>" in page
    file.write_text(re.search(r'id="example"[^>]*>([^<]+)', page)[1])
    result = cli("check", f"{file}:{name}", "--offline")
    assert (result.exit_code, "PASS" in result.stdout) == (0, True)
