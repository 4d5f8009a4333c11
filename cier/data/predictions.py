"""Predictions made by anything, checked and ready to score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cier.data.generated import read_generated
from cier.data.spellings import SPELLINGS
from cier.data.tables import PLACE, Columns, has_header, numbers, read_table, require
from cier.errors import UserError

PREDICTIONS = "predictions.parquet"
# Further columns for its rows, in files beside it, where a job has them.
VERDICTS, LLM_LABELS, HUMAN_LABELS = "verdicts.parquet", "llm.parquet", "human.parquet"

SCORED_COLUMNS = ("rating", "predicted_rating", "reference", "explanation", "feature")
ID_SPELLINGS = {name: SPELLINGS[name] for name in ("user", "item")}
# What the model wrote when it was told the rating, in a sample of the rows.
FORCED_COLUMNS = {1: "explanation_at_1", 5: "explanation_at_5"}
# As Python prints a list, a tuple of texts, an array or bytes.
_TOKEN_LIST = r"""(?s)^((tensor\(|array\()?\[.*\](.*\))?|\(\s*['"].*\)|b['"].*['"])$"""


@dataclass(frozen=True, eq=False)
class Predictions:
    # Those of the scored columns that hold anything. Only forced ones have nulls.
    table: pl.DataFrame
    tokenised: bool = False  # whether the texts are to be split as they stand
    conformed: bool = True  # whether outputs that are not tokenised take the references' form


def read_predictions(path: Path, with_ids: bool = False) -> Predictions:
    """`with_ids` keeps the user and the item too, where the file has them."""
    table = checked_predictions(read_predicted(path, ID_SPELLINGS if with_ids else {}), path)
    return Predictions(table.drop(PLACE), tokenised=_is_generated(path))


def read_predicted(path: Path, also: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """Its cells, unchecked. `also` has the spellings of further columns."""
    wanted = {name: [name] for name in (*SCORED_COLUMNS, *FORCED_COLUMNS.values())}
    if _is_generated(path):
        return read_generated(path)
    return read_table(path, Columns({**wanted, **also}))


def _is_generated(path: Path) -> bool:
    return path.suffix.lower() in (".txt", "") and not has_header(path, SCORED_COLUMNS)


def checked_predictions(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    if table.is_empty():
        raise UserError(f"{path} has no rows.")
    # A model that gives no ratings, or no texts, may leave the column in place with no values.
    unused = [column.name for column in table if column.is_null().all()]
    texts = pl.selectors.string().exclude(*FORCED_COLUMNS.values())
    table = table.drop(unused).with_columns(texts.fill_null(""))
    for name in {"reference", "explanation", "feature"} & set(table.columns):
        if 2 * (is_list := table[name].str.contains(_TOKEN_LIST)).sum() > (table[name] != "").sum():
            require(table, ~is_list, name, "text, not a list of tokens (join them first)", path)

    if "rating" in table:
        ratings = numbers(table, "rating", path)
        require(table, ratings.is_between(1, 5), "rating", "from 1 to 5", path)
        table = table.with_columns(ratings)
    if "predicted_rating" in table:
        table = table.with_columns(numbers(table, "predicted_rating", path))
    for name in ("reference", "feature"):
        if name in table:
            require(table, table[name] != "", name, "given in every row", path)
    # Given the IDs, the caller finds the true ratings.
    has_truth = "rating" in table or {"user", "item"} <= set(table.columns)
    if "explanation" not in table and not (has_truth and "predicted_rating" in table):
        raise UserError(
            f"{path} has nothing to score. It needs the column explanation, or both rating and "
            f"predicted_rating. It has values for: {', '.join(table.columns[1:]) or 'none'}."
        )
    return table
