"""Rating error."""

import numpy as np
from numpy.typing import ArrayLike

from cier.metrics.metric import LOWER, Metric

RMSE = Metric(
    "rmse",
    "RMSE",
    "ratings",
    LOWER,
    decimals=3,
    meaning="Root mean squared error of the rating, in stars",
)
MAE = Metric(
    "mae",
    "MAE",
    "ratings",
    LOWER,
    decimals=3,
    meaning="Mean absolute error of the rating, in stars",
)


def rating_metrics(ratings: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """RMSE and MAE, with predictions clipped to the scale."""
    errors = np.asarray(predicted, dtype=float).clip(1, 5) - np.asarray(ratings, dtype=float)
    return {RMSE.key: float(np.sqrt(np.mean(errors**2))), MAE.key: float(np.mean(np.abs(errors)))}
