"""A user's own metric: one function, whose parameters name the columns that it takes."""

import inspect
import re
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

import numpy as np
import polars as pl

from cier import user_code
from cier.data.predictions import SCORED_COLUMNS
from cier.errors import UserError
from cier.jobs.keys import code_key, digest
from cier.metrics.catalogue import METRICS
from cier.metrics.metric import HIGHER, LOWER, Metric
from cier.metrics.text import Column

ENTRY_POINTS = "cier.metrics"
COLUMNS = ("user", "item", *SCORED_COLUMNS)
# What a job counts of itself is stored beside its metrics, as are a report's columns.
_TAKEN = re.compile(
    r"dataset|preset|model|split|seed|run_id|best_(epoch|validation_loss)|resumed_at_step|"
    r"(unseen_)?(training|validation|test)_rows|(train|validation)_(\w+_)?loss"
)


def installed() -> dict[str, str]:
    """The addresses of the metrics that other packages have registered, by name."""
    return {point.name.lower(): point.value for point in entry_points(group=ENTRY_POINTS)}


@dataclass(frozen=True)
class OwnMetric:
    metric: Metric
    function: Any
    columns: list[str]
    code: str  # a hash of what the function does

    @classmethod
    def load(cls, address: str) -> OwnMetric:
        function, module = user_code.load(address)
        key = address.rpartition(":")[2]
        if not callable(function):
            raise UserError(f"The metric {address} must be a function.")
        if key.lower() in map(str.lower, METRICS) or _TAKEN.fullmatch(key):
            raise UserError(f"cier has its own figure named {key}. Rename your function.")
        parameters = inspect.signature(function).parameters.values()
        columns = [each.name for each in parameters if each.name in COLUMNS]
        if not columns or any(p.name not in columns and p.default is p.empty for p in parameters):
            raise UserError(
                f"The parameters of {key} must name the columns that it takes, out of: "
                f"{', '.join(COLUMNS)}."
            )
        metric = Metric(
            key,
            key,
            "further",
            LOWER if getattr(function, "lower_is_better", False) else HIGHER,
            decimals=3,
            meaning=(inspect.getdoc(function) or "").partition("\n")[0].rstrip("."),
        )
        return cls(metric, function, columns, digest(key, code_key(module)))

    def values(self, table: pl.DataFrame) -> Column:
        """One number for the whole table, or one for each row. NaN stands for none."""
        key = self.metric.key
        try:
            given = self.function(**{name: table[name].to_list() for name in self.columns})
            given = list(given) if inspect.isgenerator(given) else given
        except Exception as error:
            raise UserError(f"The metric {key} failed. {user_code.described(error)}") from error
        try:
            values = np.asarray(given, dtype=float)
            fits = values.shape in ((), (len(table),))
            is_valid = given is not None and fits and not np.isinf(values).any()
        except TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise UserError(
                f"The metric {key} must give one finite number, or one for each of the "
                f"{len(table):,} rows. It gave {repr(given)[:80]}."
            )
        return values
