"""Features that an explanation names and that no training row of its item mentions."""

from collections import defaultdict

import polars as pl

from cier.metrics.metric import LOWER, Metric
from cier.metrics.words import normalise

# Absent where no explanation names a feature.
INVENTED_FEATURES = Metric(
    "invented_features",
    "Invented",
    "explanations",
    LOWER,
    always_defined=False,
    meaning="Named features that no training row of the item mentions",
)
NAMED, INVENTED = "features_named", "features_invented"


class Mentions:
    """Of a split's training rows: all their features, and those that each item's rows mention."""

    def __init__(self, training: pl.DataFrame) -> None:
        features = training["feature"].str.strip_chars()
        self._features = set(features)
        self._of_item: dict[str, set[str]] = defaultdict(set)
        rows = zip(
            training["item"].str.strip_chars(), features, training["explanation"], strict=True
        )
        for item, feature, sentence in rows:
            self._of_item[item].update((feature,), self._features.intersection(normalise(sentence)))

    def count(self, table: pl.DataFrame) -> pl.DataFrame:
        """How many features each row's explanation names, and how many of them it invents."""
        named = [self._features.intersection(normalise(text)) for text in table["explanation"]]
        invented = [
            own.difference(self._of_item.get(item, ()))
            for own, item in zip(named, table["item"].str.strip_chars(), strict=True)
        ]
        return pl.DataFrame({NAMED: list(map(len, named)), INVENTED: list(map(len, invented))})


def invented_metrics(table: pl.DataFrame) -> dict[str, float]:
    if NAMED not in table or not (named := table[NAMED].sum()):
        return {}
    return {INVENTED_FEATURES.key: 100 * float(table[INVENTED].sum()) / float(named)}
