"""Names and numbers as every format shows them."""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import groupby

# Controls, line breaks, what reverses the direction of text, and what UTF-8 or XML cannot hold.
# Other invisible characters, such as a no-break space or a joiner, are part of a name.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Names come from plugins and datasets. A control character must not reach a terminal."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(" ", text)


def spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def assignments(settings: Mapping[str, object]) -> list[str]:
    """A method's settings need no prefix, since they stand beside its name."""
    return [f"{key.removeprefix('method.')}={spelled(value)}" for key, value in settings.items()]


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"


def signed(value: float) -> str:
    return f"{value:+z.2f}"


def seed_list(seeds: Iterable[int]) -> str:
    """Such as `seed 2`, or `seeds 1-3, 7`."""
    ordered, parts = sorted(set(seeds)), []
    for _, neighbours in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        span = [str(seed) for _, seed in neighbours]
        parts += [f"{span[0]}-{span[-1]}"] if len(span) > 2 else span
    return f"seed{'s' * (len(ordered) != 1)} {', '.join(parts)}"
