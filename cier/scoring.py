"""Every metric that a table of predictions allows. Nothing here knows the model."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cier.coherence.labels import label_metrics
from cier.coherence.verdicts import has_coherence, judge_rows, verdict_metrics
from cier.data.predictions import Predictions
from cier.metrics import text
from cier.metrics.chance import DealtMatches, chance_metrics, deals
from cier.metrics.features import FeatureMatches
from cier.metrics.form import as_scored
from cier.metrics.invented import Mentions, invented_metrics
from cier.metrics.match import VECTORS, PairMatches, load_encoder, sentence_vectors
from cier.metrics.rating import rating_metrics
from cier.metrics.words import split_words
from cier.progress import Listener, ignore

if TYPE_CHECKING:
    from cier.coherence.sentiment import SentimentJudge


def judged(
    predictions: Predictions,
    judge: SentimentJudge | None,
    listener: Listener = ignore,
    calibrated: bool = False,
    memo: Path | None = None,
) -> Predictions:
    """With the judge's verdicts as further columns, where coherence applies."""
    table = predictions.table
    if judge is None or not has_coherence(table):
        return predictions
    verdicts = judge_rows(table, judge, listener, calibrated, memo)
    return replace(predictions, table=table.hstack(verdicts))


def with_mentions(predictions: Predictions, mentions: Mentions) -> Predictions:
    """With the counts behind `invented_features`. The table needs `item` and `explanation`."""
    return replace(predictions, table=predictions.table.hstack(mentions.count(predictions.table)))


def with_vectors(predictions: Predictions, encoder: str, device: str) -> Predictions:
    """With the sentence vectors behind `match`, where it applies."""
    table = predictions.table
    if "explanation" not in table or "reference" not in table:
        return predictions
    vectors = sentence_vectors(as_scored(predictions), load_encoder(encoder, device))
    return replace(predictions, table=table.with_columns(vectors))


def score(
    predictions: Predictions, judge: SentimentJudge | None = None, listener: Listener = ignore
) -> dict[str, float]:
    """A metric that does not apply is absent. Coherence needs a `judge`, or its verdicts."""
    return Scorer(judged(predictions, judge, listener)).metrics()


class Scorer:
    """Does the slow work once, to score several subsets of the rows."""

    def __init__(self, predictions: Predictions) -> None:
        table = self._table = predictions.table
        self._features = self._sentences = self._matches = None
        self._pairs = PairMatches(table) if VECTORS in table else None
        if "explanation" in table:
            table = as_scored(predictions)
            outputs = split_words(table["explanation"], predictions.tokenised)
            self._sentences = text.sentence_numbers(outputs)
            if "feature" in table:
                self._features = FeatureMatches(table["feature"].to_list(), outputs)
            if "reference" in table:
                references = split_words(table["reference"], predictions.tokenised)
                self._matches = text.TextMatches(references, outputs)
                self._dealt = DealtMatches(self._matches, deals(len(table)))
            self._grams = self._matches.produced if self._matches else text.Grams(outputs, 2).counts

    def metrics(self, rows: text.Column | None = None) -> dict[str, float]:
        """Of the rows with these numbers, or of all."""
        rows = np.arange(len(self._table)) if rows is None else rows
        table = self._table[rows]
        metrics: dict[str, float] = {}
        if "rating" in table and "predicted_rating" in table:
            metrics |= rating_metrics(table["rating"], table["predicted_rating"])
        if self._features is not None:
            metrics |= self._features.metrics(rows)
            metrics |= chance_metrics(metrics, self._features.by_chance(rows))
        if self._sentences is not None:
            metrics[text.USR.key] = text.unique_sentence_ratio(self._sentences[rows])
            metrics[text.COMMONEST.key] = text.commonest_share(self._sentences[rows])
            metrics |= text.distinct_metrics(self._grams, rows)
        if self._matches is not None:
            metrics |= self._matches.metrics(rows)
            metrics |= chance_metrics(metrics, self._dealt.metrics(rows))
        if self._pairs is not None:
            metrics |= self._pairs.metrics(rows)
        return metrics | verdict_metrics(table) | invented_metrics(table) | label_metrics(table)
