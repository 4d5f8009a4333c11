"""Every declared metric, in the order of the tables' columns."""

from cier.coherence import labels, rule, verdicts
from cier.metrics import chance, classes, cost, features, invented, ranking, rating, text
from cier.metrics.metric import Metric, Subject

METRICS = {
    declared.key: declared
    for module in (rating, features, text, invented, rule, verdicts, labels, classes, ranking, cost)
    for declared in vars(module).values()
    if isinstance(declared, Metric)
} | {each[key].key: each[key] for key in chance.LIFT for each in (chance.CHANCE, chance.LIFT)}


def keys_of(*subjects: Subject) -> list[str]:
    return [key for key, metric in METRICS.items() if metric.subject in subjects]


# What scoring a table of predictions can give.
PREDICTION_METRICS = keys_of("ratings", "explanations", "controls", "coherence")
