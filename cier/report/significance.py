"""Paired tests of each model against the best other one.

Splits are drawn from the same records, so they share rows and are no independent samples.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from cier.metrics.catalogue import METRICS
from cier.report.results import Entry, Result
from cier.scoring import Scorer

LEVEL = 0.05
_USER_GROUPS = 20
_ROUNDING = 1e-9


class Spread(NamedTuple):
    standard_error: float
    degrees_of_freedom: int


def resampled_spread(differences: Sequence[float], test_to_training: float) -> Spread:
    """Nadeau and Bengio's correction, for one difference from each of several random splits."""
    splits = len(differences)
    return Spread(math.sqrt((1 / splits + test_to_training) * variance(differences)), splits - 1)


def jackknife_spread(differences: Sequence[float]) -> Spread:
    """For the differences that remain when each group of rows is left out in turn."""
    groups = len(differences)
    return Spread(math.sqrt((groups - 1) ** 2 / groups * variance(differences)), groups - 1)


def t_test(difference: float, spread: Spread, comparisons: int) -> tuple[float, float]:
    """The two-sided p-value and the interval's half-width, both with Bonferroni's correction."""
    from scipy.special import stdtr, stdtrit

    error, freedom = spread
    if error <= _ROUNDING:
        return 1.0, 0.0
    p = 2 * stdtr(freedom, -abs(difference) / error)
    return min(1.0, p * comparisons), error * stdtrit(freedom, 1 - LEVEL / 2 / comparisons)


@dataclass(frozen=True)
class Comparison:
    key: str
    entry: Entry
    rival: Entry
    splits: list[int]
    difference: float  # the entry's figure minus the rival's
    margin: float
    p: float

    @property
    def verdict(self) -> str:
        if self.p >= LEVEL:
            return "unclear"
        return "better" if self.difference * METRICS[self.key].better > 0 else "worse"


class Tester:
    """Keeps what it has worked out from each result's rows."""

    def __init__(self) -> None:
        self._left_out = cache(_metrics_without_each_group)

    def against_the_best_other(self, entries: Sequence[Entry], key: str) -> Iterator[Comparison]:
        """On the splits that both have. The figures pick the rival, so all pairs are counted."""
        entries = [entry for entry in entries if entry.values(key)]
        for entry in entries:
            paired = [
                (other, splits, np.subtract(entry.values(key, splits), other.values(key, splits)))
                for other in entries
                if other is not entry
                and (splits := sorted({*entry.splits_with(key)} & {*other.splits_with(key)}))
            ]
            if not paired:
                continue
            rival, splits, gaps = min(paired, key=lambda each: METRICS[key].better * each[2].mean())
            differences = gaps.tolist()
            spread = self._spread(key, entry, rival, splits, differences)
            # A gap that never varies, as a coarse metric's can by luck, gives nothing to test by.
            if spread and (spread.standard_error > _ROUNDING or abs(gaps.mean()) < _ROUNDING):
                p, margin = t_test(fmean(differences), spread, math.comb(len(entries), 2))
                yield Comparison(key, entry, rival, splits, fmean(differences), margin, p)

    def _spread(
        self, key: str, entry: Entry, rival: Entry, splits: list[int], differences: list[float]
    ) -> Spread | None:
        own, other = entry.by_split[splits[0]], rival.by_split[splits[0]]
        if len(splits) > 1:
            ratio = own.figures["test_rows"] / own.figures["training_rows"]
            return resampled_spread(differences, ratio)
        pairs = list(zip(self._left_out(own), self._left_out(other), strict=True))
        if len(pairs) < 2 or any(key not in metrics for pair in pairs for metrics in pair):
            return None
        return jackknife_spread([first[key] - second[key] for first, second in pairs])


def _metrics_without_each_group(result: Result) -> list[dict[str, float]]:
    """A user's rows are alike, so they are left out together."""
    predictions = result.predictions()
    users = predictions.table["user"]
    groups = np.array([zlib.crc32(user.encode()) % _USER_GROUPS for user in users])
    if len(set(groups)) < 2:
        return []
    scorer = Scorer(predictions)
    return [scorer.metrics(np.flatnonzero(groups != group)) for group in np.unique(groups)]
