"""A board in a few words: its setting, who leads, and whether the lead is real."""

from functools import lru_cache
from typing import NamedTuple

from ocl_leaderboard.boards import Board
from ocl_leaderboard.notes import TIED, sampling_note
from ocl_leaderboard.reported.comparison import comparisons
from ocl_leaderboard.reported.papers import papers
from ocl_leaderboard.runs import METRICS, SAMPLING_KEY
from ocl_leaderboard.site.overview import ranks_only_untrained
from ocl_leaderboard.text import percent, seed_list

_NOT_THE_PAPERS = "Not the papers' setting."


class Caution(NamedTuple):
    headline: str
    reason: str


class Verdict(NamedTuple):
    headline: str
    evidence: str


@lru_cache(maxsize=1)  # the page of each row asks again
def caution_of(board: Board) -> Caution | None:
    run = board.named_by
    sampling = sampling_note(size) if (size := run.details.eval_per_class) else ""
    if run.split == "validation":
        return Caution(_NOT_THE_PAPERS, "Scored on the validation split, for tuning.")
    is_a_papers_track = any(paper.track == run.track for paper in papers())
    if run.track != "paper" and not (is_a_papers_track and comparisons([board])):
        return Caution(_NOT_THE_PAPERS, "Do not compare these figures with published ones.")
    if run.track == "paper" and run.details.network:
        return Caution(_NOT_THE_PAPERS, "The papers start from a pretrained backbone.")
    if not run.details.is_official_data:
        return Caution(_NOT_THE_PAPERS, "The data is not the official copy.")
    if any(key.startswith("protocol.") for key in run.details.changes.keys() - {SAMPLING_KEY}):
        return Caution("The papers' protocol, with changes.", sampling)
    if sampling:
        return Caution("The papers' protocol, with sampled evaluations.", sampling)
    return None


def verdict_of(board: Board) -> Verdict:
    if not board.ranks:
        return Verdict("Nothing is ranked yet", f"No online method has {seed_list(board.seeds)}.")
    leader, *others = board.ranks
    if not others:
        return Verdict("No rival yet", f"No other online method has {seed_list(board.seeds)}.")
    rival = (board.contenders or others)[0]
    lead = leader.minus(rival, board.metric)
    if lead is None or lead.interval is None:
        return Verdict(
            "Too few seeds to tell",
            f"{leader.name} is first in {METRICS[board.metric]}, but one seed cannot tell a lead "
            "from chance.",
        )
    low, high = map(percent, lead.interval)
    size = percent(abs(lead.mean)) if abs(lead.mean) >= 0.005 else "under 0.01"
    gap = f"{size} points {'behind' if lead.mean < 0 else 'ahead of'}"
    if lead.mean < 0:  # on the seeds that they share, which may be fewer than either has
        low, high = (percent(-end) for end in reversed(lead.interval))
    evidence = "" if rival is others[0] else f"The second, {others[0].name}, is behind. But "
    level = "conservative 95%" if lead.is_conservative else "95%"
    evidence += (
        f"{leader.name} is {gap} {rival.name} in {METRICS[board.metric]} "
        f"({level} interval {low} to {high}, {lead.pairs} paired seeds)."
    )
    if len(board.tied) > 1:
        evidence += f" {len(board.tied)} rows, marked {TIED}, may be as good as the leader."
    if ranks_only_untrained(board):
        evidence += " No method that trains by gradient descent is ranked here."
    return Verdict("The lead is not established" if board.tied else "A clear lead", evidence)


def unranked_ahead(board: Board) -> str:
    """A reader who is told of the leader should also hear of a higher figure that has no rank."""
    rows = (row for row in board.rows if row.lacks_seeds and board.metric in row.scores)
    if not (board.leader and (row := next(rows, None))):
        return ""
    if (mean := row.scores[board.metric].mean) <= board.leader.scores[board.metric].mean:
        return ""
    return (
        f"{row.name} has a higher {METRICS[board.metric]} of {percent(mean)}, but is not ranked "
        f"because it lacks {seed_list(row.missing_seeds)}."
    )


def tie_explanations(board: Board) -> list[str]:
    """For the marks that would look like mistakes."""
    notes = []
    others = list(board.ranks)[1:]
    clear = next((row for row in others if row not in board.tied), None)
    lower = (row for row in others if clear and board.ranks[row] > board.ranks[clear])
    if clear and (tied := next((row for row in lower if row in board.tied), None)):
        notes.append(
            f"{clear.name} (rank {board.ranks[clear]}) is clearly behind the leader, yet "
            f"{tied.name} (rank {board.ranks[tied]}) has a {TIED}. The mark depends on how certain "
            "a gap is, and not only on its size. A small gap that is the same for every seed can "
            "be clear, while a larger one that varies is not."
        )
    if wide := next((r for r in others if r in board.tied and r not in board.contenders), None):
        notes.append(
            f"{wide.name} has a {TIED} although its interval against the leader excludes 0. The "
            "leader may be only the luckiest of several close rows, so the mark uses a wider "
            "margin."
        )
    return notes


def seconds(value: float) -> str:
    return "under 0.1 s" if value < 0.1 else f"{value:,.1f} s"


def quantity(value: float | None, unit: str = "") -> str:
    """To three digits, with a decimal prefix: 31.2 TFLOPs."""
    if value is None:
        return "-"
    prefixes = ["", *"kMGTPEZ"]
    while value >= 999.5 and len(prefixes) > 1:
        value, prefixes = value / 1000, prefixes[1:]
    return f"{value:.3g} {prefixes[0]}{unit}".strip()
