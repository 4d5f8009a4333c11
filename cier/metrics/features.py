"""FMR, FCR and DIV: whether explanations name the features that reviews name."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from cier.metrics.words import Sentences


def feature_metrics(features: Sequence[str], outputs: Sentences) -> dict[str, float]:
    """The feature set is that of the rows scored. DIV needs at least two rows."""
    known = set(features)
    named = [known.intersection(output) for output in outputs]
    rows_naming = Counter(chain.from_iterable(named))
    rows = len(outputs)
    matches = sum(feature in words for feature, words in zip(features, named, strict=True))
    metrics = {"fmr": 100 * matches / rows, "fcr": 100 * len(rows_naming) / len(known)}
    if rows > 1:
        # The mean overlap of all pairs of rows, without visiting the pairs.
        metrics["div"] = sum(n * (n - 1) for n in rows_naming.values()) / (rows * (rows - 1))
    return metrics
