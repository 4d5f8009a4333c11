"""Every metric that a table of predictions allows. Nothing here knows the model."""

from typing import TYPE_CHECKING

from cier.coherence.rule import coherence_metrics
from cier.data.predictions import Predictions
from cier.metrics.features import feature_metrics
from cier.metrics.rating import rating_metrics
from cier.metrics.text import text_metrics, unique_sentence_ratio
from cier.metrics.words import split_words
from cier.progress import Listener, ignore

if TYPE_CHECKING:
    from cier.coherence.sentiment import SentimentJudge


def has_coherence(predictions: Predictions) -> bool:
    return "predicted_rating" in predictions.table and "explanation" in predictions.table


def score(
    predictions: Predictions, judge: "SentimentJudge | None" = None, listener: Listener = ignore
) -> dict[str, float]:
    """A metric that does not apply is absent. Coherence needs a `judge`."""
    table = predictions.table
    metrics: dict[str, float] = {}
    if "rating" in table and "predicted_rating" in table:
        metrics |= rating_metrics(table["rating"], table["predicted_rating"])
    if "explanation" not in table:
        return metrics
    explanations = table["explanation"].to_list()
    outputs = split_words(explanations, predictions.tokenised)
    if "feature" in table:
        metrics |= feature_metrics(table["feature"].to_list(), outputs)
    metrics["usr"] = unique_sentence_ratio(outputs)
    if "reference" in table:
        metrics |= text_metrics(split_words(table["reference"], predictions.tokenised), outputs)
    if judge is not None and has_coherence(predictions):
        metrics |= coherence_metrics(table["predicted_rating"], judge.stars(explanations, listener))
    return metrics
