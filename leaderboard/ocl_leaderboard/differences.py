"""Differences between two rows on the same streams and test images, with their intervals."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import chdtri, ndtr, stdtrit

from ocl_leaderboard.runs import ImageError, Score
from ocl_leaderboard.statistics import ROUNDING, spread_of
from ocl_leaderboard.text import signed

K = TypeVar("K")

# Two rows that disagree on few images show too little variance: four to none would look certain.
# So one more disagreement each way is added (Bonett and Price, 2012).
_ADDED_IMAGES = 2


class Variance(NamedTuple):
    """An estimate of what one source of chance adds to the variance of a mean difference."""

    value: float
    degrees: float  # of freedom

    def squared_margin(self, rivals: int) -> float:
        return self.value * _critical_value(self.degrees, rivals) ** 2


class Uncertainty(NamedTuple):
    seeds: Variance
    images: Variance
    # Luck with the images that differs from seed to seed. Both of the above include it.
    overlap: Variance
    is_bound: bool  # `images` is an upper bound, because a run has no jackknife

    def margin(self, rivals: int = 1) -> float:
        """Half of the 95% interval or, for the best of several `rivals`, its one-sided margin.

        The root of the squared margins keeps its level whichever source dominates (Banerjee, 1961).
        Satterthwaite's rule does not with so few seeds.
        """
        seeds, images, overlap = (part.squared_margin(rivals) for part in self[:3])
        # Seeds that agree by chance must not make it narrower than the images alone do.
        return math.sqrt(images + max(seeds - overlap, 0))


class Difference(NamedTuple):
    """The mean of `pairs` differences. One pair has no uncertainty that could be estimated."""

    pairs: int
    mean: float
    uncertainty: Uncertainty | None

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.uncertainty is None:
            return None
        margin = self.uncertainty.margin()
        return self.mean - margin, self.mean + margin

    @property
    def interval_text(self) -> str:
        return f"[{', '.join(map(signed, ends))}]" if (ends := self.interval) else "-"

    @property
    def is_conservative(self) -> bool:
        return self.uncertainty is not None and self.uncertainty.is_bound

    def clear_sign(self, rivals: int = 1) -> int:
        """1 or -1 if the mean is further from zero than its margin, else 0."""
        if self.uncertainty is None or abs(self.mean) <= self.uncertainty.margin(rivals) + ROUNDING:
            return 0
        return 1 if self.mean > 0 else -1


def paired(ours: Mapping[K, Score], theirs: Mapping[K, Score]) -> Difference | None:
    """Ours minus theirs, over the keys that both have."""
    pairs = [(score, theirs[key]) for key, score in ours.items() if key in theirs]
    if (spread := spread_of(a.value - b.value for a, b in pairs)) is None:
        return None
    if spread.std is None:
        return Difference(1, spread.mean, None)
    seeds = Variance(spread.std**2 / len(pairs), len(pairs) - 1)
    if ours is theirs:  # a row equals itself on any images
        return Difference(len(pairs), 0.0, Uncertainty(seeds, seeds, seeds, is_bound=False))
    errors = [(a.error, b.error) for a, b in pairs]
    return Difference(len(pairs), spread.mean, _uncertainty(seeds, errors))


def _uncertainty(seeds: Variance, errors: Sequence[tuple[ImageError, ImageError]]) -> Uncertainty:
    added = _ADDED_IMAGES * fmean([max(a.one_image, b.one_image) for a, b in errors]) ** 2
    sizes = {len(error.jackknife) for pair in errors for error in pair}
    if len(sizes) > 1 or (groups := min(sizes)) < 2:
        # However the runs' errors are correlated, those of a sum or a mean are at most this.
        bound = fmean([a.bound + b.bound for a, b in errors])
        images = Variance(bound**2 + added, math.inf)
        return Uncertainty(seeds, images, images._replace(value=0.0), is_bound=True)

    both = np.array([(a.jackknife, b.jackknife) for a, b in errors], dtype=float)
    shifts = both[:, 0] - both[:, 1]  # [pairs, groups]
    shifts -= shifts.sum(1, keepdims=True) / groups
    common, pairs = shifts.sum(0) / len(errors), len(errors)
    own, factor = (shifts - common).ravel(), (groups - 1) / groups
    of_mean = factor * float(common @ common)
    overlap = min(factor * float(own @ own) / (pairs * (pairs - 1)), of_mean)
    images = Variance(of_mean + added, groups - 1)
    return Uncertainty(seeds, images, images._replace(value=overlap), is_bound=False)


@cache
def _critical_value(degrees: float, rivals: int) -> float:
    """In standard errors: Student's two-sided 95%, or the best rival's one-sided 95% if more.

    A leader is picked for its mean and not for a small deviation, so this is the quantile of the
    largest of `rivals` normal values over one estimated deviation. Bonferroni's rule would be twice
    as wide with three seeds. Independent rivals are the worst case (Slepian, 1962).
    """
    low = float(stdtrit(degrees, 0.975))
    if rivals == 1:
        return low
    shares = (np.arange(2000) + 0.5) / 2000
    deviations = np.sqrt(chdtri(degrees, shares) / degrees) if degrees < math.inf else np.ones(1)
    high = 10 * low
    while high - low > 1e-6:
        middle = (low + high) / 2
        is_enough = (ndtr(middle * deviations) ** rivals).mean() >= 0.95
        low, high = (low, middle) if is_enough else (middle, high)
    return high
