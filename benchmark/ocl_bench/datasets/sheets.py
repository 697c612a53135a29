"""What CSV, JSON lines and text lists have in common: rows of text, each naming an image file."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TextIO

from ocl_bench.datasets.source import SPLIT_NAMES, split_mentioned
from ocl_bench.datasets.tables import LABEL_COLUMNS, Table
from ocl_bench.errors import UserError

_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": tuple(name.replace("_", "") for name in LABEL_COLUMNS),
    "name": ("classname", "labelname", "class"),
    "domain": ("domain",),
    "split": ("split",),
}
_PATHS_PROBED = 50
_NUMBER = re.compile(r"-?\d[\d.,\s]*(e[-+]\d+)?", re.IGNORECASE)  # as a spreadsheet formats it
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|(NULL|NUM|REF|VALUE)!)")
_NOT_A_NUMBER = ("nan", "inf", "n/a", "null")  # among words, these may be classes


@dataclass(frozen=True)
class Sheet:
    file: Path
    titles: list[str]  # as `as_titles` spells them
    lines: list[int]  # where each row is in the file
    rows: list[list[str]]

    def column(self, role: str) -> list[str | None] | None:
        index = index_of(role, self.titles)
        if index is not None and self.titles.count(self.titles[index]) > 1:
            raise UserError(f"{self.file} has two columns named {self.titles[index]}. Remove one.")
        cells = [] if index is None else [row[index] or None for row in self.rows]
        return cells if any(cells) else None  # a template's unused column

    def place_of(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]},"

    def base(self, root: Path) -> Path | None:
        """The folder where its paths start, or None if they name no file below `root`."""
        paths = list(filter(None, self.column("path") or ()))
        probed = paths[:: 1 + len(paths) // _PATHS_PROBED]
        found = {
            folder: sum(_find(folder, path) is not None for path in probed)
            for folder in _possible_bases(self.file, root)
        }
        best = max(found, key=found.__getitem__)
        return best if found[best] else None

    def table(self, root: Path) -> Table[Path]:
        if not self.rows:
            raise UserError(f"{self.file} lists no images.")
        blank: list[str | None] = [None] * len(self.rows)
        paths, splits = self.column("path") or blank, self.column("split")
        base = self.base(root) or self.file.parent
        images = [self._locate(base, path, row) for row, path in enumerate(paths)]
        first_rows: dict[tuple[Path, str], int] = {}
        for row, (image, split) in enumerate(zip(images, splits or blank, strict=True)):
            # An image in two splits is reported with all the others that the splits share.
            if (first := first_rows.setdefault((image, (split or "").lower()), row)) != row:
                raise UserError(
                    f"{self.place_of(row)} repeats the image of line {self.lines[first]}. Keep one."
                )
        labels, names = _without_gaps(self.column("label") or blank), self.column("name")
        numbers = None
        if names and are_numbers(labels) and names != self.column("label"):
            labels, numbers = _without_gaps(names), labels  # words, which the CLIP methods can read
        return Table(
            self.file,
            lambda: images,
            labels,
            self.column("domain"),
            splits,
            self.place_of,
            implied_splits=None if splits else _implied_splits(self.rows, paths, labels),
            class_numbers=numbers,
        )

    def _locate(self, base: Path, path: str | None, row: int) -> Path:
        if not path:
            raise UserError(f"{self.place_of(row)} has no path.")
        if image := _find(base, path):
            return image
        raise UserError(
            f"{self.place_of(row)} names {path}, and there is no such file. Paths start at {base}."
        )


@contextmanager
def opened_as_text(file: Path, encoding_name: str = "UTF-8") -> Iterator[TextIO]:
    """`encoding_name` is what the programs that save such a file call UTF-8."""
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            yield text
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as '{encoding_name}'.") from None


def as_titles(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]


def index_of(role: str, titles: list[str]) -> int | None:
    return next((titles.index(name) for name in _COLUMNS[role] if name in titles), None)


def are_labelling(titles: list[str]) -> bool:
    return None not in (index_of("path", titles), index_of("label", titles))


def are_numbers(labels: Iterable[str | None]) -> bool:
    """Empty cells do not count."""
    return all(_NUMBER.fullmatch(label) for label in set(labels) if label)


def _without_gaps(labels: list[str | None]) -> list[str | None]:
    """A program's mark for a missing value is an empty cell, not a class."""
    found = set(filter(None, labels))
    gaps = set(filter(_SPREADSHEET_ERROR.fullmatch, found))
    marks = {label for label in found if label.lower() in _NOT_A_NUMBER}
    if are_numbers(found - gaps - marks):
        gaps |= marks
    return [None if label in gaps else label for label in labels]


def _implied_splits(
    rows: list[list[str]], paths: Sequence[str | None], labels: Sequence[str | None]
) -> list[str] | None:
    """A split under another title, such as `subset`, or one in the paths' folders."""
    folders = [PureWindowsPath(path or "").parent.parts for path in paths]
    for cells in (*zip(*rows, strict=True), *zip(*folders, strict=False)):
        names = {cell.lower() for cell in cells}
        if len(names) > 1 and names <= set(SPLIT_NAMES) and list(cells) != labels:
            return [cell.lower() for cell in cells]
    return None


def _possible_bases(file: Path, root: Path) -> list[Path]:
    """In order of preference. `meta/train.txt` often lists the files in `train` or `images`."""
    split = split_mentioned(file.stem)
    bases = []
    for folder in (file.parent, file.parent.parent)[: 1 if file.parent == root else 2]:
        named = (folder / name for name in (split, "images", "Images") if name)
        bases += [folder, *filter(Path.is_dir, named)]
    return bases


def _find(base: Path, path: str) -> Path | None:
    """The list may have been made on another system than the one that holds the images."""
    portable = path.replace("\\", "/")
    spellings = (unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))
    for spelling in (portable, *spellings):
        with suppress(OSError, RuntimeError):  # a name too long, or an unknown ~user
            if (image := base / Path(spelling).expanduser()).is_file():
                return image
    return None
