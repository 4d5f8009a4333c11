"""Paired tests of each model against the best other one, and against chance.

Splits are drawn from the same records, so they share rows and are no independent samples.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
import polars as pl

from cier.metrics.catalogue import METRICS
from cier.metrics.groups import without_each_group
from cier.metrics.metric import Metric
from cier.metrics.top_ten import LISTS, list_metrics
from cier.report.results import Result
from cier.report.studies import Entry
from cier.scoring import Scorer

LEVEL = 0.05
_ROUNDING = 1e-9


class Spread(NamedTuple):
    standard_error: float
    degrees_of_freedom: float


def resampled_spread(differences: Sequence[float], test_to_training: float) -> Spread:
    """Nadeau and Bengio's correction, for one difference from each of several random splits."""
    splits = len(differences)
    return Spread(math.sqrt((1 / splits + test_to_training) * variance(differences)), splits - 1)


def jackknife_spread(differences: Sequence[float]) -> Spread:
    """For the differences that remain when each group of rows is left out in turn."""
    groups = len(differences)
    return Spread(math.sqrt((groups - 1) ** 2 / groups * variance(differences)), groups - 1)


def seed_spread(values: Sequence[float]) -> Spread:
    """Of the mean of figures at several seeds."""
    return Spread(math.sqrt(variance(values) / len(values)), len(values) - 1)


def training_spreads(
    ours: Mapping[int | None, float], theirs: Mapping[int | None, float]
) -> list[Spread]:
    """Of the gap between two models' means, from each one's figures by seed.

    The same seeds are paired, since at one seed a model and its variants share their start and
    their batches, or even their weights.
    """
    if ours.keys() == theirs.keys():
        samples = [[ours[seed] - theirs[seed] for seed in ours]]
    else:
        samples = [list(ours.values()), list(theirs.values())]
    return [seed_spread(sample) for sample in samples if len(sample) > 1]


def combined(spreads: Sequence[Spread]) -> Spread:
    """Of a sum of independent errors, with Satterthwaite's degrees of freedom."""
    if not (total := sum(error**2 for error, _ in spreads)):
        return spreads[0]
    return Spread(math.sqrt(total), 1 / sum((error**2 / total) ** 2 / n for error, n in spreads))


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
    metric: Metric
    entry: Entry
    rival: Entry | None  # None for chance
    splits: list[int]
    difference: float  # the entry's figure minus the rival's
    margin: float
    p: float

    @property
    def verdict(self) -> str:
        if self.p >= LEVEL:
            return "unclear"
        return "better" if self.difference * self.metric.better > 0 else "worse"


class Tester:
    """Keeps what it has worked out from each result's rows."""

    def __init__(self) -> None:
        self._left_out = cache(_metrics_without_each_group)
        self._lists_left_out = cache(_list_metrics_without_each_group)

    def against_the_best_other(
        self, entries: Sequence[Entry], metric: Metric
    ) -> Iterator[Comparison]:
        """On the splits that both have. The figures pick the rival, so all pairs are counted."""
        entries = [entry for entry in entries if entry.values(metric.key)]
        for entry in entries:
            leads = {
                other: metric.better * fmean(gaps.values())
                for other in entries
                if other is not entry and (gaps := _gaps(entry, other, metric))
            }
            if leads:
                rival = min(leads, key=leads.__getitem__)
                yield from self._compare(entry, rival, metric, math.comb(len(entries), 2))

    def against_chance(self, entries: Sequence[Entry], metric: Metric) -> Iterator[Comparison]:
        if metric.chance is not None:
            tested = [e for e in entries if e.model != "constant" and e.values(metric.key)]
            for entry in tested:
                yield from self._compare(entry, None, metric, len(tested))

    def _compare(
        self, entry: Entry, rival: Entry | None, metric: Metric, comparisons: int
    ) -> Iterator[Comparison]:
        if not (gaps := _gaps(entry, rival, metric)):
            return
        difference, splits = fmean(gaps.values()), list(gaps)
        if len(splits) > 1:
            sizes = entry.first(splits[0]).figures
            ratio = sizes["test_rows"] / sizes["training_rows"]
            spread: Spread | None = resampled_spread(list(gaps.values()), ratio)
        else:
            spread = self._spread_on_one_split(entry, rival, metric.key, splits[0])
        # A gap that never varies, as a coarse metric's can by luck, gives nothing to test by.
        if spread and (spread.standard_error > _ROUNDING or abs(difference) < _ROUNDING):
            p, margin = t_test(difference, spread, comparisons)
            yield Comparison(metric, entry, rival, splits, difference, margin, p)

    def _spread_on_one_split(
        self, entry: Entry, rival: Entry | None, key: str, split: int
    ) -> Spread | None:
        """The chance in the test rows, plus that in training if there are several seeds."""
        compared = [entry, rival] if rival else [entry]
        sides = [
            np.array([self._jackknife(job, key) for job in each.measuring(key, split)], dtype=float)
            for each in compared
        ]
        differences = sides[0].mean(axis=0) - (sides[1].mean(axis=0) if rival else 0)
        if len(differences) < 2 or np.isnan(differences).any():
            return None
        of_seeds = training_spreads(
            entry.by_seed(key, split), rival.by_seed(key, split) if rival else {}
        )
        return combined([jackknife_spread(differences.tolist()), *of_seeds])

    def _jackknife(self, result: Result, key: str) -> list[float | None]:
        if key in result.further:
            return result.further[key].without_each_group
        left_out = self._lists_left_out if METRICS[key].subject == "lists" else self._left_out
        return [metrics.get(key) for metrics in left_out(result)]


def _gaps(entry: Entry, rival: Entry | None, metric: Metric) -> dict[int, float]:
    """By split, between the means over the seeds."""
    gaps = {}
    for split in entry.splits_with(metric.key):
        if theirs := rival.values(metric.key, split) if rival else [metric.chance or 0]:
            gaps[split] = fmean(entry.values(metric.key, split)) - fmean(theirs)
    return gaps


def _metrics_without_each_group(result: Result) -> list[dict[str, float]]:
    predictions = result.predictions()
    return list(map(Scorer(predictions).metrics, without_each_group(predictions.table["user"])))


def _list_metrics_without_each_group(result: Result) -> list[dict[str, float]]:
    lists = pl.read_parquet(result.folder / LISTS, glob=False)
    return [list_metrics(lists[rows]) for rows in without_each_group(lists["user"])]
