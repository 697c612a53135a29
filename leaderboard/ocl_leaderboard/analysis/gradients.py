"""A row for each method: gradient norms by class, over time and by both, and its confusions."""

from collections.abc import Sequence

import altair as alt
import numpy as np
import pandas as pd

from ocl_leaderboard.analysis.parts import chart_of, coloured_by
from ocl_leaderboard.pictures import Spec, heading

GRADIENT_KINDS = ["positive", "symmetric_negative", "asymmetric_negative"]

_SIDE, _TIME_BINS, _CLASS_BINS = 220, 60, 100
_CLASS_AXIS = "Class, in order of arrival"


def shares(norms: pd.DataFrame) -> pd.DataFrame:
    """Each kind's percentage of a method's norms, summed over all classes and updates."""
    totals = norms.groupby("method", sort=False)[GRADIENT_KINDS].sum()
    return (100 * totals.div(totals.sum(axis=1), axis=0)).fillna(0).reset_index()


def gradients_chart(norms: pd.DataFrame, confusions: pd.DataFrame, settings: Sequence[str]) -> Spec:
    rows = []
    for (method, own), setting in zip(norms.groupby("method", sort=False), settings, strict=True):
        binned = _binned(own)
        panels: list[alt.Chart | alt.LayerChart] = [
            _by_class(own),
            _over_time(binned),
            _timeline(binned),
            _confusions(confusions[confusions["method"] == method]),
        ]
        row = alt.hconcat(*(p.properties(width=_SIDE, height=_SIDE) for p in panels), spacing=24)
        row = row.resolve_scale(color="independent")
        rows.append(row.properties(title=heading(str(method), setting)))
    spec: Spec = alt.vconcat(*rows, spacing=28).to_dict(validate=False)
    return spec


def _binned(norms: pd.DataFrame) -> pd.DataFrame:
    """With the span of samples, and of classes, that each line is drawn in."""
    ends = np.unique(norms["samples"])
    stops = np.array([part[-1] for part in np.array_split(ends, min(len(ends), _TIME_BINS))])
    place = np.searchsorted(stops, norms["samples"])
    first, last = _class_spans(norms["order"], int(norms["order"].max()) + 1)
    start = np.concatenate([[0], stops])[place]
    return norms.assign(start=start, stop=stops[place], first=first, last=last)


def _class_spans(order: "pd.Series[int]", count: int) -> tuple["pd.Series[int]", "pd.Series[int]"]:
    size = -(-count // _CLASS_BINS)
    first = order // size * size
    return first, (first + size).clip(upper=count)


def _by_class(norms: pd.DataFrame) -> alt.LayerChart:
    totals = norms.groupby("order")[GRADIENT_KINDS].sum()
    window = max(len(totals) // 10, 1)
    title = "Each class's total" + f"; lines average {window}" * (window > 1)
    smooth = totals.rolling(window, center=True, min_periods=1).mean()
    dots = _kinds(totals, _CLASS_AXIS, title).mark_circle(size=12, opacity=0.45)
    return alt.LayerChart(layer=[dots, _kinds(smooth, _CLASS_AXIS, "").mark_line()])


def _over_time(binned: pd.DataFrame) -> alt.Chart:
    totals = binned.groupby(["stop", "samples"])[GRADIENT_KINDS].sum().groupby("stop").mean()
    chart: alt.Chart = _kinds(totals, "Samples seen", "Each batch's total").mark_line()
    return chart


def _kinds(norms: pd.DataFrame, along: str, title: str) -> alt.Chart:
    names = [kind.replace("_", " ") for kind in GRADIENT_KINDS]
    wide = norms.set_axis(names, axis=1).rename_axis("x").reset_index()
    legend = alt.Legend(title=None, orient="bottom", direction="vertical", symbolOpacity=1)
    return chart_of(wide.melt("x", var_name="kind", value_name="norm"), title).encode(
        alt.X("x:Q", title=along).scale(nice=False).axis(tickCount=5, grid=False),
        alt.Y("norm:Q", title="Gradient norm").axis(tickCount=5),
        coloured_by("kind", names, "").legend(legend if along == _CLASS_AXIS else None),
    )


def _timeline(binned: pd.DataFrame) -> alt.Chart:
    spans = ["start", "stop", "first", "last"]
    totals = binned.groupby([*spans, "samples"])[GRADIENT_KINDS].sum().sum(axis=1)
    cells = totals.groupby(spans).mean().rename("value").reset_index()
    titles = ("All three kinds; white is no gradient", "Samples seen", _CLASS_AXIS, "Gradient norm")
    return _heat(cells[cells["value"] > 0], *titles)


def _confusions(confusions: pd.DataFrame) -> alt.Chart:
    count = int(confusions[["true_order", "predicted_order"]].to_numpy().max()) + 1
    first, last = _class_spans(confusions["true_order"], count)
    start, stop = _class_spans(confusions["predicted_order"], count)
    spans = confusions.assign(start=start, stop=stop, first=first, last=last)
    cells = spans.groupby(["start", "stop", "first", "last"], as_index=False)[["images"]].sum()
    cells["value"] = 100 * cells["images"] / cells.groupby("first")["images"].transform("sum")
    titles = (
        "Confusions at the end",
        "Predicted class",
        "True class",
        "Share of the true class (%)",
    )
    return _heat(cells, *titles)


def _heat(cells: pd.DataFrame, title: str, across: str, down: str, value: str) -> alt.Chart:
    legend = alt.Legend(title=value, orient="bottom", gradientLength=140, gradientThickness=10)
    chart: alt.Chart = (
        chart_of(cells, title)
        .mark_rect(x2Offset=0.4, y2Offset=0.4, aria=False)
        .encode(
            alt.X("start:Q", title=across).scale(nice=False).axis(tickCount=5, grid=False),
            alt.X2("stop:Q"),
            alt.Y("first:Q", title=down)
            .scale(nice=False, reverse=True)
            .axis(tickCount=5, grid=False),
            alt.Y2("last:Q"),
            alt.Color("value:Q", legend=legend).scale(type="sqrt", domainMin=0, range="heatmap"),
        )
    )
    return chart
