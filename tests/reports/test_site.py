"""The site's files, without a browser."""

import json
import re
import shlex
import shutil
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import invented
from ocl_bench.reporting.archive import Archive
from ocl_bench.reporting.command import repeat_command
from ocl_bench.reporting.descriptions import built_in_methods
from ocl_leaderboard.boards import boards_of
from ocl_leaderboard.site import chart_data
from ocl_leaderboard.site.costs import relative_cost
from ocl_leaderboard.site.pages import write_site
from ocl_leaderboard.site.reproduced import reproduced_figures
from ocl_leaderboard.sources import Confusions
from support import load_records, write_files

SITE, RESULTS = Path("leaderboard/site"), Path("results")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, *attributes):
        return [each[key] for _, each in self.tags for key in attributes if key in each]


def only(pattern):
    [file] = SITE.glob(pattern)
    return file


def test_every_link_leads_somewhere_in_the_site_and_every_page_is_reached(cli, monkeypatch):
    monkeypatch.setattr("ocl_leaderboard.site.chart_data.ROWS_PER_PAGE", 2)
    monkeypatch.setattr("ocl_leaderboard.site.pages._METHOD_ROWS_PER_PAGE", 2)
    for name in ("er", "ER", "../../up", invented.HOSTILE):
        invented.write(RESULTS, name, seeds=[1], rename=lambda _, name=name: name)
    paper = {"track": "paper", "dataset": "cifar100", "backbone": "clip_vit_b16"}
    invented.write(RESULTS, "sit_clip", seeds=[1], **paper)
    cli("leaderboard")
    pages = {file.resolve(): Page(file) for file in SITE.rglob("*.html")}
    reached = set()
    for file, page in pages.items():
        assert not any(tag == "img" or "onerror" in each for tag, each in page.tags)
        assert not any("//" in source for source in page.values("src"))
        assert len(set(page.values("id"))) == len(page.values("id"))
        for link in map(urlsplit, set(page.values("href", "src")) - {"data:,"}):
            if link.scheme == "https":
                papers = ("arxiv.org", "doi.org", "openreview.net", "proceedings.mlr.press")
                assert link.netloc in (*papers, "scholar.google.com")
                continue
            target = (file.parent / link.path).resolve() if link.path else file
            assert (link.scheme, link.netloc, link.path.startswith("/")) == ("", "", False)
            assert not link.fragment or link.fragment in pages[target].values("id")
            reached.add(target)
    files = {file.resolve() for file in SITE.rglob("[!.]*") if file.is_file()}
    assert reached == files
    assert len(list(SITE.glob("rows/*"))) == 5
    assert "84.34 ± 0.56" in Page(only("boards/paper*.html")).text


def test_the_downloads_are_the_reports(cli):
    invented.write(RESULTS)
    cli("leaderboard")
    for pattern, flags in [
        ("results.csv", "--format=csv"),
        ("boards/*.csv", "--format=csv"),
        ("runs.csv", "--format=csv --runs"),
        ("boards/*.tex", "--format=latex"),
    ]:
        assert only(pattern).read_text("utf-8") == cli("report", *flags.split()).stdout


def test_a_new_build_removes_withdrawn_rows_and_nothing_else(cli):
    invented.write(RESULTS, "kept")
    withdrawn = invented.write(RESULTS, "withdrawn", scenario="cil")
    cli("leaderboard")
    kept = only("rows/kept*")
    (SITE / "rows" / "mine.html").write_text("mine")
    write_files(SITE / "manual", {"index.html": b"the manual"})
    assert "Removed" not in cli("leaderboard").stderr
    board = only("boards/*cil*.html").name
    shutil.rmtree(withdrawn[0].parent)
    notice = cli("leaderboard").stderr
    assert ("Removed 1 board page and 1 row page" in notice, board in notice) == (True, True)
    assert (SITE / "manual" / "index.html").read_text() == "the manual"
    assert list(SITE.glob("methods/withdrawn*")) == []
    assert sorted(SITE.glob("rows/*")) == [kept, SITE / "rows" / "mine.html"]
    assert (list(SITE.glob("boards/*cil*")), len(list(SITE.glob("streams/*")))) == ([], 1)


