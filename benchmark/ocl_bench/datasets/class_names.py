"""Class names are the text of CLIP's prompts, so they must be words."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING

from ocl_bench.datasets.official import cifar100
from ocl_bench.datasets.source import some_of

if TYPE_CHECKING:
    from timm.data import ImageNetInfo

# Alone, or before a name, as in Stanford Dogs' `n02085620-Chihuahua`.
_WORDNET_ID = re.compile(r"(n\d{8})(?:[-_. ]+(.+))?")
_HASH_OR_FREEBASE_ID = re.compile(r"[0-9a-f-]{8,}|[/_]?[mg][/_.]\d\w+")
_EMPTY_WORDS = {"category", "class", "cls", "cluster", "group", "label", "obj", "object", "type"}


def corrections(names: Collection[str]) -> dict[str, str]:
    """The names that an import replaces. Distinct classes keep distinct names."""
    return cifar100.misspellings(names) | _wordnet_names(names)


def notes_on_corrections(corrected: Collection[str]) -> tuple[str, ...]:
    count = len(wordnet_ids(corrected))
    return (f"Classes whose WordNet id is replaced by a name: {count:,}.",) if count else ()


def wordnet_ids(names: Collection[str]) -> list[str]:
    return [name for name in names if _WORDNET_ID.fullmatch(name)]


def warning_on_codes(names: Collection[str]) -> str | None:
    codes = list(filter(_is_code, names))
    # A few names, such as "A380" among vehicles, only look like codes.
    if 2 * len(codes) < len(names):
        codes = []
    if not (codes := list({*codes, *wordnet_ids(names)})):
        return None
    return (
        f"These class names look like codes: {some_of(codes)}. Methods that read class names, "
        "such as CLIP's, need words."
    )


def _is_code(name: str) -> bool:
    """Such as `c07`, `class_3` or `/m/01yrx`. A plain number may be a digit's real name."""
    if name.isdigit() or not re.search(r"\d", name) or not name.isascii():
        return False
    words = set(re.findall("[a-z]{3,}", name.lower()))
    return words <= _EMPTY_WORDS or bool(_HASH_OR_FREEBASE_ID.fullmatch(name.lower()))


def _wordnet_names(names: Collection[str]) -> dict[str, str]:
    """Each id takes its plainest wording that no other class has: ImageNet has two cranes."""
    pending = {name: list(_wordings(name)) for name in wordnet_ids(names)}
    taken = Counter(_folded(name) for name in names if name not in pending)
    chosen: dict[str, str] = {}
    for wordings in zip_longest(*pending.values(), fillvalue=""):
        offers = {n: w for n, w in zip(pending, wordings, strict=True) if w and n not in chosen}
        taken.update(map(_folded, offers.values()))
        chosen |= {name: offer for name, offer in offers.items() if taken[_folded(offer)] == 1}
    return chosen


def _wordings(name: str) -> Iterator[str]:
    """From the plainest, which is the first synonym, as in TinyImageNet's own files."""
    wnid, given = name[:9], name[9:].lstrip("-_. ")
    synonyms, _, definition = _wordnet_entry(wnid).partition(": ")
    if word := given.partition(",")[0] or synonyms.partition(",")[0]:
        yield word
        yield f"{word} ({definition.partition(';')[0] or wnid})"
        yield f"{word} ({wnid})"


def _wordnet_entry(wnid: str) -> str:
    """As in "goldfish, Carassius auratus: small golden ...". Empty outside ImageNet-21k."""
    try:
        return str(_wordnet().label_name_to_description(wnid, detailed=True))
    except KeyError:
        return ""


@cache
def _wordnet() -> "ImageNetInfo":
    from timm.data import ImageNetInfo  # slow, for it loads torch

    return ImageNetInfo()


def _folded(name: str) -> str:
    return name.replace("_", " ").strip().casefold()
