"""Anyone's predictions file, as the rows of each split that it holds."""

from pathlib import Path

import polars as pl

from cier.data.predictions import ID_SPELLINGS, checked_predictions, read_predicted
from cier.data.sheets import as_written
from cier.data.tables import require
from cier.errors import UserError

_ALSO = ID_SPELLINGS | {name: [name] for name in ("split", "part", "at_rating", "known_user")}
_PART = "(?i)^(train(ing)?|val(id(ation)?)?|dev|test)$"
_SPLIT_NUMBER = r"(?i)^(?:split|fold)?[ _-]?([0-9]{1,9})(?:\.0)?$"


def read_splits(path: Path) -> dict[int | None, pl.DataFrame]:
    """By the numbers in its `split` column, or under None."""
    table = read_predicted(path, _ALSO)
    if "known_user" in table:
        table = _from_answers(table, path)
    for name in ("part", "split"):
        if name in table and table[name].str.contains(_PART).fill_null(False).all():
            is_test = table[name].str.to_lowercase() == "test"
            if len(table) and not is_test.any():
                raise UserError(f"{path} has no row whose {name} is test.")
            table = table.filter(is_test).drop(name)
    table = checked_predictions(table, path)
    if "split" not in table:
        return {None: table}
    numbers = table["split"].str.extract(_SPLIT_NUMBER).cast(pl.Int64)
    require(table, numbers.is_not_null(), "split", "a split's number", path)
    parts = table.with_columns(numbers).partition_by("split", as_dict=True, include_key=False)
    return {number: rows for (number,), rows in parts.items()}


def _from_answers(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """What `cier explain --pairs` writes, where `rating` is the predicted one."""
    if "at_rating" in table:
        own = "empty, since a model is scored on explaining its own rating"
        require(table, table["at_rating"].is_null(), "at_rating", own, path)
    if "predicted_rating" not in table:
        table = table.rename({"rating": "predicted_rating"}, strict=False)
    return as_written(table) if path.suffix.lower() == ".csv" else table