def test_a_rows_page_has_its_facts_and_a_command_that_repeats_it(cli, run, tiny_options):
    run("er", "--seed=1", "--seed=2", "--set=method.lr=0.02", "--set=protocol.mean=.1,.2,.3")
    cli("leaderboard")
    text = Page(only("rows/*")).text
    runs = json.loads(cli("report", "--runs", "--format=json").stdout)
    by_domain = [record.outcome.by_domain for record in load_records([RESULTS])]
    calm = sum(50 * counts.correct[0] / counts.total[0] for counts in by_domain)
    facts = [
        "Rolnick et al.",
        built_in_methods()["er"].status,
        "lr = 0.02 changed",
        f"calm{calm:.2f}",
    ]
    for fact in [*facts, *(f"{r['seed']}{r['a_auc']:.2f}{r['a_last']:.2f}" for r in runs)]:
        assert fact in text

    command = next(line for line in text.splitlines() if line.startswith("ocl-bench run"))
    options = tiny_options("er")
    local = {"PATH": options["backbone"], "colours": options["dataset"]}
    words = [local.get(word, word) for word in shlex.split(command)[1:]]
    assert "already finished" not in cli(*words).stderr
    again = json.loads(cli("report", "repeated", "--runs", "--format=json").stdout)
    assert [(r["id"], r["a_last"]) for r in again] == [(r["id"], r["a_last"]) for r in runs]
    assert only("streams/*.js")  # from the manifest, since this data is in no registry


def test_a_rows_page_has_its_task_metrics_and_matrix(cli):
    invented.write(RESULTS, scenario="cil")
    cli("leaderboard")
    [row], text = json.loads(cli("report", "--format=json").stdout), Page(only("rows/*")).text
    assert f"Forgetting by task{row['task_forgetting_mean']:.2f}" in text
    for task, line in enumerate(row["task_matrix_mean"], start=1):
        assert f"{task}{''.join(f'{value:.1f}' for value in line[:task])}\n" in text


@pytest.mark.parametrize(
    ("manual", "from_a_row"),
    [("manual/", "../manual/index.html"), ("https://example.org/m/", "https://example.org/m/")],
)
def test_every_page_links_to_the_manual_and_the_repository(cli, manual, from_a_row):
    invented.write(RESULTS, seeds=[1])
    cli("leaderboard", f"--manual={manual}", "--repository=https://example.org/a?b&c")
    assert {from_a_row, "https://example.org/a?b&c"} <= set(Page(only("rows/*")).values("href"))


@pytest.mark.parametrize(
    "flag", ["--repository=example.org/a", "--repository=javascript:x", "--manual=javascript:x"]
)
def test_an_address_that_is_no_page_is_refused(cli, flag):
    invented.write(RESULTS, seeds=[1])
    result = cli("leaderboard", flag)
    assert (result.exit_code, "must start with https://" in result.stderr) == (1, True)
    assert not SITE.exists()


def test_a_figure_that_several_tables_print_is_listed_once():
    paper = {"track": "paper", "dataset": "cifar100", "backbone": "clip_vit_b16"}
    runs = invented.runs("continual_clip", [70, 72], **paper)
    changed = invented.runs("continual_clip", [1], settings={"method.template": "{}"}, **paper)
    auc, last = reproduced_figures(boards_of([*runs, *changed]))
    assert [(f.column, f.measured.mean, f.runs) for f in (auc, last)] == [
        ("a_auc", 71, 2),
        ("a_last", 61, 2),
    ]
    assert {"1", "4"} <= {panel.table.number for panel in auc.panels}


def test_tracks_come_in_order_of_size(cli):
    for track in ("demo", "lite", "compact", "paper"):
        invented.write(RESULTS, seeds=[1, 2, 3, 4, 5], track=track)
    cli("leaderboard")
    order = re.findall(r">(\w+) track<", (SITE / "index.html").read_text("utf-8"))
    assert order == ["paper", "compact", "lite", "demo"]


def test_an_older_records_cost_is_named_for_what_it_is_and_its_zero_is_unknown(cli):
    invented.write(RESULTS, "own_network", skill=0.9, flops=0, older=True)
    invented.write(RESULTS, "er", older=True)
    cli("leaderboard")
    for pattern in ("index.html", "boards/*.html", "rows/own_network*"):
        page = only(pattern).read_text("utf-8")
        assert "Backbone FLOPs<small>training and evaluation" in page
        assert not re.search(r"Training FLOPs|>0<|>0 FLOPs", page)


@pytest.mark.parametrize(
    ("costs", "older", "text"),
    [
        ([6, 2, 3], [], "3.0 times the training FLOPs of the cheapest ranked row."),
        ([6, 0, 3], [], "2.0 times the training FLOPs of the cheapest ranked row that trains."),
        ([6, 0], [], "No ranked row that trains takes fewer training FLOPs."),
        ([0, 2], [], "No ranked row takes fewer training FLOPs."),
        (
            [6, 1, 3],
            [1],
            "2.0 times the training FLOPs of the cheapest ranked row. "
            "That count is unknown for 1 of the ranked rows.",
        ),
        ([6, 1], [1], ""),
        ([6e13, 1e13], [0], "2.0 times the backbone FLOPs of the cheapest ranked row."),
        ([0, 3], [0, 1], ""),
    ],
)
def test_the_leaders_cost_is_compared_only_with_its_own_kind(costs, older, text):
    [board] = boards_of(
        run
        for place, cost in enumerate(costs)
        for run in invented.runs(str(place), [50 - place] * 3, flops=cost, older=place in older)
    )
    assert relative_cost(board, board.leader) == text


