"""Accuracy and F1 of whole ratings."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cier.metrics.metric import Metric

ACCURACY = Metric(
    "accuracy",
    "Accuracy",
    "classifiers",
    decimals=3,
    meaning="The share of ratings that are read from the text exactly",
)
F1 = Metric(
    "f1",
    "F1",
    "classifiers",
    decimals=3,
    meaning="The harmonic mean of precision and recall, weighted over the five ratings",
)


def whole(ratings: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(np.floor(np.asarray(ratings) + 0.5), dtype=np.int64)


def class_metrics(ratings: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """F1 is weighted by each class's support."""
    truth, guess = whole(ratings), whole(predicted)
    support, guessed, right = (
        np.bincount(each, minlength=6) for each in (truth, guess, truth[truth == guess])
    )
    f1 = 2 * right / (support + guessed).clip(min=1)
    return {ACCURACY.key: float(right.sum() / len(truth)), F1.key: float(f1 @ support / len(truth))}


def majority_metrics(training: ArrayLike, ratings: ArrayLike) -> dict[str, float]:
    """Of always answering the commonest training rating."""
    majority = np.bincount(whole(training)).argmax()
    metrics = class_metrics(ratings, np.full(np.shape(ratings), majority))
    return {f"majority_{key}": value for key, value in metrics.items()}
