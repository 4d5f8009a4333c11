"""A model's outputs for held-out rows. An inference's key covers the code that this uses."""

import random
import time
from collections.abc import Iterator

import polars as pl
import torch

from cier.data.predictions import FORCED_COLUMNS
from cier.errors import UserError
from cier.inference import predict_together
from cier.progress import Listener
from cier.training.saved import TrainedModel


def predict_rows(
    trained: TrainedModel,
    rows: pl.DataFrame,
    references: list[str],
    split: int,
    steerability_rows: int,
    listener: Listener,
) -> tuple[pl.DataFrame, float]:
    """The predictions table, and the rows that the model answered in a second."""
    started = time.perf_counter()
    trained.model.prepare_inference()
    pairs = trained.ids.pairs(rows["user"], rows["item"])
    ratings, explanations = predict_together(trained.model, pairs, listener)
    seconds = time.perf_counter() - started
    if not (ratings or explanations or trained.model.ranks_by_popularity):
        raise UserError(f"{trained.label} gave neither ratings nor explanations.")
    table = rows.select(
        "user",
        "item",
        "rating",
        pl.Series("predicted_rating", ratings or [None] * len(rows), pl.Float64),
        pl.Series("reference", references),
        pl.Series("explanation", explanations or [None] * len(rows), pl.String),
        "feature",
    )
    if trained.model.takes_rating:
        count = min(len(rows), steerability_rows)
        sample = sorted(random.Random(split).sample(range(len(rows)), count))
        table = table.with_columns(_at_forced_ratings(trained, rows, sample, listener))
    return table, len(rows) / seconds


def _at_forced_ratings(
    trained: TrainedModel, rows: pl.DataFrame, sample: list[int], listener: Listener
) -> Iterator[pl.Series]:
    """What the model writes for the sampled rows when it is told the rating."""
    pairs = trained.ids.pairs(rows[sample, "user"], rows[sample, "item"])
    for rating, name in FORCED_COLUMNS.items():
        forced = torch.full((len(sample),), float(rating))
        _, texts = predict_together(trained.model, pairs, listener, forced)
        yield pl.Series(name, [None] * len(rows), pl.String).scatter(sample, texts)
