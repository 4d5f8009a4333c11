"""Match: whether the outputs can be told apart as their reviews are.

With o and r the sentence vectors of an output and its reference, it is the share of pairs of rows
(a, b) with (o_a - o_b)·(r_a - r_b) > 0. Outputs that ignore their rows get 50, whatever they say.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cier.metrics.metric import Metric
from cier.metrics.text import Column

if TYPE_CHECKING:
    from cier.layers.retrieval import SentenceEncoder

MATCH = Metric(
    "match",
    "Match",
    "knowledge",
    chance=50,
    meaning="Pairs of rows whose explanations differ in meaning as their reviews do; chance is 50",
)
# Absent where no two rows share one.
WITHIN = {
    column: Metric(
        f"match_same_{column}",
        f"Same {column}",
        "knowledge",
        always_defined=False,
        chance=50,
        meaning=f"Match in the pairs of rows with one {column}, which shows what is {shows}",
    )
    for column, shows in {"item": "personal", "user": "of the item"}.items()
}

SAME_ITEM, SAME_USER = WITHIN.values()  # the catalogue lists only what has a name
VECTORS = "match_vectors"
MOST_ROWS = 5_000
_TIE = 1e-4


@lru_cache(maxsize=1)
def load_encoder(name: str, device: str) -> SentenceEncoder:
    from cier.layers.retrieval import SentenceEncoder

    return SentenceEncoder(name, None, device)


def sentence_vectors(table: pl.DataFrame, encoder: SentenceEncoder) -> pl.Series:
    """Each row's two vectors as bytes. Of many rows, only a sample has them, the same for all."""
    sample = np.sort(np.random.RandomState(0).permutation(len(table))[:MOST_ROWS])
    sides = (tuple(table[sample, column]) for column in ("explanation", "reference"))
    vectors = np.stack([_encoded(texts, encoder) for texts in sides], axis=1)
    packed = dict(zip(sample.tolist(), (row.tobytes() for row in vectors), strict=True))
    return pl.Series(VECTORS, [packed.get(row) for row in range(len(table))], pl.Binary)


@lru_cache(maxsize=2)  # a split's jobs have the same references
def _encoded(texts: tuple[str, ...], encoder: SentenceEncoder) -> NDArray[np.float16]:
    distinct, numbers = np.unique(np.array(texts, dtype=object), return_inverse=True)
    vectors: NDArray[np.float16] = encoder(distinct.tolist()).half().numpy()[numbers]
    return vectors


def _pairs_sharing(ids: pl.Series) -> tuple[Column, ...]:
    """A blank ID becomes NaN, which equals no other."""
    numbers = ids.replace("", None).rank("dense").to_numpy()
    return np.nonzero(np.triu(np.equal.outer(numbers, numbers), 1))


class PairMatches:
    """How each pair of rows came out, so that any subset of the rows is scored quickly."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._rows = table[VECTORS].is_not_null().arg_true().to_numpy()
        table = table[self._rows]
        vectors = np.frombuffer(b"".join(table[VECTORS]), np.float16).reshape(len(table), 2, -1)
        outputs, references = vectors.astype(np.float32).swapaxes(0, 1)
        gains = outputs @ references.T
        gains = gains.diagonal()[:, None] - gains
        margins = gains + gains.T
        self._outcomes = (margins > _TIE).view(np.int8) - (margins < -_TIE).view(np.int8)
        self._pairs = {
            metric.key: _pairs_sharing(table[column])
            for column, metric in WITHIN.items()
            if column in table
        }

    def metrics(self, rows: Column) -> dict[str, float]:
        """Of the pairs that lie within these rows."""
        chosen, means = np.isin(self._rows, rows), {}
        if (count := int(chosen.sum())) > 1:
            total = self._outcomes.sum(axis=1, where=chosen)[chosen].sum()
            means[MATCH.key] = total / (count * (count - 1))
        for key, (first, second) in self._pairs.items():
            if (within := chosen[first] & chosen[second]).any():
                means[key] = self._outcomes[first[within], second[within]].mean()
        return {key: 50 + 50 * float(mean) for key, mean in means.items()}
