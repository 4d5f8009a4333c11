"""Every declared metric, in the order of the tables' columns."""

from cier.coherence import labels, rule, verdicts
from cier.metrics import (
    bertscore,
    chance,
    classes,
    cost,
    features,
    invented,
    match,
    ranking,
    rating,
    text,
    top_ten,
)
from cier.metrics.metric import Metric, Subject

_OF_PREDICTIONS = rating, features, text, invented, match, bertscore, rule, verdicts, labels

METRICS = {
    declared.key: declared
    for module in (*_OF_PREDICTIONS, top_ten, classes, ranking, cost)
    for declared in vars(module).values()
    if isinstance(declared, Metric)
} | {each[key].key: each[key] for key in chance.LIFT for each in (chance.CHANCE, chance.LIFT)}


def keys_of(*subjects: Subject) -> list[str]:
    return [key for key, metric in METRICS.items() if metric.subject in subjects]


# What scoring a table of predictions can give.
PREDICTION_METRICS = keys_of(
    "ratings", "explanations", "knowledge", "chance", "further", "coherence"
)
