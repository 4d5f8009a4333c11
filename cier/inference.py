"""A trained model's ratings and explanations for pairs."""

import math
from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from cier.errors import UserError
from cier.models.base import Pairs, Recommender
from cier.progress import Listener, Progress, ignore
from cier.training import ranks


@torch.inference_mode()
def predict(
    model: Recommender, pairs: Pairs, listener: Listener = ignore, forced: Tensor | None = None
) -> tuple[list[float], list[str]]:
    """Ratings from 1 to 5 and explanations; an empty list for what the model does not give.

    With `forced` ratings, the explanations are of those. `prepare_inference` must have been called.
    """
    ratings: list[float] = []
    explanations: list[str] = []
    for rows in batches(model, len(pairs), listener):
        predicted, texts = model.predict(pairs[rows], None if forced is None else forced[rows])
        if predicted is not None:
            ratings += _finite(predicted).clamp(1, 5).tolist()
        explanations += texts or []
    return ratings, explanations


def predict_together(
    model: Recommender, pairs: Pairs, listener: Listener = ignore, forced: Tensor | None = None
) -> tuple[list[float], list[str]]:
    """`predict`, with each rank taking its share of the batches that one alone would run."""
    size = model.config.inference_batch_size
    own = ranks.share_of(math.ceil(len(pairs) / size))
    rows = slice(own.start * size, own.stop * size)
    shares = ranks.gathered(
        predict(model, pairs[rows], listener, None if forced is None else forced[rows])
    )
    ratings, explanations = zip(*shares, strict=True)
    return list(chain(*ratings)), list(chain(*explanations))


@torch.inference_mode()
def rate(model: Recommender, pairs: Pairs) -> Tensor | None:
    """The ratings alone. They are not clipped, since that would tie the best items."""
    ratings = []
    for rows in batches(model, len(pairs)):
        if (predicted := model.rate(pairs[rows])) is None:
            # A model of the user's own may give its ratings only with its explanations.
            predicted = model.predict(pairs[rows])[0]
        if predicted is None:
            return None
        ratings.append(_finite(predicted))
    return torch.cat(ratings)


def batches(model: Recommender, count: int, listener: Listener = ignore) -> Iterator[slice]:
    size = model.config.inference_batch_size
    listener(Progress("infer", 0, count))
    for start in range(0, count, size):
        yield slice(start, start + size)
        listener(Progress("infer", min(start + size, count), count))


def _finite(ratings: Tensor) -> Tensor:
    if not ratings.isfinite().all():
        raise UserError("The model predicted a rating that is not a number.")
    return ratings
