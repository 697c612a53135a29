"""Read a CSV of `path,label[,domain][,split]`, as a spreadsheet saves it."""

import csv
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ocl_bench.datasets.sheets import Sheet, are_labelling, as_titles, opened_as_text
from ocl_bench.datasets.tree import IMAGE_SUFFIXES
from ocl_bench.errors import UserError, briefly

CSV_SUFFIXES = (".csv", ".tsv")

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows; a title may stand above it


@dataclass(frozen=True)
class _Header:
    separator: str
    line: int  # 0 if the file has none
    titles: list[str]


def is_index(file: Path) -> bool:
    """Whether a file that lies among images is one that labels them."""
    try:
        return _find_header(file) is not None
    except UserError:
        return False


def csv_sheet(file: Path) -> Sheet:
    header = _find_header(file)
    if header is None:
        with opened_as_text(file) as text:
            start = text.readline(200).strip()
        raise UserError(
            f"{file} needs a header row that names the columns path and label, and may name "
            f"domain and split. It starts with: {start or 'an empty line'}"
        )
    return Sheet(file, header.titles, *_body(file, header))


def _rows(file: Path, separator: str) -> Generator[tuple[int, list[str]], None, None]:
    """The rows that hold anything, with their line numbers."""
    with opened_as_text(file, "CSV UTF-8") as text:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells


def _find_header(file: Path) -> _Header | None:
    for separator in _SEPARATORS:
        # With the wrong separator, quotes seem misplaced.
        with suppress(csv.Error), closing(_rows(file, separator)) as rows:
            for number, (line, cells) in enumerate(islice(rows, _HEADER_WITHIN)):
                titles = as_titles(cells)
                if are_labelling(titles):
                    return _Header(separator, line, titles)
                # Two columns explain themselves. A third could be the domain or the split.
                if (
                    not number
                    and len(cells) == 2
                    and Path(cells[0]).suffix.lower() in IMAGE_SUFFIXES
                ):
                    return _Header(separator, 0, ["path", "label"])
    return None


def _body(file: Path, header: _Header) -> tuple[list[int], list[list[str]]]:
    lines, rows, width = [], [], len(header.titles)
    line = header.line
    try:
        for line, cells in _rows(file, header.separator):
            if line <= header.line or as_titles(cells) == header.titles:  # files pasted together
                continue
            if any(cells[width:]):
                raise UserError(
                    f"{file}, line {line}, has more cells than the header's {width}. "
                    f"Put quotes around a name that holds {header.separator!r}."
                )
            lines.append(line)
            rows.append((cells + [""] * width)[:width])
    except csv.Error as error:
        raise UserError(f"{file} has a stray quote after line {line}: {briefly(error)}.") from error
    return lines, rows
