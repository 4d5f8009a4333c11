"""What a dataset must be, and what is worth knowing about it."""

from dataclasses import dataclass

import polars as pl
from great_expectations import expectations as gxe
from great_expectations.expectations import Expectation

from cier.data.dataset import FILLED, PARTS, Dataset
from cier.files import MAX_CELL_CHARACTERS


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    table: pl.DataFrame
    expectations: dict[str, Expectation]  # by the name that users see
    stops_run: bool = True


def record_suites(table: pl.DataFrame) -> list[Suite]:
    records = table.with_row_index("row")
    required: dict[str, Expectation] = {
        "ratings are from 1 to 5": gxe.ExpectColumnValuesToBeBetween(
            column="rating", min_value=1, max_value=5
        )
    }
    for column in table.columns:
        required[f"no {column} is missing"] = gxe.ExpectColumnValuesToNotBeNull(column=column)
        if column != "rating":
            required[f"no {column} is empty"] = gxe.ExpectColumnValuesToNotBeInSet(
                column=column, value_set=[""]
            )
    longest = pl.max_horizontal(pl.col(pl.String).str.len_chars()).fill_null(0)
    lengths = records.select("row", is_short=longest <= MAX_CELL_CHARACTERS)
    short = {f"no text is over {MAX_CELL_CHARACTERS:,} characters": _is_true("is_short")}
    varied = gxe.ExpectColumnUniqueValueCountToBeBetween(column="rating", min_value=2)
    pairs = records.select("row", "user", "item", is_unique=pl.struct("user", "item").is_unique())
    return [
        Suite("records", records.with_columns(pl.col(pl.String).str.strip_chars()), required),
        Suite("records", lengths, short),
        Suite("records", pairs, {"no pair is repeated": _is_true("is_unique")}, stops_run=False),
        Suite(
            "records",
            records["row", "rating"],
            {"the ratings are not all the same": varied},
            stops_run=False,
        ),
    ]


def split_suites(dataset: Dataset, split: int) -> list[Suite]:
    last_row = len(dataset.records) - 1
    listed = dataset.splits.filter(split=split).select(pl.col("part").cast(pl.String), "row")
    required: dict[str, Expectation] = {
        "indices are in range": gxe.ExpectColumnValuesToBeBetween(
            column="row", min_value=0, max_value=max(0, last_row)
        ),
        "parts are disjoint and repeat no row": gxe.ExpectColumnValuesToBeUnique(column="row"),
        "no part is empty": gxe.ExpectColumnDistinctValuesToContainSet(
            column="part", value_set=list(PARTS)
        ),
    }

    in_range = listed.filter(pl.col("row").is_between(0, last_row))
    rows = in_range.hstack(dataset.records.select("user", "item")[in_range["row"]])
    trained = (pl.col("part") == "train").any()
    held_out = rows.with_columns(
        user_is_trained=trained.over("user"),
        item_is_trained=trained.over("item"),
        pair_is_new=~trained.over("user", "item"),
    ).filter(pl.col("part") != "train")
    findings = {
        "held-out users have a training row": _is_true("user_is_trained"),
        "held-out items have a training row": _is_true("item_is_trained"),
        "held-out pairs are not also training pairs": _is_true("pair_is_new"),
    }
    name = f"split {split}"
    suites = [Suite(name, listed, required), Suite(name, held_out, findings, stops_run=False)]
    if FILLED in dataset.records:
        truths = in_range.filter(pl.col("part") != "train")
        truths = truths.with_columns(is_given=~dataset.records[FILLED].gather(truths["row"]))
        suites.append(
            Suite(name, truths, {"held-out ratings were not filled in": _is_true("is_given")})
        )
    return suites


def _is_true(column: str) -> Expectation:
    return gxe.ExpectColumnValuesToBeInSet(column=column, value_set=[True])