def test_the_command_states_what_todays_track_would_set_otherwise():
    info = invented.record(
        "slca", config={"backbone_lr": 1e-4, "period": 500, "buffer_size": 7}
    ).run
    older = info.model_copy(update={"protocol": info.protocol.model_copy(update={"updates": 2})})
    assert repeat_command(older, [1]).text.split(" --set ")[1:] == [
        "method.backbone_lr=0.0001",
        "method.buffer_size=7",
        "protocol.updates=2",
        "protocol.precision=fp32",
    ]


def test_a_registered_stream_is_drawn_without_its_manifest_and_no_other_is(cli):
    invented.write(RESULTS, seeds=[1])
    invented.write(RESULTS, seeds=[1], settings={"protocol.split": "validation"})
    archive = Archive([RESULTS])
    streams = {run.split: archive.stream(run) for run in archive.runs}
    assert (len(streams["test"]), streams["validation"]) == (1000, None)


def test_confusions_that_are_damaged_during_a_build_are_named_and_left_out(cli, capsys):
    [file] = invented.write(RESULTS, seeds=[1])
    archive = Archive([RESULTS])
    file.write_text(file.read_text().replace('"confusions":[[0,', '"confusions":[[99,'))
    write_site(archive.runs, archive, Path("leaderboard/site"))
    assert f"Leaving out the confusions of {file}" in capsys.readouterr().err
    assert "are damaged" in Page(only("rows/*")).text


def test_a_long_curve_is_thinned_but_keeps_its_end():
    curve = [(n + 1, n % 100) for n in range(1, 5000)]
    fields = {"curve": curve, "eval_period": 1, "samples": 5000}
    [board] = boards_of(invented.runs("er", [50], fields=fields))
    [row] = chart_data.board_data(board, board.rows)["rows"]
    assert (len(row["curve"]), row["step"], row["curve"][-2:]) == (
        500,
        10,
        [[4990, 90], [5000, 40]],
    )


@pytest.mark.parametrize("passes", [1, 5])
def test_a_reference_is_a_level_line_along_the_stream(passes):
    [joint] = invented.runs("joint", [70], shuffled_epochs=1)
    [board] = boards_of([*invented.runs("er", [50]), replace(joint, samples=1000 * passes)])
    assert chart_data.board_data(board, board.rows)["rows"][1]["curve"] == [[0, 60], [1000, 60]]


def test_many_classes_share_the_rows_of_the_confusions():
    [board] = boards_of(invented.runs("er", [50]))
    confusions = Confusions(
        list(map(str, range(401))), np.array([(0, 0, 3), (2, 1, 4), (400, 3, 5)])
    )
    drawn = chart_data.row_data(board.rows[0], confusions)["confusions"]
    cells = np.frombuffer(b64decode(drawn["cells"]), "<u4").tolist()
    assert (drawn["perRow"], cells) == (3, [0, 7, 133 * 134 + 1, 5])
    assert (drawn["names"][0], drawn["names"][-1]) == ("0 and others", "399 and others")
    assert chart_data.commonest_mistakes(confusions) == [("400", "3", 5, 100), ("2", "1", 4, 100)]


@pytest.mark.parametrize("name", ["results.csv", "index.html", "assets/style.css"])
def test_a_file_of_the_users_own_is_never_overwritten(cli, name):
    invented.write(Path("results"), seeds=[1])
    write_files(Path("paper"), {name: b"mine"})
    result = cli("leaderboard", "--out=paper")
    assert (result.exit_code, f"would overwrite {name} in paper" in result.stderr) == (1, True)
    assert [file.read_text() for file in Path("paper").rglob("*.*")] == ["mine"]


@pytest.mark.parametrize("is_of_an_earlier_release", [False, True])
def test_a_site_is_rebuilt_until_its_user_edits_it(cli, is_of_an_earlier_release):
    site = write_files(Path("leaderboard/site"), {"CNAME": b"mine"})
    invented.write(Path("results"), seeds=[1])
    cli("leaderboard")
    if is_of_an_earlier_release:
        (site / ".ocl-bench-site.json").unlink()
    invented.write(Path("results"), "ncm", seeds=[1])
    assert cli("leaderboard").exit_code == 0
    assert ((site / "CNAME").read_text(), "ncm" in (site / "runs.csv").read_text()) == (
        "mine",
        True,
    )
    (site / "runs.csv").write_text("annotated")
    assert "would overwrite runs.csv" in cli("leaderboard").stderr
