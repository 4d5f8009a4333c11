"""Rating error."""

import numpy as np
from numpy.typing import ArrayLike


def rating_metrics(ratings: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """RMSE and MAE, with predictions clipped to the scale."""
    errors = np.asarray(predicted, dtype=float).clip(1, 5) - np.asarray(ratings, dtype=float)
    return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.mean(np.abs(errors)))}
