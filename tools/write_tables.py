"""Fill the manual's tables of results from the committed records.

    <!-- table: results --track compact
    rows = ["sit_clip", "er"]
    columns = ["n", "a_auc", "a_last"]
    -->
    <!-- end -->

The first line has arguments of `ocl-bench report`, and the optional others are TOML. The text
between the two comments is replaced. CONTRIBUTING.md describes the options.
"""

import json
import re
import shlex
import subprocess
import tomllib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import combinations, takewhile
from math import comb
from pathlib import Path
from typing import Any

from click.testing import CliRunner

from ocl_bench.cli import main
from ocl_leaderboard.reported.papers import find_table, panels_of
from tools.write_catalogue import built_in_methods, idea_of

REPOSITORY = Path(__file__).parents[1]
Line = Mapping[str, Any]  # of a report in JSON
Choice = str | Mapping[str, Any]  # of a row or a column

_START = re.compile(r"^<!-- (?:table|missing|order):", re.MULTILINE)
_FENCE = re.compile(r"(^```.*?^```$)", re.MULTILINE | re.DOTALL)
_MARKED = re.compile(
    r"^(?P<marker><!-- (?P<kind>table|missing|order):"
    r"(?P<arguments>[^\n]*?)(?P<options>\n[^>]*?)? ?-->\n)"
    r"(?:(?!<!--).)*<!-- end -->$",
    re.MULTILINE | re.DOTALL,
)
_TITLES = {
    "a_auc": "A_auc",
    "a_avg": "A_avg",
    "a_last": "A_last",
    "bwt": "BWT",
    "measured": "Ours",
    "n": "Seeds",
    "reported": "Published",
}
_USUAL_COLUMNS = ("backbone", "n", "a_auc", "a_last", "rank")
_TEXT_COLUMNS = ("backbone", "dataset", "family", "method", "scenario", "settings", "track")


class MarkerError(Exception):
    pass


def pages() -> list[Path]:
    patterns = ("README.md", "docs/*.md", "studies/*.md")
    return [page for pattern in patterns for page in sorted(REPOSITORY.glob(pattern))]


def filled(text: str) -> str:
    """The page with current tables. A marker in a code block is an example, and is left alone."""
    parts = _FENCE.split(text)
    for place in range(0, len(parts), 2):
        parts[place], count = _MARKED.subn(_replacement, parts[place])
        if count != len(_START.findall(parts[place])):
            raise MarkerError("A marker lacks its <!-- end -->.")
    return "".join(parts)


def _replacement(match: re.Match[str]) -> str:
    writers: dict[str, Callable[..., str]] = {"table": _table, "missing": _missing, "order": _order}
    write = writers[match["kind"]]
    try:
        body = write(_report(match["arguments"]), **tomllib.loads(match["options"] or ""))
    except (MarkerError, TypeError, tomllib.TOMLDecodeError) as error:
        raise MarkerError(f"In the marker for `report{match['arguments']}`: {error}") from error
    return f"{match['marker']}\n{body}\n\n<!-- end -->"


@cache
def _report(arguments: str) -> list[Line]:
    words = shlex.split(arguments)
    folders = list(takewhile(lambda word: not word.startswith("-"), words))
    files = [str(file) for folder in folders or ["results"] for file in committed(folder)]
    result = CliRunner().invoke(
        main, ["report", *files, *words[len(folders) :], "--format=json"], catch_exceptions=False
    )
    if result.exit_code:
        raise MarkerError(result.stderr.strip())
    lines: list[Line] = json.loads(result.stdout)
    return lines


def committed(folder: str) -> list[Path]:
    """A clone's owner may have made runs of their own there. An export has only committed ones."""
    if not (REPOSITORY / ".git").exists():
        return [REPOSITORY / folder]
    command = ["git", "ls-files", "-z", f"{folder}/*.json"]
    listed = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    if not listed:
        raise MarkerError(f"git tracks no records in {folder}. Run `git add` on them first.")
    return [REPOSITORY / name for name in listed.split("\0") if name]


def _missing(lines: Sequence[Line]) -> str:
    """The built-in online methods that the report lacks."""
    present = {line["method"] for line in lines}
    names = (item["name"] for item in built_in_methods() if "epochs" not in item["needs"])
    absent = [f"`{name}`" for name in names if name not in present]
    return f"Not run: {', '.join(absent)}." if absent else "Every online method has been run."


