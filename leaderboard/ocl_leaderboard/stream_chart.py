"""A picture of a stream: class against time, and domain against time."""

from itertools import pairwise

import altair as alt
import numpy as np
import pandas as pd

from ocl_leaderboard.pictures import Spec, heading, picture
from ocl_leaderboard.text import printable

_WIDTH = 720
_MAX_COLUMNS = 180
_MIN_SAMPLES_PER_COLUMN = 16
_MAX_ROWS = 200  # more classes than this share rows
_MAX_NAMED_ROWS = 40
_MAX_BOUNDARIES = 60


def stream_picture(stream: pd.DataFrame, title: str, settings: str, suffix: str) -> bytes:
    """A .png, .pdf or .svg of a frame with `class_name`, `domain` and `task`, in stream order."""
    note = "Dashed lines are task boundaries." if _boundaries(stream) else ""
    return picture(stream_spec(stream) | {"title": heading(title, settings, note)}, suffix)


def stream_spec(stream: pd.DataFrame) -> Spec:
    """The picture in Vega-Lite. Its title, and the colours of `config.range.heatmap`, are open."""
    panels = [_panel(stream, "class_name", "Class")]
    if stream["domain"].nunique() > 1:
        panels.append(_panel(stream, "domain", "Domain"))
    chart = alt.vconcat(*panels, spacing=24).resolve_scale(color="independent")
    spec: Spec = chart.to_dict(validate=False)
    return spec


def shares(values: "pd.Series[str]", boundaries: list[int]) -> tuple[list[str], pd.DataFrame]:
    """The names in order of first appearance, and each one's percentage of each slice of time."""
    codes, names = pd.factorize(values)
    width = max(len(codes) / _MAX_COLUMNS, _MIN_SAMPLES_PER_COLUMN)
    # A slice across a boundary would show a blur that the stream does not have.
    tasks = pairwise([0, *boundaries, len(codes)])
    cuts = [np.linspace(a, b, max(round((b - a) / width), 1) + 1, dtype=int) for a, b in tasks]
    edges = np.unique(np.concatenate(cuts))
    per_row = -(-len(names) // _MAX_ROWS)
    column = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    (column, first), counts = np.unique(
        [column, codes // per_row * per_row], axis=1, return_counts=True
    )
    cells = {
        "start": edges[column],
        "stop": edges[column + 1],
        "first": first,
        "last": np.minimum(first + per_row, len(names)),
        "share": 100 * counts / np.diff(edges)[column],
    }
    return list(names), pd.DataFrame(cells)


def _boundaries(stream: pd.DataFrame) -> list[int]:
    """None where there are so many that they would hide the picture."""
    starts: list[int] = (np.flatnonzero(np.diff(stream["task"])) + 1).tolist()
    return starts if len(starts) <= _MAX_BOUNDARIES else []


def _panel(stream: pd.DataFrame, column: str, kind: str) -> alt.LayerChart:
    boundaries = _boundaries(stream)
    names, cells = shares(stream[column], boundaries)
    rows = alt.Y("first:Q").scale(domain=[0, len(names)], nice=False, reverse=True)
    layers = []
    if len(names) <= _MAX_NAMED_ROWS:
        height, rows = len(names) * (22 if len(names) < 16 else 13), rows.axis(None)
        labels = [{"middle": row + 0.5, "name": printable(n)} for row, n in enumerate(names)]
        layers.append(
            alt.Chart({"values": labels})
            .mark_text(align="right", dx=-6, x=0, limit=160)
            .encode(alt.Y("middle:Q").axis(None), alt.Text("name:N"))
        )
    else:
        height, rows = 400, rows.axis(title=f"{kind}, in order of first appearance", grid=False)
    time = alt.X("start:Q", title="Samples seen").scale(domain=[0, len(stream)], nice=False)
    # The root keeps a class's few visitors to another task visible.
    blues = alt.Scale(type="sqrt", domainMin=0, range="heatmap")
    colour = alt.Color("share:Q", title=[f"{kind}'s share", "of the stream (%)"], scale=blues)
    # As CSV, the cells take a third of the room on a page.
    text = cells.round({"share": 2}).to_csv(index=False, lineterminator="\n")
    layers.append(
        alt.Chart(
            {"values": text, "format": {"type": "csv", "parse": dict.fromkeys(cells, "number")}}
        )
        .mark_rect(x2Offset=0.5, y2Offset=0.5, aria=False)  # the overlap closes the seams
        .encode(
            time.axis(tickCount=8, grid=False),
            alt.X2("stop:Q"),
            rows,
            alt.Y2("last:Q"),
            colour.legend(gradientLength=min(max(height - 30, 50), 140)),
        )
    )
    if boundaries:
        layers.append(
            alt.Chart({"values": [{"start": start} for start in boundaries]})
            .mark_rule(color="#d55e00", strokeDash=[4, 3], strokeWidth=1)
            .encode(alt.X("start:Q"))
        )
    return alt.LayerChart(layer=layers, width=_WIDTH, height=height)
