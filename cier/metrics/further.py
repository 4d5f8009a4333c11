"""The metrics that run on request: BERTScore, and users' own.

Each is stored with its declaration and its jackknife, so that a report needs none of their code.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from cier import user_code
from cier.data.predictions import Predictions
from cier.errors import UserError
from cier.files import read_manifest, write_json
from cier.metrics import own
from cier.metrics.bertscore import BERTSCORE, bertscores
from cier.metrics.form import as_scored
from cier.metrics.groups import without_each_group
from cier.metrics.match import MATCH, WITHIN
from cier.metrics.metric import Metric
from cier.metrics.text import Column
from cier.progress import Listener

FURTHER = "further_metrics.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Measured:
    metric: Metric
    code: str  # figures of one name share a column only if this agrees
    value: float
    without_each_group: list[float | None]


def checked_names(names: Iterable[str]) -> tuple[str, ...]:
    """Each as `match`, `bertscore`, or the address of a function that has been imported."""
    known = own.installed() | {BERTSCORE.key: BERTSCORE.key}
    known |= {each.key: MATCH.key for each in (MATCH, *WITHIN.values())}
    checked = []
    for name in map(str.strip, names):
        if ":" not in name and name.lower() not in known:
            raise UserError(
                f"There is no metric '{name}' to ask for. Give match, bertscore, or a function of "
                "your own as FILE.py:NAME or MODULE:NAME. All others are always given."
            )
        checked.append(user_code.anchored(name) if ":" in name else known[name.lower()])
    keys = [each.metric.key for each in own_metrics(dict.fromkeys(checked))]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise UserError(f"Two of the metrics are named {twice[0]}. Rename one function.")
    return tuple(dict.fromkeys(checked))


def own_metrics(names: Iterable[str]) -> list[own.OwnMetric]:
    return [own.OwnMetric.load(name) for name in names if ":" in name]


def measure(
    predictions: Predictions,
    names: Iterable[str],
    device: str,
    listener: Listener,
    *,
    for_tests: bool = True,
) -> dict[str, Measured]:
    """Those of the named metrics that the table has the columns for.

    Only tests of significance need the jackknife, and the table's `user`.
    """
    table, found = predictions.table, []
    subsets = without_each_group(table["user"]) if for_tests else []
    if BERTSCORE.key in names and "explanation" in table and "reference" in table:

        def of_rows(rows: pl.DataFrame) -> Column:
            texts = rows["explanation"].to_list(), rows["reference"].to_list()
            return bertscores(*texts, device, listener)

        found.append(_measured(BERTSCORE, "", of_rows, as_scored(predictions), subsets))
    for each in own_metrics(names):
        if set(each.columns) <= set(table.columns):
            found.append(_measured(each.metric, each.code, each.values, table, subsets))
    return {each.metric.key: each for each in found if each}


def _measured(
    metric: Metric,
    code: str,
    values_of: Callable[[pl.DataFrame], Column],
    table: pl.DataFrame,
    subsets: list[Column],
) -> Measured | None:
    """A function that gives one number for a table must be called again for each subset."""
    values = values_of(table)
    if (value := _mean(values)) is None:
        return None
    parts = (values[rows] if values.ndim else values_of(table[rows]) for rows in subsets)
    return Measured(metric, code, value, list(map(_mean, parts)))


def _mean(values: Column) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def write_further(measured: Mapping[str, Measured], folder: Path) -> None:
    stored = [vars(each) | {"metric": each.metric._asdict()} for each in measured.values()]
    write_json(folder / FURTHER, {"format_version": FORMAT_VERSION, "metrics": stored})


def read_further(folder: Path) -> dict[str, Measured]:
    if not (folder / FURTHER).exists():
        return {}
    stored = read_manifest(folder / FURTHER, FORMAT_VERSION)["metrics"]
    found = (Measured(**each | {"metric": Metric(**each["metric"])}) for each in stored)
    return {each.metric.key: each for each in found}
