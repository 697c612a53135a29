"""The markers from which tools/write_tables.py makes the manual's tables."""

import json

import pytest

from ocl_baselines import er
from support import REPOSITORY
from tools.write_tables import MarkerError, filled

BOARD = "results/compact-cifar100-mid_blurry"
THREE = f"{BOARD} --defaults --method sit_clip --method ncm --method er"


def marked(arguments, *options, kind="table"):
    lines = "\n".join([arguments, *options])
    return f"<!-- {kind}: {lines}\n-->\nstale\n<!-- end -->"


def cells_of(page):
    return [line[2:-2].split(" | ") for line in filled(page).splitlines() if line[:2] == "| "]


def test_a_table_has_the_reports_figures_and_replaces_only_its_own_text(cli):
    flags = ["--defaults", "--method=ncm", "--versus=er", "--format=json"]
    ncm = json.loads(cli("report", REPOSITORY / BOARD, *flags).stdout)[0]
    columns = 'columns = ["n", "a_auc", "a_auc_diff"]'
    page = f"Before\n\n{marked(f'{THREE} --versus er', columns, 'digits = 2')}\n\nAfter\n"
    header, _, _, shown, base = cells_of(page)
    assert header == ["Method", "Seeds", "A_auc", "Δ A_auc"]
    assert shown == [
        "`ncm`",
        "3",
        "{a_auc_mean:.2f} ± {a_auc_std:.2f}".format_map(ncm),
        "{a_auc_diff:+.2f} [{a_auc_diff_low:+.2f}, {a_auc_diff_high:+.2f}]".format_map(ncm),
    ]
    assert (base[0], base[-1]) == ("`er`", "-")
    text = filled(page)
    assert (text[:6], text[-6:], "stale" in text) == ("Before", "After\n", False)
    assert filled(text) == text


def test_the_leaders_join_the_named_rows_and_a_tie_is_marked():
    rows = 'rows = [{ label = "er", title = "Replay" }, "ncm"]'
    page = marked(f"{THREE} --metric a_last", rows, "top = 2", 'columns = ["rank"]')
    assert cells_of(page)[2:] == [["`sit_clip`", "1"], ["`ncm`", "† 2"], ["Replay", "3"]]


def test_ideas_are_the_docstrings_first_sentences():
    text = filled(marked(THREE, 'rows = ["er"]', "ideas = true"))
    [idea] = [line for line in text.splitlines() if line.startswith("- ")]
    assert idea.split() == ["-", "`er`:", *er.__doc__.partition("\n\n")[0].split()]


def test_the_missing_methods_are_online_ones_that_the_report_lacks():
    text = filled(marked(THREE, kind="missing"))
    assert [f"`{name}`" in text for name in ("mvp", "ncm", "icarl")] == [True, False, False]


def test_a_marker_in_a_code_block_is_left_alone():
    page = f"```text\n{marked('nowhere')}\n```\n"
    assert filled(page) == page


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (marked(THREE, 'rows = ["mvp"]'), "No line of the report has"),
        (marked(THREE, 'columns = ["a_acu"]'), "no field a_acu"),
        (marked(THREE, 'columns = [{ show = "n", dataset = "pacs" }]'), "No line of the report"),
        (marked(THREE, "colour = 1"), "colour"),
        (marked(THREE, 'rows = [{ method = ["er", "ncm"] }]'), "several values of a_auc"),
        (marked(f"{BOARD} --method nobody"), "nobody"),
        (marked(THREE).removesuffix("<!-- end -->") + marked(THREE), "lacks its <!-- end -->"),
    ],
)
def test_a_mistake_is_refused(page, message):
    with pytest.raises(MarkerError, match=message):
        filled(page)


def test_the_order_of_a_board_is_compared_with_a_papers_pair_by_pair():
    """The paper puts MVP above the other two. This board has it below both, by either score."""
    three = f"{BOARD} --defaults --method mvp --method ait_clip --method continual_clip"
    text = filled(marked(f"{three} --method er", 'table = "SIT 1"', kind="order"))
    assert "3 methods with Table 1 of the SIT paper. Of their 3 pairs, 1 have" in text
    assert "and 0 in A_last" in text
    with pytest.raises(MarkerError, match="one line for each method"):
        filled(marked("results --method mvp", 'table = "SIT 1"', kind="order"))
