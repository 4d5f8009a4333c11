"""How well each test user's ten recommended items find those that they went on to like."""

import numpy as np
import polars as pl

from cier.metrics.metric import Metric
from cier.metrics.ranking import ndcg

LISTS = "lists.parquet"
LISTED = "items_to_choose_from"  # a column of that table
TOP = 10

NDCG = Metric(
    "ndcg_at_10",
    "NDCG@10",
    "lists",
    decimals=4,
    always_defined=False,
    meaning="Normalised discounted cumulative gain: how high a user's list puts what they went on "
    "to like",
)
RECALL = NDCG._replace(
    key="recall_at_10", name="Recall@10", meaning="The share of those items that the list holds"
)
COVERAGE = NDCG._replace(
    key="coverage_at_10", name="Coverage@10", meaning="The share of all items in anyone's list"
)
NDCG_BY_RATING = NDCG._replace(
    key="ndcg_at_10_by_rating",
    name="NDCG@10 by rating",
    meaning="NDCG@10 when items are ranked by the predicted rating alone",
)
COVERAGE_BY_RATING = NDCG._replace(
    key="coverage_at_10_by_rating",
    name="Coverage@10 by rating",
    meaning="Coverage@10 of that ranking",
)


def list_metrics(table: pl.DataFrame) -> dict[str, float]:
    """`table` has each user's `relevant` items, and their lists by `choice` and by `rating`."""
    if table.is_empty():
        return {}
    metrics = _metrics_of(table, "choice")
    if "rating" in table:
        alone = _metrics_of(table, "rating")
        metrics |= {
            NDCG_BY_RATING.key: alone[NDCG.key],
            COVERAGE_BY_RATING.key: alone[COVERAGE.key],
        }
    return metrics


def _metrics_of(table: pl.DataFrame, by: str) -> dict[str, float]:
    hits = np.zeros((len(table), TOP), dtype=np.bool_)
    for row, (relevant, listed) in enumerate(table["relevant", by].iter_rows()):
        hits[row, : len(listed)] = [item in relevant for item in listed]
    counts = table["relevant"].list.len().to_numpy()
    return {
        NDCG.key: ndcg(hits, counts),
        RECALL.key: float((hits.sum(axis=1) / counts).mean()),
        COVERAGE.key: table[by].explode().drop_nulls().n_unique() / table[LISTED][0],
    }
