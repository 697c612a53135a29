"""Charts as files, in one style."""

from typing import Any

import vl_convert

from ocl_leaderboard.text import printable

Spec = dict[str, Any]  # of Vega-Lite

# Okabe and Ito's colour-blind safe palette, and three of Tol's.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"]
_COLOURS += ["#882255", "#999933", "#aaaaaa"]
_STYLE = {
    "axis": {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"},
    "legend": {"titleFontWeight": "normal", "labelFontSize": 11},
    "range": {"heatmap": ["#e3eef8", "#4292c6", "#08306b"], "category": _COLOURS},
    "title": {"anchor": "start", "offset": 10, "frame": "group"},
}


def heading(title: str, *subtitle: str) -> Spec:
    return {"text": printable(title), "subtitle": [printable(line) for line in subtitle if line]}


def picture(spec: Spec, suffix: str) -> bytes:
    """A .png, .pdf or .svg."""
    spec = spec | {"config": _STYLE}
    if suffix == ".png":
        return vl_convert.vegalite_to_png(spec, scale=2)
    if suffix == ".pdf":
        return vl_convert.vegalite_to_pdf(spec)
    return vl_convert.vegalite_to_svg(spec).encode()
