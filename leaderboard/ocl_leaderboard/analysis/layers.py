"""Probes by block, above t-SNE of some blocks by domain and by class."""

import altair as alt
import pandas as pd

from ocl_leaderboard.analysis.parts import chart_of, coloured_by, plane
from ocl_leaderboard.pictures import Spec, heading

_SIDE = 190


def layers_chart(probes: pd.DataFrame, points: pd.DataFrame, title: str, setting: str) -> Spec:
    labels = list(probes["label"].unique())
    accuracy = alt.Y("accuracy:Q", title="Linear probe's accuracy (%)").scale(domain=[0, 100])
    colour = coloured_by("label", labels, "Probed for")
    lines = chart_of(probes).encode(
        alt.X("block:O", title="Block").axis(labelAngle=0), accuracy, colour
    )
    chance = chart_of(probes.drop_duplicates("label")).mark_rule(strokeDash=[4, 3])
    rows: list[alt.LayerChart | alt.HConcatChart] = [
        alt.LayerChart(
            layer=[lines.mark_line(point=True), chance.encode(alt.Y("majority:Q"), colour)],
            width=4 * _SIDE + 30,
            height=240,
        )
    ]
    for label in reversed(labels):
        colour = coloured_by(label, sorted(set(points[label])), label.capitalize())
        panels = [
            chart_of(block_points, f"t-SNE after block {block}, by {label}")
            .mark_circle(size=14, opacity=0.8)
            .encode(*plane(block_points), colour)
            .properties(width=_SIDE, height=_SIDE)
            for block, block_points in points.groupby("block")
        ]
        rows.append(alt.hconcat(*panels, spacing=10))
    chart = alt.vconcat(*rows, spacing=24).resolve_scale(color="independent")
    note = "Dashed: always answering the commonest label."
    spec: Spec = chart.to_dict(validate=False)
    return spec | {"title": heading(title, setting, note)}
