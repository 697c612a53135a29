"""Results as text. Names stay names in every format."""

import io
import json
import re
import shutil
from collections.abc import Callable

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from ocl_leaderboard.statistics import pool_seeds
from ocl_leaderboard.tables import NAME_COLUMNS, Table, board_tables

_LATEX_SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, it would open an argument
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
} | {character: "\\" + character for character in "&%$#_{}"}


def render(runs: pd.DataFrame, style: str, *, each_run: bool = False) -> str:
    if style in ("csv", "json"):
        frame = (
            runs.sort_values(["board", "method", "seed", "id"]) if each_run else pool_seeds(runs)
        )
        return _csv(frame) if style == "csv" else _json(frame)
    write: Callable[[Table], str] = {"table": _plain, "markdown": _markdown, "latex": _latex}[style]
    return "\n".join(map(write, board_tables(runs, each_run=each_run)))


def _json(frame: pd.DataFrame) -> str:
    lines = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return "[\n" + ",\n".join(json.dumps(line) for line in lines) + "\n]\n"


def _csv(frame: pd.DataFrame) -> str:
    def as_text(value: object) -> object:
        if isinstance(value, list):
            return json.dumps(value)
        # A spreadsheet would run it as a formula.
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    return frame.map(as_text).to_csv(index=False, lineterminator="\n")


def _plain(table: Table) -> str:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for number, title in enumerate(table.header):
        is_name = number < NAME_COLUMNS
        grid.add_column(
            title, justify="left" if is_name else "right", no_wrap=not is_name, overflow="fold"
        )
    for line in table.lines:
        grid.add_row(*line)
    text = io.StringIO()
    # Never so narrow that a number is cut, and in a pipe never folded.
    width = max(shutil.get_terminal_size((500, 0)).columns, 90)
    Console(file=text, width=width, markup=False, emoji=False, color_system=None).print(grid)
    return "\n".join([table.title, "", text.getvalue(), *table.notes, ""])


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word is not emphasis.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    def row(cells: list[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    rule = ["---"] * NAME_COLUMNS + ["--:"] * (len(table.header) - NAME_COLUMNS)
    body = map(row, [table.header, rule, *table.lines])
    return "\n".join(
        [f"### {escape(table.title)}", "", *body, "", escape(" ".join(table.notes)), ""]
    )


def _latex(table: Table) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX_SPECIALS))

    def row(cells: list[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    columns = "l" * NAME_COLUMNS + "r" * (len(table.header) - NAME_COLUMNS)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(table.title)}. {escape(' '.join(table.notes))}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            row(table.header),
            r"\midrule",
            *map(row, table.lines),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
