"""What the LLM judge and people share: the question, the sample, and how labels are summed up.

Labels are columns beside a predictions table: 1 for coherent, 0 for not, null where there is none.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cier.metrics.metric import Metric

BY_LLM = Metric(
    "coherence_llm",
    "LLM judge",
    "coherence",
    meaning="Sampled rows that a language model called coherent",
)
BY_PEOPLE = Metric(
    "coherence_human", "Human", "coherence", meaning="Sampled rows that people called coherent"
)
LABEL_METRICS = (BY_LLM.key, BY_PEOPLE.key)

A_WORD = r"\w"

LLM = "llm"
ANNOTATOR = "annotator:"  # begins the name of each person's column

GUIDANCE = """\
A recommender predicted the rating, from 1 to 5, that a person would give an item, and wrote a \
sentence to explain it. The two are coherent if the sentence is a plausible reason for that rating:

1: clearly negative
2: mostly negative
3: neutral, mixed, or mild either way
4: mostly positive
5: clearly positive

A rating between two whole numbers may fit either. Judge only how well the sentence's sentiment \
fits the rating, not its grammar or its truth. It may break off in the middle."""

_Z = 1.959964  # for 95%


def shown_rating(rating: float) -> str:
    return f"{rating:.1f}"


def sampled_rows(rows: int, split: int, splits: Sequence[int], wanted: int) -> list[int]:
    """This split's share of `wanted` rows: the same for every model, and within any larger one."""
    share = len(range(splits.index(split), wanted, len(splits)))
    return random.Random(split).sample(range(rows), rows)[:share]


def annotators(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name.startswith(ANNOTATOR)]


def human_labels(table: pl.DataFrame) -> pl.Series:
    """Each labelled row's mean over the people who labelled it."""
    if not annotators(table):
        return pl.Series(dtype=pl.Float64)
    return table[annotators(table)].mean_horizontal().drop_nulls()


def label_metrics(table: pl.DataFrame) -> dict[str, float]:
    labels = {BY_PEOPLE.key: human_labels(table)}
    if LLM in table:
        labels[BY_LLM.key] = table[LLM].drop_nulls()
    return {key: 100 * float(own.to_numpy().mean()) for key, own in labels.items() if len(own)}


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share. Unlike the usual one, it has a width at 0 and at 1."""
    pull = _Z**2 / count
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


def cohens_kappa(first: ArrayLike, second: ArrayLike) -> float | None:
    """For labels of 0 and 1. There is none if both sides give one and the same label throughout."""
    ones, others = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    by_chance = ones.mean() * others.mean() + (1 - ones.mean()) * (1 - others.mean())
    return (
        None if by_chance == 1 else float((np.mean(ones == others) - by_chance) / (1 - by_chance))
    )
