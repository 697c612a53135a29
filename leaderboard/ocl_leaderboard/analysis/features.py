"""A row for each method and a column for each time, all in one plane."""

import altair as alt
import pandas as pd

from ocl_leaderboard.analysis.parts import chart_of, coloured_by, plane
from ocl_leaderboard.pictures import Spec, heading

_SIDE = 220
_PROJECTIONS = {"pca": "PCA", "tsne": "t-SNE"}


def features_chart(points: pd.DataFrame, projection: str, setting: str) -> Spec:
    is_foreign = points["dataset"] != points["dataset"].iloc[0]
    drawn = points.assign(
        name=points["class"].where(~is_foreign, points["class"] + ", " + points["dataset"]),
        shape=points["kind"].where(~is_foreign, "zero-shot " + points["kind"]),
    ).sort_values("kind", kind="stable")  # texts on top
    shapes = {
        "image": "circle",
        "text": "cross",
        "zero-shot image": "square",
        "zero-shot text": "triangle",
    }
    shapes = {kind: shape for kind, shape in shapes.items() if kind in set(drawn["shape"])}
    names = drawn.assign(is_foreign=is_foreign).sort_values(["is_foreign", "name"])["name"]
    is_text = "datum.kind == 'text'"
    encodings = [
        *plane(points),
        coloured_by("name", list(names.unique()), "Class"),
        alt.Shape("shape:N", legend=alt.Legend(title=None) if len(shapes) > 1 else None).scale(
            domain=list(shapes), range=list(shapes.values())
        ),
    ]
    rows = []
    for method in points["method"].unique():
        panels = [
            chart_of(snapshot, f"{method} after {samples:,} samples" if samples else "Frozen")
            .mark_point(
                filled=True,
                opacity=0.85,
                size={"expr": f"{is_text} ? 110 : 18"},
                stroke="black",
                strokeWidth={"expr": f"{is_text} ? 0.7 : 0"},
            )
            .encode(*encodings)
            .properties(width=_SIDE, height=_SIDE)
            for samples, snapshot in drawn[drawn["method"] == method].groupby("samples")
        ]
        rows.append(alt.hconcat(*panels, spacing=10))
    title = heading(f"Features along the stream, in one {_PROJECTIONS[projection]}", setting)
    return alt.vconcat(*rows, spacing=16).to_dict(validate=False) | {"title": title}
