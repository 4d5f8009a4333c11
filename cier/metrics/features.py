"""FMR, FCR and DIV: whether explanations name the features that reviews name."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from cier.metrics.metric import LOWER, Metric
from cier.metrics.text import Column
from cier.metrics.words import Sentences

FMR = Metric(
    "fmr",
    "FMR",
    "explanations",
    meaning="Feature matching ratio: rows whose explanation names the review's feature",
)
FCR = Metric(
    "fcr",
    "FCR",
    "explanations",
    meaning="Feature coverage ratio: features that any explanation names",
)
DIV = Metric(
    "div",
    "DIV",
    "explanations",
    LOWER,
    decimals=3,
    meaning="Feature diversity: the mean number of features that two explanations share",
)


class FeatureMatches:
    """Which features each row names, so that any subset of the rows is scored quickly."""

    def __init__(self, features: Sequence[str], outputs: Sentences) -> None:
        numbers = {feature: number for number, feature in enumerate(dict.fromkeys(features))}
        known = set(numbers)
        named = [known.intersection(output) for output in outputs]
        self._own = np.fromiter(map(numbers.__getitem__, features), dtype=np.int64)
        self._named = np.fromiter(map(numbers.__getitem__, chain.from_iterable(named)), np.int64)
        self._naming_row = np.repeat(np.arange(len(named)), [len(each) for each in named])

    def metrics(self, rows: Column | slice = slice(None)) -> dict[str, float]:
        """The feature set is that of the rows scored. DIV needs at least two rows."""
        chosen = self._mask(rows)
        count, known = int(chosen.sum()), np.unique(self._own[chosen])
        counted = chosen[self._naming_row] & np.isin(self._named, known)
        named = self._named[counted]
        matches = int(np.count_nonzero(named == self._own[self._naming_row[counted]]))
        rows_naming = np.unique(named, return_counts=True)[1]
        metrics = {FMR.key: 100 * matches / count, FCR.key: 100 * len(rows_naming) / len(known)}
        if count > 1:
            # The mean overlap of all pairs of rows, without visiting the pairs.
            metrics[DIV.key] = int(rows_naming @ (rows_naming - 1)) / (count * (count - 1))
        return metrics

    def by_chance(self, rows: Column | slice = slice(None)) -> dict[str, float]:
        """FMR's exact expectation when these rows' explanations are dealt among them."""
        chosen = self._mask(rows)
        rows_naming = np.bincount(self._named[chosen[self._naming_row]], minlength=len(chosen))
        return {FMR.key: 100 * float(rows_naming[self._own[chosen]].mean() / chosen.sum())}

    def _mask(self, rows: Column | slice) -> Column:
        chosen = np.zeros(len(self._own), dtype=bool)
        chosen[rows] = True
        return chosen
