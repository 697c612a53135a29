"""Hold a stored dataset against the built-in ones: which it is, and how it differs."""

import re
from collections.abc import Iterable

import numpy as np

from ocl_bench.datasets.class_names import wordnet_ids
from ocl_bench.datasets.known import KNOWN_DATASETS, built_in
from ocl_bench.datasets.official.cifar100 import misspellings
from ocl_bench.datasets.source import Split
from ocl_bench.datasets.spec import KnownDataset
from ocl_bench.datasets.store import Dataset, StoreHeader


def recognised(header: StoreHeader) -> str | None:
    """The name of the built-in dataset that a store holds, or holds a version of."""
    for name, known in KNOWN_DATASETS.items():
        has_its_domains = known.is_known_by_domains and header.domain_names == known.domain_names
        if has_its_domains or header.fingerprint == known.fingerprint:
            return name
    return None


def departure(dataset: Dataset) -> str | None:
    """A sentence on how it differs from the built-in dataset whose name it has, if it does."""
    if (known := built_in(dataset.name)) is None:
        return None
    difference = _in_domains(known, dataset) or _in_header(known, dataset.header)
    return difference and f"This is not the official {known.title}: {difference}."


def resemblance(dataset: Dataset) -> str | None:
    """A sentence on a copy under another name, which would be recognised if it were whole."""
    header = dataset.header
    for known in KNOWN_DATASETS.values():
        is_part = set(header.domain_names) < set(known.domain_names)
        has_its_classes = set(header.class_names) <= set(known.class_names or header.class_names)
        if known.is_known_by_domains and is_part and has_its_classes:
            lacking = _listed(_lacking(known.domain_names, header.domain_names))
            return f"This looks like {known.title} without {lacking}."
    return None


def _in_domains(known: KnownDataset, dataset: Dataset) -> str | None:
    expected, found = known.domain_names, dataset.header.domain_names
    if not expected:
        return None
    if found == ("",):
        return "its images have no domains"
    if lacking := _lacking(expected, found):
        # As many domains under other names cannot be matched with the official ones.
        return f"it lacks {_listed(lacking)}" if len(found) < len(expected) else None
    trained, tested = _domains_in(dataset, "train"), _domains_in(dataset, "test")
    if lacking := _lacking(_lacking(expected, known.test_domains), trained):
        return f"it has no training images of {_listed(lacking)}"
    if lacking := _lacking(known.test_domains or expected, tested):
        return f"it has no test images of {_listed(lacking)}"
    if known.test_domains and set(trained) & set(tested):
        return f"its test split is not {_listed(known.test_domains)}"
    return None


def _in_header(known: KnownDataset, header: StoreHeader) -> str | None:
    count = header.train_count + header.test_count
    if known.image_count not in (None, count):
        return f"it has {count:,} images, not {known.image_count:,}"
    if known.test_count not in (None, header.test_count):
        return f"it has {header.test_count:,} test images, not {known.test_count:,}"
    if (header.height, header.width) != (known.stored_side, known.stored_side):
        return f"its images are {header.width} × {header.height} pixels"
    if wordnet_ids(header.class_names):
        return "its class names are WordNet ids"
    for wrong, right in misspellings(header.class_names).items():
        return f"it spells {right} as '{wrong}'"
    if known.fingerprint not in (None, header.fingerprint):
        return "its pixels, class names or split differ"
    return None


def _domains_in(dataset: Dataset, split: Split) -> list[str]:
    labels = dataset.labels(split)
    return [labels.domain_names[domain] for domain in np.unique(labels.domains)]


def _lacking(expected: Iterable[str], found: Iterable[str]) -> list[str]:
    spellings = set(map(_folded, found))
    return [name for name in expected if _folded(name) not in spellings]


def _folded(domain: str) -> str:
    """Copies write `Real World` as `real_world`, and `s05` as `s5`."""
    return re.sub(r"[\W_]|(?<!\d)0", "", domain.casefold())


def _listed(domains: Iterable[str]) -> str:
    *others, last = domains
    return f"the domains {', '.join(others)} and {last}" if others else f"the domain {last}"
