"""Tables for a terminal."""

import io
import shutil
import textwrap

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from ocl_leaderboard.tables import Table
from ocl_leaderboard.text import printable

_NAME_WIDTH = 16  # longer names fold if they must


def write(table: Table) -> str:
    """In a pipe, nothing is folded or left out. In a terminal, no number is ever cut."""
    room = shutil.get_terminal_size((0, 0)).columns or 10**6
    lines = [[printable(cell.text) for cell in line] for line in table.lines]
    widths = [max(map(cell_len, column)) for column in zip(table.header, *lines, strict=True)]
    least = {
        column: 1 + (min(width, _NAME_WIDTH) if column < table.name_columns else width)
        for column, width in enumerate(widths)
    }
    dropped = []
    for title in table.spare:
        if sum(least.values()) + len(least) - 2 > room:
            del least[table.header.index(title)]
            dropped.append(title)

    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for column in least:
        is_name = column < table.name_columns
        grid.add_column(
            table.header[column],
            justify="left" if is_name else "right",
            no_wrap=not is_name,
            overflow="fold",
        )
    for line in lines:
        grid.add_row(*(line[column] for column in least))
    text, width = io.StringIO(), max(room, sum(least.values()) + len(least) - 2)
    Console(file=text, width=width, markup=False, emoji=False, color_system=None).print(grid)

    notes = list(table.notes)
    if dropped:
        notes.append(f"For {' and '.join(reversed(dropped))}, widen the terminal.")
    title, *notes = (textwrap.fill(printable(each), room) for each in (table.title, *notes))
    return "\n".join([title, "", text.getvalue(), *notes, ""])
