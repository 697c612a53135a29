"""Read JSON lines such as `{"file_name": "0001.jpg", "label": "cat"}`, as on the Hub."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ocl_bench.datasets.sheets import Sheet, as_titles, index_of, opened_as_text
from ocl_bench.errors import UserError

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def json_lines_sheet(file: Path) -> Sheet:
    with opened_as_text(file) as text:
        records = {n: _parsed(file, n, line) for n, line in enumerate(text, 1) if line.strip()}
    return sheet_of(file, list(records), records.values())


def sheet_of(file: Path, lines: list[int], records: Iterable[dict[str, Any]]) -> Sheet:
    """Rows may differ in their keys, and in how they spell them."""
    records = list(records)
    keys = list(dict.fromkeys(key for record in records for key in record))
    title_of = dict(zip(keys, as_titles(keys), strict=True))
    titles = list(dict.fromkeys(title_of.values()))
    used = [
        titles[i] for r in ("path", "label", "domain") if (i := index_of(r, titles)) is not None
    ]
    rows = []
    for line, record in zip(lines, records, strict=True):
        cells = {title_of[key]: value for key, value in record.items()}
        for title in used:
            if isinstance(cells.get(title), list | dict):
                raise UserError(
                    f"{file}, line {line}, has several values as its {title}. Give an image one."
                )
        rows.append([_as_text(cells.get(title)) for title in titles])
    return Sheet(file, titles, lines, rows)


def _parsed(file: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(
            f"{file}, line {number}, is not one whole JSON object, such as "
            '{"file_name": "0001.jpg", "label": "cat"}.'
        )
    return record


def _as_text(value: object) -> str:
    if isinstance(value, float):  # pandas writes whole numbers so, and empty cells as NaN
        return str(value).removesuffix(".0").replace("nan", "")
    return str(value).strip() if isinstance(value, str | int) else ""
