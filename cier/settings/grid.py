"""From the values to try to the settings of each combination."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from operator import call
from typing import Any, NamedTuple

from cier.errors import UserError
from cier.metrics.catalogue import METRICS, PREDICTION_METRICS
from cier.models import variant
from cier.models.base import ModelConfig
from cier.settings.overrides import overridden, refuse_unknown
from cier.settings.plan import OnMachine, Plan, make_plan

PAPER_GRID = {
    "rating_weight": [0.01, 0.1, 1.0, 10.0],  # lambda
    "smoothing_probability": [0.0, 0.2, 0.5, 0.8, 1.0],  # gamma
}
_MOST_CANDIDATES = 1_000


class Search(NamedTuple):
    plan: Plan
    model: str
    keys: list[str]
    candidates: list[ModelConfig]
    metric: str


def make_search(
    model: str,
    values: Mapping[str, Sequence[Any]],
    metric: str,
    preset: str,
    seed: int,
    overrides: Mapping[str, Any],
    on_machine: OnMachine = call,
) -> Search:
    plan, values = make_plan([model], preset, seed, overrides, on_machine), values or PAPER_GRID
    if len(plan.asked) != 1:
        raise UserError(f"A grid tunes one model, and '{model}' names {len(plan.asked)}.")
    [model] = plan.asked
    config = plan.configs[model]
    refuse_unknown(values, set(type(config).model_fields) - set(variant(model).settings))
    if not 0 < (count := math.prod(map(len, values.values()))) <= _MOST_CANDIDATES:
        raise UserError(
            f"The grid has {count:,} combinations. Give from 1 to {_MOST_CANDIDATES:,}."
        )
    metrics = {
        key.lower(): key
        for key in PREDICTION_METRICS
        if METRICS[key].better and METRICS[key].always_defined
    }
    if metric and metric.lower() not in metrics:
        raise UserError(f"'{metric}' cannot choose. Use one of: {', '.join(metrics.values())}.")
    candidates = [
        overridden(config, dict(zip(values, combination, strict=True)), model)
        for combination in product(*values.values())
    ]
    distinct = list({each.model_dump_json(): each for each in candidates}.values())
    return Search(plan, model, list(values), distinct, metrics.get(metric.lower(), ""))
