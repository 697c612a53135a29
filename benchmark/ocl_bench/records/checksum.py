"""A record's checksum. It covers values and not bytes, so a reformatted file keeps it."""

from pydantic_core import to_json

from ocl_bench.files import hash_of
from ocl_bench.records.record import Record


def checksum_of(record: Record, confusions: bytes = b"") -> str:
    """Of a record as it was read. `confusions` are those that `split_off` took from its text."""
    outcome = record.outcome
    apart = {"outcome": {"evaluations", "confusions"}}  # too large to pass through Python's objects
    # Without the defaults, so that a field of a later version changes no earlier checksum.
    rest = record.model_dump(mode="json", exclude=apart, exclude_unset=True)
    counts = outcome.model_dump_json(include={"evaluations"}, exclude_unset=True)
    cells = b"[[%s]]" % confusions if confusions else to_json(outcome.confusions)
    return hash_of([rest, counts, cells.decode(errors="replace")])[:16]
