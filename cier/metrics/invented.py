"""What explanations invent about their item, and what they copy, by the training rows."""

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
COPIED_SENTENCES = Metric(
    "copied_sentences",
    "Copied",
    "further",
    LOWER,
    meaning="Explanations that are a whole training sentence, word for word",
)
NAMED, INVENTED, COPIED = "features_named", "features_invented", "is_copied"


class Mentions:
    """Of a split's training rows: all their features, and those that each item's rows mention."""

    def __init__(self, training: pl.DataFrame) -> None:
        features = training["feature"].str.strip_chars()
        self._features = set(features)
        self._of_item: dict[str, set[str]] = defaultdict(set)
        self._sentences: set[str] = set()
        rows = zip(
            training["item"].str.strip_chars(), features, training["explanation"], strict=True
        )
        for item, feature, sentence in rows:
            words = normalise(sentence)
            self._of_item[item].update((feature,), self._features.intersection(words))
            self._sentences.add(_wording(words))

    def count(self, table: pl.DataFrame) -> pl.DataFrame:
        """How many features each explanation names and invents, and whether it is a copy."""
        outputs = list(map(normalise, table["explanation"]))
        named = list(map(self._features.intersection, outputs))
        invented = [
            own.difference(self._of_item.get(item, ()))
            for own, item in zip(named, table["item"].str.strip_chars(), strict=True)
        ]
        copied = [_wording(words) in self._sentences for words in outputs]
        counts = {NAMED: list(map(len, named)), INVENTED: list(map(len, invented))}
        return pl.DataFrame({**counts, COPIED: copied})


def _wording(words: list[str]) -> str:
    return " ".join(words).lower().rstrip(" .!")


def invented_metrics(table: pl.DataFrame) -> dict[str, float]:
    metrics = {}
    if NAMED in table and (named := table[NAMED].sum()):
        metrics[INVENTED_FEATURES.key] = 100 * float(table[INVENTED].sum()) / float(named)
    if COPIED in table:
        metrics[COPIED_SENTENCES.key] = 100 * float(table[COPIED].sum()) / len(table)
    return metrics
