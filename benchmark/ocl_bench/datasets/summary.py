"""What `data info` says of a dataset."""

from typing import Any

import numpy as np

from ocl_bench.datasets.catalog import is_at_hand, notes_on, open_dataset
from ocl_bench.datasets.download import address
from ocl_bench.datasets.hub.reference import is_on_hub
from ocl_bench.datasets.known import declared_names, find_spec
from ocl_bench.datasets.spec import Download, KnownDataset
from ocl_bench.datasets.store import Dataset
from ocl_bench.messages import printable, say

_COLUMNS = ("train", "test", "validation")


def describe(name_or_path: str) -> dict[str, Any]:
    dataset = open_dataset(name_or_path) if is_at_hand(name_or_path) else None
    name = dataset.name if dataset else name_or_path
    facts: dict[str, Any] = {"name": name, "stored": dataset is not None}
    if name in declared_names():
        spec = find_spec(name)
        parts = spec.parts if isinstance(spec, KnownDataset) else ()
        fallback = spec.fallback if isinstance(spec, KnownDataset) else ()
        files = [file for each in (spec, *map(find_spec, parts)) for file in each.downloads]
        facts |= {
            "title": spec.title,
            "credit": spec.credit,
            "downloads": [_file(file) for file in files if file not in fallback],
            "fallback": list(map(_file, fallback)),
        }
    return facts | _contents(dataset) if dataset else facts


def _file(download: Download) -> dict[str, Any]:
    return {"url": address(download), "checksum": download.checksum or None}


def _listed(files: list[dict[str, Any]]) -> list[str]:
    return [f"  {file['url']}  {file['checksum'] or ''}".rstrip() for file in files]


def _contents(dataset: Dataset) -> dict[str, Any]:
    header = dataset.header
    if dataset.path.stat().st_size > 5e9:
        say(f"Checking the images of '{dataset.name}' for damage.")
    dataset.check_pixels()
    tables = (dataset.labels("train"), dataset.labels("test"), dataset.carved()[1])

    def counts(column: str, names: tuple[str, ...]) -> dict[str, dict[str, int]]:
        by_split = [np.bincount(getattr(t, column), minlength=len(names)).tolist() for t in tables]
        return {
            name: dict(zip(_COLUMNS, row, strict=True))
            for name, *row in zip(names, *by_split, strict=True)
        }

    return {
        "fingerprint": header.fingerprint,
        "height": header.height,
        "width": header.width,
        "images": dict(zip(_COLUMNS, map(len, tables), strict=True)),
        "domains": counts("domains", header.domain_names) if dataset.has_domains else {},
        "classes": counts("classes", header.class_names),
        "notes": notes_on(dataset),
    }


def as_text(facts: dict[str, Any]) -> str:
    name, credit = facts["name"], f" ({facts['credit']})" if facts.get("credit") else ""
    lines = [f"{name}: {facts['title']}{credit}" if "title" in facts else name]
    if facts["stored"]:
        lines += [
            f"{facts['width']} × {facts['height']} pixels, fingerprint {facts['fingerprint']}"
        ]
        lines += [*facts["notes"], "The validation images are part of the training images."]
        sections = {
            "": {"all": facts["images"]},
            "domain": facts["domains"],
            "class": facts["classes"],
        }
        width = max(len(row) for title, rows in sections.items() for row in (title, *rows))
        for title, rows in sections.items():
            if rows:
                lines += ["", f"{title:{width}}" + "".join(f"{c:>12}" for c in _COLUMNS)]
            for row, counts in rows.items():
                lines += [f"{row:{width}}" + "".join(f"{counts[c]:12,}" for c in _COLUMNS)]
    elif is_on_hub(name):
        lines += [f"Not stored yet. `ocl-bench data fetch {name}` imports it."]
    elif facts["downloads"]:
        lines += [f"Not stored yet. `ocl-bench data fetch {name}` downloads these files:"]
        lines += _listed(facts["downloads"])
        if facts["fallback"]:
            lines += ["If that fails, it downloads these:", *_listed(facts["fallback"])]
    else:
        lines += [f"Not stored yet. Get a copy, and run `ocl-bench data add {name} PATH`."]
    return "\n".join(map(printable, lines))
