"""Accuracy over time, as SVG."""

import altair as alt
import pandas as pd
import vl_convert

from ocl_leaderboard.statistics import ROW_KEY, pool_curves
from ocl_leaderboard.tables import printable

# Okabe and Ito's colour-blind safe palette. When it runs out, it repeats with another dash.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f"]
_DASHES = [[1, 0], [7, 4], [2, 3], [9, 3, 2, 3], [14, 4]]
_GREY = "#808891"  # legible on a light page and on a dark one


def accuracy_chart(rows: pd.DataFrame, runs: pd.DataFrame) -> str:
    """One board's rows in ranking order, as lines with a band of one deviation."""
    names = (
        rows["label"]
        .where(~rows["label"].duplicated(keep=False), rows["label"] + ", " + rows["backbone"])
        .map(printable)
    )
    points = pool_curves(runs).merge(rows[ROW_KEY].assign(name=names), on=ROW_KEY)
    spread = points["std"].fillna(0)
    points["low"] = (points["mean"] - spread).clip(lower=0)
    points["high"] = (points["mean"] + spread).clip(upper=100)
    # As plain values, because Altair refuses a data frame of more than 5,000 lines.
    data = {"values": points[["name", "samples", "mean", "low", "high"]].to_dict("records")}

    styles = [divmod(rank, len(_COLOURS)) for rank in range(len(names))]
    colours = alt.Scale(domain=list(names), range=[_COLOURS[colour] for _, colour in styles])
    dashes = alt.Scale(domain=list(names), range=[_DASHES[d % len(_DASHES)] for d, _ in styles])
    base = alt.Chart(data).encode(alt.X("samples:Q", title="Samples seen").axis(tickCount=8))
    accuracy = alt.Y("mean:Q", title="Accuracy on seen classes (%)").scale(zero=False)
    unlisted = alt.Color("name:N", scale=colours, legend=None)
    legend = alt.Legend(title=None, labelLimit=320, symbolLimit=0, symbolSize=400, rowPadding=0)
    chart = (
        alt.layer(
            base.mark_area(opacity=0.12).encode(alt.Y("low:Q"), alt.Y2("high:Q"), unlisted),
            base.mark_line(strokeWidth=2).encode(
                accuracy,
                alt.Color("name:N", scale=colours, legend=legend),
                alt.StrokeDash("name:N", scale=dashes, legend=legend),
            ),
            base.mark_circle(size=22, opacity=1).encode(accuracy, unlisted),
        )
        .resolve_scale(color="independent", strokeDash="independent")
        .properties(width=640, height=340, background="transparent")
        .configure_view(stroke=None)
        .configure_axis(
            gridColor=_GREY,
            gridOpacity=0.2,
            domainColor=_GREY,
            tickColor=_GREY,
            labelFontSize=12,
            titleFontSize=13,
            titleFontWeight="normal",
        )
        .configure_legend(labelFontSize=13)
    )
    return vl_convert.vegalite_to_svg(chart.to_dict())
