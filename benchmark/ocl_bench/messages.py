"""Messages for the user. They go to stderr, which leaves stdout to data."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from rich.console import Console

from ocl_bench.files import encodable
from ocl_leaderboard.text import printable as printable_line

# Names come from users' files and plugins, so nothing in a message is markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    with suppress(OSError):  # a log on a full disk must not cost the run
        console.print(printable(message))


def printable(text: str) -> str:
    """A control character in a name must not reach the terminal."""
    return "\n".join(map(printable_line, encodable(text).split("\n")))


def shell_words(words: Iterable[str]) -> str:
    """A command line that can be shown, and pasted back into a shell."""

    def quoted(word: str) -> str:
        if printable_line(word) == word:
            return shlex.quote(word)
        word = re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", word)  # these stand for no byte
        escaped = re.sub(rb"[^\w./:=-]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(word))
        return f"$'{escaped.decode()}'"

    return " ".join(map(quoted, words))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
