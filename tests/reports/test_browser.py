"""The site, opened from disk in a real Chromium."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

import invented
from invented import HOSTILE, SHOWN
from ocl_bench.reporting.archive import Archive
from ocl_leaderboard.boards import boards_of
from ocl_leaderboard.report import render_rows
from ocl_leaderboard.site.pages import write_site

CROWDED, NAMED = "boards/lite-*.html", "boards/demo-*.html"
KINDS = ["index.html", CROWDED, "rows/method_03-*", "methods.html", "reported.html", "about.html"]
expect.set_options(timeout=30_000)  # the other core is busy with tests too


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    results, site = map(tmp_path_factory.mktemp, ("results", "site"))
    invented.write_crowded_board(
        results, scenario="online_vil", settings={"protocol.eval_period": 100}
    )
    texts = dict.fromkeys(["family", "paper", "status", "backbone"], HOSTILE)
    demo = {"seeds": [1], "track": "demo", "rename": lambda name: HOSTILE + name}
    invented.write(
        results,
        HOSTILE,
        settings={"method.x": HOSTILE},
        zero_shot={HOSTILE: (7, 9)},
        **texts,
        **demo,
    )
    # These names are special to Vega's tooltips, and to scripts.
    invented.write(results, "image", skill=0.3, flops=0, **demo)
    invented.write(results, "__proto__", skill=0.3, flops=0, older=True, **demo)
    invented.write(results, "constructor", skill=0.3, flops=7e12, older=True, **demo)
    archive = Archive([results])
    write_site(archive.runs, archive, site)
    [board] = boards_of(run for run in archive.runs if run.track == "lite")
    return site, board


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        names = [
            "chromium",
            "chromium-browser",
            "google-chrome",
            playwright.chromium.executable_path,
        ]
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip("Chromium is not installed")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, built):
    """Any message in the console, and any request beyond the site's own files, fails the test."""
    site, problems, contexts = built[0], [], []

    def check(request):
        if not request.url.startswith((f"{site.as_uri()}/", "blob:")):
            problems.append(request.url)

    def open_page(pattern, query="", width=1280, **options):
        context = browser.new_context(
            viewport={"width": width, "height": 900}, offline=True, **options
        )
        contexts.append(context)
        context.on("request", check)
        for event in ("console", "weberror", "requestfailed", "dialog"):
            context.on(event, lambda problem: problems.append(getattr(problem, "error", problem)))
        page = context.new_page()
        [file] = site.glob(pattern)
        page.goto(file.as_uri() + query)
        return drawn(page) if options.get("java_script_enabled", True) else page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def drawn(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    return page


def names(page):
    return page.locator("#results tbody tr:visible th a").all_inner_texts()


def cells(page, name):
    row = page.locator("#results tbody tr", has=page.get_by_role("link", name=name, exact=True))
    return [" ".join(text.split()) for text in row.locator("td").all_inner_texts()]


def curves(page):
    return drawn(page).locator("#curves .mark-line path").count()


def rows_of(board, base=None):
    bases = base and {board: next(row for row in board.rows if row.name == base)}
    return {row["method"]: row for row in json.loads(render_rows([board], "json", (), bases))}


def test_sorting(visit, built):
    page, rows = visit(CROWDED), rows_of(built[1])
    ranked = names(page)
    assert [rows[name]["rank"] for name in ranked] == [*range(1, 31), None, None]
    for title, field, sign in [
        ("A_last", "a_last_mean", -1),
        ("A_last", "a_last_mean", 1),
        ("Training FLOPs", "train_flops_mean", 1),
        ("Forgetting by class", "forgetting_mean", 1),
        ("Forgetting by class", "forgetting_mean", -1),
    ]:
        page.get_by_role("button", name=title, exact=True).click()
        order = "ascending" if sign == 1 else "descending"
        expect(page.locator(f"th[aria-sort={order}]")).to_have_text(title)
        values = [rows[name][field] for name in names(page)]
        known = [value for value in values if value is not None]
        assert values == sorted(known, key=lambda value: sign * value) + [None] * (32 - len(known))
    page.get_by_role("button", name="Method", exact=True).click()
    assert names(page) == sorted(rows)
    page.get_by_role("button", name="#").click()
    assert names(page) == ranked


def test_filters_narrow_the_table_and_the_charts(visit):
    page = visit(CROWDED)

    def numbers():
        return sorted(int(name[-2:]) for name in names(page))

    for key, value, expected in [
        ("buffer", "500", range(0, 30, 3)),
        ("backbone", "pocket_clip", range(2, 30, 3)),
        ("family", "prompts", range(1, 30, 3)),
        ("boundaries", "yes", [7]),
    ]:
        page.select_option(f"[name={key}]", value)
        assert numbers() == list(expected)
        assert curves(page) == min(len(expected), 5)
        assert page.locator("#training .mark-symbol path").count() == len(expected)
        page.get_by_role("button", name="Clear the filters").click()
    page.select_option("[name=family]", "replay")
    page.get_by_label("Name").fill("METHOD_1")
    assert numbers() == [12, 15, 18]
    page.get_by_label("Name").fill("no such")
    expect(page.get_by_role("status")).to_have_text("0 of 32 rows pass the filters.")
    assert curves(page) == 0


def test_the_legend_picks_curves_and_they_keep_their_colours(visit):
    page = visit(CROWDED)
    legend, top = page.locator("#legend"), names(page)[:5]

    def strokes():
        lines = drawn(page).locator("#curves .mark-line path")
        return set(lines.evaluate_all("lines => lines.map(line => line.getAttribute('stroke'))"))

    assert legend.locator("label:has(:checked)").all_inner_texts() == top
    assert page.locator("#curves .mark-area path").count() == 5
    before = strokes()
    legend.get_by_label(top[0]).uncheck()
    assert (len(before), before - strokes()) == (5, {"#0072b2"})
    legend.get_by_label("joint").check()
    assert strokes() == before
    for button, count in (("All", 32), ("None", 0), ("First 5", 5)):
        legend.get_by_role("button", name=button).click()
        assert curves(page) == count


def test_tooltips_give_the_figures(visit, built):
    page, row = visit(CROWDED), rows_of(built[1])["method_01"]
    page.locator("#curves .mark-rect path").last.hover()
    tip = page.locator("#vg-tooltip-element")
    expect(tip).to_contain_text("After 1,000 samples")
    expect(tip).to_contain_text(f"method_01{row['a_last_mean']:.2f} ± {row['a_last_std']:.2f}")
    page.get_by_label("Name").fill("method_01")
    drawn(page).locator("#bytes .mark-symbol path").hover()
    expect(tip).to_contain_text(f"{row['a_auc_mean']:.2f} ± {row['a_auc_std']:.2f}, 4 kB")


def test_the_comparison_is_the_reports(visit, built):
    page = visit(CROWDED)
    page.select_option("[name=versus]", label="method_05")
    page.select_option("[name=metric]", "a_last")
    expect(page.locator("#gap-title")).to_have_text("A_last against method_05")
    rows = rows_of(built[1], "method_05")
    for name in ("method_00", "method_29", "joint"):
        mean, low, high = (rows[name][f"a_last_diff{end}"] for end in ("", "_low", "_high"))
        assert cells(page, name)[3] == f"{mean:+.2f} [{low:+.2f}, {high:+.2f}]"
    assert cells(page, "lucky")[3] == f"{rows['lucky']['a_last_diff']:+.2f}"


def test_a_link_keeps_the_view(visit):
    page = visit(CROWDED, permissions=["clipboard-read", "clipboard-write"])
    page.select_option("[name=family]", "CLIP")
    page.get_by_role("link", name="The stream").click()
    page.select_option("[name=versus]", label="method_05")
    page.get_by_role("button", name="A_last", exact=True).dblclick()
    page.go_back()
    page.locator("#legend").get_by_label("method_02").check()
    page.get_by_role("button", name="Copy a link to this view").click()
    link = page.evaluate("navigator.clipboard.readText()")
    again = visit(CROWDED, "?" + link.partition("?")[2])
    for part in ("#results", "#legend label:has(:checked)"):
        assert again.locator(part).all_inner_texts() == page.locator(part).all_inner_texts()
    assert (len(names(again)), curves(again)) == (10, 6)
    stale = visit(CROWDED, "?family=gone&versus=gone&sort=gone&metric=gone&show=gone")
    assert len(names(stale)) == 32


def test_links_lead_from_the_overview_to_a_method_and_back(visit):
    page = visit("index.html")
    expect(page.locator(".card", has_text="Not the papers' setting.")).to_have_count(2)
    page.get_by_role("link", name="All 32 rows").click()
    drawn(page).locator("#results").get_by_role("link", name="method_03").click()
    expect(page.locator("#seeds tbody tr")).to_have_count(3)
    expect(page.locator("#domains tbody tr")).to_have_count(4)
    assert curves(page) == 3
    page.locator("#confusions .mark-rect path").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("of 100")
    page.get_by_role("link", name="method_03 on every board").click()
    page.locator(":target").get_by_role("link", name="online_vil").click()
    drawn(page).get_by_role("link", name="What the columns mean").click()
    expect(page.locator(":target")).to_have_text("Metrics")


def test_a_keyboard_is_enough(visit):
    page = visit(CROWDED)

    def tab_to(target):
        for _ in range(90):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    tab_to(page.get_by_role("button", name="Method", exact=True))
    page.keyboard.press("Enter")
    assert names(page)[0] == "joint"
    tab_to(page.locator("#legend").get_by_label("lucky"))
    page.keyboard.press("Space")
    assert curves(page) == 4


def test_tables_need_no_script(visit, built):
    page, rows = visit(CROWDED, java_script_enabled=False), rows_of(built[1], "method_00")
    assert len(names(page)) == 32
    row = rows["method_01"]
    assert cells(page, "method_01")[:4] == [
        "2†",
        *(f"{row[f'{m}_mean']:.2f} ± {row[f'{m}_std']:.2f}" for m in ("a_auc", "a_last")),
        "{:+.2f} [{:+.2f}, {:+.2f}]".format(
            *(row[f"a_auc_diff{e}"] for e in ("", "_low", "_high"))
        ),
    ]
    assert page.locator("button:visible, select:visible").count() == 0


def saved_texts(page, figure):
    with page.expect_download() as download:
        page.locator(f"#{figure} .export").click()
    assert download.value.suggested_filename.endswith(f"{figure}.svg")
    svg = ElementTree.parse(download.value.path()).getroot()
    assert svg.find("{*}rect").get("fill") == "#ffffff"
    return {element.text for element in svg.iter()}


def test_charts_are_saved_on_white_and_say_what_they_show(visit, built):
    page = visit(CROWDED, color_scheme="dark")
    for figure, note, labels in [
        ("curves", "Mean ± one standard deviation over seeds.", names(page)[:5]),
        ("training", "Unranked rows are hollow.", ["lucky"]),
        ("stream-picture", "Seed 1. Dashed lines are task boundaries.", ["sandal", "sketch"]),
    ]:
        title = {built[1].title, f"Not the papers' setting. {note}"}
        assert saved_texts(page, figure) >= {*labels, *title}


def test_names_stay_text(visit):
    page = visit(NAMED)
    assert names(page)[0] == " ".join(SHOWN.split())
    expect(page.locator("#zero-shot thead")).to_contain_text(SHOWN)
    expect(page.locator("#zero-shot td:last-child")).to_have_text(["9.00", "7.00"])
    assert curves(page) == 4
    page.locator("#curves .mark-rect path").last.hover()
    for name in (SHOWN, "image", "__proto__"):
        expect(page.locator("#vg-tooltip-element")).to_contain_text(name)
    assert saved_texts(page, "curves") >= {"image", "__proto__", "constructor"}
    page.select_option("[name=family]", index=1)
    assert len(names(page)) == 1
    page.locator("#results a:visible").click()
    drawn(page).locator("#confusions .mark-rect path").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(SHOWN)
    assert page.locator("img").count() == 0


def test_each_count_of_flops_has_its_own_column_and_chart(visit):
    page = visit(NAMED)
    assert {name: cells(page, name)[-4:-1] for name in ("image", "__proto__", "constructor")} == {
        "image": ["0", "25 T", "20 T"],
        "__proto__": ["-", "-", "-"],
        "constructor": ["-", "-", "7 T"],
    }
    points = [
        page.locator(f"#{chart} .mark-symbol path").count() for chart in ("training", "flops")
    ]
    assert points == [2, 3]
    training = saved_texts(page, "training")
    assert ({"image", "0"} <= training, "constructor" in training) == (True, False)


def test_the_theme_follows_the_system_until_it_is_chosen(visit):
    page = visit("index.html", color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 29)")
    page.get_by_role("button", name="Dark theme").click()
    page.get_by_role("link", name="About").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.parametrize("pattern", [*KINDS, NAMED])
def test_no_page_is_wider_than_a_phone(visit, pattern):
    assert visit(pattern, width=340).evaluate("document.documentElement.scrollWidth") == 340
