"""The paper's coherence rule (equation 11), and what it gives by chance."""

import numpy as np
from numpy.typing import ArrayLike


def coherence_metrics(predicted_ratings: ArrayLike, stars: ArrayLike) -> dict[str, float]:
    """A row is coherent when the judge's stars are within 1 of the unrounded predicted rating."""
    ratings, judged = np.asarray(predicted_ratings, dtype=float), np.asarray(stars)
    coherent = 100 * np.mean(np.abs(judged - ratings) <= 1)
    # The exact expectation when the explanations are dealt to the rows at random.
    chance = 100 * sum(
        np.mean(judged == star) * np.mean(np.abs(star - ratings) <= 1) for star in range(1, 6)
    )
    return {
        "coherence_bert": float(coherent),
        "coherence_chance": float(chance),
        "coherence_lift": float(coherent - chance),
    }
