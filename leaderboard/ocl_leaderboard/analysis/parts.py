"""What the analyses' charts share."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from ocl_leaderboard.text import printable


def chart_of(frame: pd.DataFrame, title: str = "") -> alt.Chart:
    """From plain values, because Altair refuses a data frame of more than 5,000 lines."""
    shown = frame.map(lambda value: printable(value) if isinstance(value, str) else value)
    caption = alt.Title(printable(title), fontSize=12, fontWeight="normal", offset=4)
    return alt.Chart(
        {"values": shown.to_dict("records")}, title=caption if title else alt.Undefined
    )


def plane(frame: pd.DataFrame) -> tuple[alt.X, alt.Y]:
    """Axes that hold all of `frame`'s points. A projection's units mean nothing."""

    def scale(column: str) -> alt.Scale:
        return alt.Scale(domain=[float(frame[column].min()), float(frame[column].max())], padding=8)

    return alt.X("x:Q", axis=None, scale=scale("x")), alt.Y("y:Q", axis=None, scale=scale("y"))


def coloured_by(column: str, names: Sequence[str], title: str) -> alt.Color:
    """Beyond the ten safe colours, there is no safe choice."""
    domain = list(map(printable, names))
    scale = alt.Scale(domain=domain, scheme="tableau20" if len(names) > 10 else alt.Undefined)
    legend = alt.Legend(title=printable(title), symbolOpacity=1)
    return alt.Color(f"{column}:N", scale=scale, legend=legend)