def _order(lines: Sequence[Line], *, table: str) -> str:
    """How many pairs of methods one board orders as a paper's table does."""
    ours = {line["method"]: line for line in lines}
    if len(ours) < len(lines) or not (found := find_table(table)):
        raise MarkerError("It needs one line for each method, and a table such as 'SIT 1'.")
    board = lines[0]["dataset"], lines[0]["scenario"]
    entries = [
        entry
        for panel in panels_of(*found)
        for entry in panel.entries
        if (entry.setting.dataset, entry.setting.scenario) == board and entry.setting.method in ours
    ]

    def agreeing(metric: str) -> int:
        scores = [
            (figure.mean, ours[entry.setting.method][f"{metric}_mean"])
            for entry in entries
            if (figure := entry.figures[metric])
        ]
        return sum((a[0] - b[0]) * (a[1] - b[1]) > 0 for a, b in combinations(scores, 2))

    paper, pairs = f"Table {found[1].number} of the {found[0].name} paper", comb(len(entries), 2)
    return (
        f"This board shares {len(entries)} methods with {paper}. Of their {pairs} pairs, "
        f"{agreeing('a_auc')} have the paper's order in A_auc, and {agreeing('a_last')} in A_last."
    )


def _table(
    lines: Sequence[Line],
    *,
    where: Line | None = None,
    rows: Sequence[Choice] | None = None,
    top: int | None = None,
    columns: Sequence[Choice] = _USUAL_COLUMNS,
    heading: str = "Method",
    digits: int = 1,
    ideas: bool = False,
) -> str:
    lines = _matching(lines, where or {}, required=True)
    key = "row" if "row" in lines[0] else "label"  # a paper's table names its own rows
    names = list(dict.fromkeys(line[key] for line in lines))
    given = names[:top] if rows is None else rows
    chosen = [{key: row} if isinstance(row, str) else dict(row) for row in given]
    if top is not None:
        chosen += [{key: name} for name in names[:top] if name not in (c.get(key) for c in chosen)]
    shown = [_column(column) for column in columns]
    table = [
        [heading, *(title for title, _, _ in shown)],
        ["---", *("---" if field in _TEXT_COLUMNS else "--:" for _, field, _ in shown)],
    ]
    for _, _, needed in shown:
        _matching(lines, needed, required=True)
    titled = [(row.pop("title", None), _matching(lines, row, required=True)) for row in chosen]
    if top is not None:
        titled.sort(key=lambda pair: names.index(pair[1][0][key]))
    for title, own in titled:
        name = own[0][key] if key == "row" else re.sub(r"^\S+", r"`\g<0>`", own[0][key])
        cells = (_cell(_matching(own, needed), field, digits) for _, field, needed in shown)
        table.append([title or name, *cells])
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    if ideas:
        methods = dict.fromkeys(own[0]["method"] for _, own in titled)
        text += "\n" + "".join(f"\n- `{method}`: {idea_of(method)}" for method in methods)
    return text


def _column(column: Choice) -> tuple[str, str, dict[str, Any]]:
    """Its title, the field that it shows, and the values that a line needs to be in it."""
    where = {"show": column} if isinstance(column, str) else dict(column)
    if not (field := where.pop("show", None)):
        raise MarkerError(f"The column {column} lacks `show`.")
    name = field.removesuffix("_diff")
    usual = _TITLES.get(name, name.replace("_", " ").capitalize())
    return where.pop("title", usual if name == field else f"Δ {usual}"), field, where


def _matching(lines: Sequence[Line], where: Line, *, required: bool = False) -> list[Line]:
    allowed = {key: value if isinstance(value, list) else [value] for key, value in where.items()}
    found = [line for line in lines if all(line.get(key) in allowed[key] for key in allowed)]
    if required and not found:
        raise MarkerError(f"No line of the report has {dict(where)}.")
    return found


def _cell(lines: Sequence[Line], field: str, digits: int) -> str:
    """Several lines may share a cell only if they agree, so that none is dropped unseen."""
    texts = {_text(line, field, digits) for line in lines}
    if len(texts) > 1:
        raise MarkerError(f"One cell has several values of {field}: {sorted(texts)}. Filter more.")
    return texts.pop() if texts else "-"


def _text(line: Line, field: str, digits: int) -> str:
    if field == "rank":
        if line["rank"] is None:
            return "-" if line["is_reference"] else "unranked"
        is_tied = line["rank"] > 1 and line["tied_with_leader"]
        return f"† {line['rank']}" if is_tied else str(line["rank"])
    name = f"{field}_mean" if f"{field}_mean" in line else field
    if name not in line:
        raise MarkerError(f"The report has no field {field}.")
    if (value := line[name]) is None or (field == "n" and not value):
        return "-"
    if field.endswith("_diff"):
        if line["label"] == line["versus"]:
            return "-"
        low, high = line[f"{field}_low"], line[f"{field}_high"]
        interval = "" if low is None else f" [{low:+.{digits}f}, {high:+.{digits}f}]"
        return f"{value:+z.{digits}f}{interval}"
    if isinstance(value, float):
        spread = line.get(f"{field}_std")
        return f"{value:.{digits}f}" + ("" if spread is None else f" ± {spread:.{digits}f}")
    return f"`{value}`" if value and isinstance(value, str) else str(value)


if __name__ == "__main__":
    for page in pages():
        try:
            page.write_text(filled(page.read_text("utf-8")), encoding="utf-8")
        except MarkerError as error:
            raise SystemExit(f"{page.relative_to(REPOSITORY)}: {error}") from error
