"""The paper's coherence rule (equation 11), and what it gives by chance."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cier.metrics.metric import NEITHER, Metric

COHERENCE = Metric(
    "coherence_bert",
    "Coherence",
    "coherence",
    meaning="Rows where a sentiment judge's stars are within 1 of the predicted rating",
)
CHANCE = Metric(
    "coherence_chance",
    "By chance",
    "coherence",
    NEITHER,
    meaning="Coherence when the explanations are dealt to the rows at random",
)
LIFT = Metric("coherence_lift", "Lift", "coherence", meaning="Coherence less its chance")


def is_coherent(predicted_ratings: ArrayLike, stars: ArrayLike) -> NDArray[np.bool_]:
    """Whether the judge's stars are within 1 of the unrounded predicted rating."""
    gaps = np.asarray(stars, dtype=float) - np.asarray(predicted_ratings, dtype=float)
    return np.asarray(np.abs(gaps) <= 1)


def coherence_metrics(
    predicted_ratings: ArrayLike, stars: ArrayLike, dealt_from: ArrayLike | None = None
) -> dict[str, float]:
    """Chance is the exact expectation when these stars, or those `dealt_from`, go to any row."""
    pool = np.asarray(stars if dealt_from is None else dealt_from)
    coherent = 100 * np.mean(is_coherent(predicted_ratings, stars))
    chance = 100 * sum(
        np.mean(pool == star) * np.mean(is_coherent(predicted_ratings, star))
        for star in range(1, 6)
    )
    return {
        COHERENCE.key: float(coherent),
        CHANCE.key: float(chance),
        LIFT.key: float(coherent - chance),
    }
