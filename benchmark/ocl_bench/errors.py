"""Errors that the user can put right. The command line prints them without a traceback."""

import difflib
import textwrap
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class UserError(Exception):
    """Its message says what is wrong and what to do next."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest choice. Empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def look_up(kind: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise UserError(
            f"Unknown {kind} '{name}'.{suggestion(name, choices)} "
            f"Choose from: {', '.join(sorted(choices))}."
        )
    return choices[name]


def briefly(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return textwrap.shorten(str(error), 300, placeholder=" [...]").rstrip(".: ") or repr(error)
