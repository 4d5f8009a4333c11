"""Running the suites."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import great_expectations as gx
import polars as pl
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from cier.data.dataset import RECORD_COLUMNS, Dataset
from cier_checks.results import Check, Validation
from cier_checks.suites import Suite, record_suites, split_suites

_EXAMPLES = 5


def validate(dataset: Dataset, splits: Sequence[int] = ()) -> Validation:
    """Check the records and the given splits, or all of them."""
    return _validate(dataset.name, _suites(dataset, splits))


def validate_interactions(name: str, table: pl.DataFrame) -> Validation:
    return _validate(name, record_suites(table["user", "item", "rating"]))


def _validate(name: str, suites: Iterable[Suite]) -> Validation:
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    source = gx.get_context(config, mode="ephemeral").data_sources.add_pandas("cier")
    batches = source.add_dataframe_asset("table").add_batch_definition_whole_dataframe("whole")
    checks = [check for suite in suites for check in _run(suite, batches)]
    return Validation(name, checks)


def _suites(dataset: Dataset, splits: Sequence[int]) -> Iterator[Suite]:
    yield from record_suites(dataset.records.select(RECORD_COLUMNS.names()))
    # A dataset without splits fails as one whose first split is empty.
    for split in splits or dataset.split_numbers or [1]:
        yield from split_suites(dataset, split)


def _run(suite: Suite, batches: Any) -> Iterator[Check]:
    for name, expectation in suite.expectations.items():
        expectation.description = name
    outcome = batches.get_batch({"dataframe": suite.table.to_pandas()}).validate(
        gx.ExpectationSuite(suite.name, list(suite.expectations.values())),
        result_format={"result_format": "SUMMARY", "partial_unexpected_count": _EXAMPLES},
    )
    by_name = {result.expectation_config.description: result for result in outcome.results}
    for name in suite.expectations:
        result = by_name[name]
        if not result.success and not result.result:
            raise RuntimeError(f"The check '{name}' could not run: {result.exception_info}")
        rows = [int(row) for row in result.result.get("partial_unexpected_index_list") or []]
        yield Check(
            suite.name,
            name,
            result.expectation_config.type,
            suite.stops_run,
            bool(result.success),
            "" if result.success else _detail(result.result, len(suite.table)),
            suite.table[rows].select(pl.exclude(pl.Boolean)).to_dicts(),
        )


def _detail(result: dict[str, Any], rows: int) -> str:
    if missing := result.get("partial_missing_list"):
        return f"for: {', '.join(map(str, missing))}"
    if "unexpected_count" not in result:
        return "in the table as a whole"
    return f"in {result['unexpected_count']:,} of {rows:,} rows, such as:"
