"""Read a list of `path label` lines, such as train.txt. Paths and labels may both hold spaces."""

import re
from pathlib import Path

from ocl_bench.datasets.sheets import Sheet, are_labelling, as_titles, opened_as_text
from ocl_bench.datasets.source import SPLIT_NAMES
from ocl_bench.datasets.tree import IMAGE_SUFFIXES
from ocl_bench.errors import UserError

_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_LINE = re.compile(rf'"?(.+?(?:{_SUFFIX}))"?(?:([\s,;|]+)"?(.*?)"?)?', re.IGNORECASE)


def text_list_sheet(file: Path) -> Sheet:
    lines, rows = [], []
    with opened_as_text(file) as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if not line or line.startswith("#") or _is_header(line):
                continue
            match = _LINE.fullmatch(line)
            if match is None or _is_several(match[3] or "", match[2] or ""):
                raise UserError(
                    f"{file}, line {number}, must be an image's path and one label, such as "
                    f"'images/0001.jpg cat'. It is: {line[:200]}"
                )
            lines.append(number)
            rows.append([match[1], match[3] or ""])
    endings = {label.rpartition(" ")[2].lower() for _, label in rows}
    if len(endings) > 1 and endings <= set(SPLIT_NAMES):
        raise UserError(
            f"The lines of {file} end in a split. Make it a CSV with the header path,label,split."
        )
    return Sheet(file, ["path", "label"], lines, rows)


def _is_header(line: str) -> bool:
    return len(line.split()) == 2 and are_labelling(as_titles(line.split()))


def _is_several(label: str, separator: str) -> bool:
    """Whether it is really several columns, such as a label and a box."""
    marks = {"\t", *separator.strip()} - {" "}
    return not marks.isdisjoint(label) or bool(re.search(r"(^| )[-.\d]+[ ,]+[-.\d]+$", label))
