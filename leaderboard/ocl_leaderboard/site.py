"""The leaderboard: one static page that opens from disk, with no script and no network."""

from pathlib import Path

import jinja2
import pandas as pd

from ocl_leaderboard.charts import accuracy_chart
from ocl_leaderboard.statistics import pool_seeds
from ocl_leaderboard.tables import NAME_COLUMNS, board_tables


def write_site(runs: pd.DataFrame, folder: Path) -> Path:
    rows = pool_seeds(runs)
    boards = [
        (
            table,
            accuracy_chart(rows[rows["board"] == table.board], runs[runs["board"] == table.board]),
        )
        for table in board_tables(runs)
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ocl_leaderboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = templates.get_template("index.html").render(boards=boards, name_columns=NAME_COLUMNS)
    folder.mkdir(parents=True, exist_ok=True)
    page = folder / "index.html"
    page.write_text(html, encoding="utf-8")
    return page
