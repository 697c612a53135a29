"""The name of a dataset on the Hub, and the note by which a store remembers it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ocl_bench.errors import UserError

FORM = "hf:OWNER/NAME[/CONFIGURATION][@REVISION]"
_ID = r"\w(?:[\w.-]{0,94}\w)?"
# A revision, such as `refs/convert/parquet`, may hold slashes, so it comes last.
_REFERENCE = re.compile(rf"hf:({_ID}/{_ID})(?:/([^/@]+))?/?(?:@(\w[\w./-]*))?", re.ASCII)
# What users copy from a browser, from other libraries, and from `load_dataset(...)`.
_OTHER_SPELLINGS = re.compile(
    rf"(?:(?:https?://[^/]+|hf:/)/datasets/|(?:hf|hf-hub|huggingface):/*)?({_ID}/{_ID})([/?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_NOTE = "Imported from the Hugging Face Hub: "


@dataclass(frozen=True)
class Reference:
    repository: str
    configuration: str | None = None
    revision: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _REFERENCE.fullmatch(text)
        if not match or ".." in text:
            raise UserError(f"'{text}' does not have the form {FORM}.{hint_on(text)}")
        return cls(*match.groups())

    @classmethod
    def in_notes(cls, notes: Iterable[str]) -> Self | None:
        """Where a store's or a record's data came from, with its commit as the revision."""
        found = (_REFERENCE.fullmatch(n.removeprefix(_NOTE)) for n in notes if n.startswith(_NOTE))
        return next((cls(*match.groups()) for match in found if match), None)

    @property
    def note(self) -> str:
        """Stores and records hold this sentence, so its wording is part of their formats."""
        return f"{_NOTE}{self}"

    def __str__(self) -> str:
        configuration = f"/{self.configuration}" if self.configuration else ""
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf:{self.repository}{configuration}{revision}"


def is_on_hub(name: str) -> bool:
    return name.startswith("hf:")


def pinned(name: str, notes: Iterable[str]) -> str:
    """A record's name for its dataset, with the commit that was imported if it is on the Hub."""
    return str(Reference.in_notes(notes) or name) if is_on_hub(name) else name


def hint_on(text: str) -> str:
    """A sentence, with a leading space, for a name that may be meant for the Hub. Else empty."""
    match = _OTHER_SPELLINGS.fullmatch(text.strip())
    if not match or (match[2] and ":" not in text):
        return ""
    return f" For a dataset on the Hugging Face Hub, write hf:{match[1]}."
