"""MAP, NDCG and precision of top-30 lists, as Spark's `RankingMetrics` computes them."""

import numpy as np
from numpy.typing import NDArray

from cier.metrics.metric import Metric

TOP = 30
MAP = Metric(
    "map", "MAP", "ranking", decimals=4, meaning="Mean average precision of each user's top 30"
)
NDCG = Metric(
    "ndcg_at_30",
    "NDCG@30",
    "ranking",
    decimals=4,
    meaning="Normalised discounted cumulative gain of each user's top 30",
)
PRECISION = Metric(
    "precision_at_30",
    "P@30",
    "ranking",
    decimals=4,
    meaning="Precision: the share of a user's top 30 that they went on to review",
)


def ndcg(hits: NDArray[np.bool_], relevant: NDArray[np.int64]) -> float:
    """The mean over users, for lists of any one length."""
    gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    return float((hits @ gains / gains.cumsum()[relevant.clip(max=len(gains)) - 1]).mean())


def ranking_metrics(hits: NDArray[np.bool_], relevant: NDArray[np.int64]) -> dict[str, float]:
    """`hits` [users, 30] marks the listed items that are among each user's `relevant` many."""
    precisions = hits * hits.cumsum(axis=1) / np.arange(1, TOP + 1)
    return {
        # Over all of a user's items, not at most 30 of them.
        MAP.key: float((precisions.sum(axis=1) / relevant).mean()),
        NDCG.key: ndcg(hits, relevant),
        PRECISION.key: float(hits.mean()),
    }


def average_improvement(metrics: dict[str, float], baseline: dict[str, float]) -> float | None:
    """The paper's Avg. Imp%: the mean relative gain in the three metrics, in percent."""
    keys = MAP.key, NDCG.key, PRECISION.key
    if not all(baseline[key] for key in keys):
        return None
    return 100 * float(np.mean([metrics[key] / baseline[key] - 1 for key in keys]))
