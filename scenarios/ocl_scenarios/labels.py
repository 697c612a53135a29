"""All that a scenario knows of a dataset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class LabelTable:
    """One row for each sample of a split, in the dataset's canonical order."""

    samples: Ints  # index in the whole split; has gaps when the table is a subset
    classes: Ints  # into `class_names`
    domains: Ints  # into `domain_names`
    class_names: tuple[str, ...]
    domain_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def categories(self) -> Ints:
        """A number for each (domain, class) pair, ascending in the canonical order."""
        return self.domains * len(self.class_names) + self.classes

    def first_per_category(self, count: int | None) -> "LabelTable":
        """Keep at most `count` samples of each (domain, class) pair.

        Within a pair the canonical order follows a content hash, so the first are a fair sample.
        """
        if count is None:
            return self
        categories = self.categories
        keep = np.arange(len(self)) - np.searchsorted(categories, categories) < count
        return LabelTable(
            self.samples[keep],
            self.classes[keep],
            self.domains[keep],
            self.class_names,
            self.domain_names,
        )
