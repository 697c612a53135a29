"""The order of the home page. The most realistic boards come first, and stand-ins last."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ocl_leaderboard.boards import Board, Row, grouped
from ocl_leaderboard.site.glossary import glossary

_STAND_INS = ("lite", "demo")
_CARDS = 12  # in a section
_LEAST_ROWS, _MOST_ROWS = 5, 8  # on a card


class Kind(IntEnum):
    """Boards of different kinds answer different questions."""

    PRETRAINED = 0
    FROM_SCRATCH = 1
    OFFLINE = 2
    OWN_NETWORK = 3
    TUNING = 4
    STAND_IN = 5


class Section(NamedTuple):
    kind: Kind
    cards: list[Board]
    others: list[Board]  # that are only listed


def kind_of(board: Board) -> Kind:
    run = board.named_by
    if run.track in _STAND_INS:
        return Kind.STAND_IN
    if run.split != "test":
        return Kind.TUNING
    if run.details.rules.get("protocol.epochs", 1) > 1:
        return Kind.OFFLINE
    if run.own_network:
        return Kind.OWN_NETWORK
    return Kind.FROM_SCRATCH if run.from_scratch else Kind.PRETRAINED


def compares_methods(board: Board) -> bool:
    return len({row.first.method for row in board.rows}) > 1


def ranks_only_untrained(board: Board) -> bool:
    """Its leader has then not met most of the field's methods."""
    return bool(board.ranks) and not any(row.cost("trainable_parameters") for row in board.ranks)


def prominence(board: Board) -> tuple[object, ...]:
    run, tracks = board.named_by, list(glossary().tracks)
    return (
        kind_of(board),
        not compares_methods(board),
        not board.ranks or ranks_only_untrained(board),
        tracks.index(run.track) if run.track in tracks else len(tracks),
        run.track,
        run.split != "test",
        not run.details.is_official_data,
        bool(run.details.board_changes),
        -len(board.ranks),
    )


def sections_of(boards: Sequence[Board]) -> list[Section]:
    """Of boards in order of prominence. One with a single method yields its card to the others."""
    sections = []
    for group in grouped(boards, kind_of):
        cards = (list(filter(compares_methods, group)) or group)[:_CARDS]
        sections.append(Section(kind_of(group[0]), cards, group[len(cards) :]))
    return sections


def card_rows(board: Board) -> list[Row]:
    """The best rows, and every row that may be the best as far as there is room."""
    tied = [row for row in board.rows[_LEAST_ROWS:] if row in board.tied]
    return board.rows[:_LEAST_ROWS] + (tied if _LEAST_ROWS + len(tied) <= _MOST_ROWS else [])
