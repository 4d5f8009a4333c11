"""Outputs in the form of their references.

The published references have no capitals and no final stop, and a sentence is no worse for being
written properly. Only the references decide, so every model is treated alike.
"""

import polars as pl

from cier.data.predictions import Predictions

_RARE_SHARE = 0.05
_FINAL_STOP = r"[\s.!?]*[.!?]$"


def as_scored(predictions: Predictions) -> pl.DataFrame:
    """The table, with its texts as the metrics that compare them read them."""
    is_conformed = predictions.conformed and not predictions.tokenised
    return conformed(predictions.table) if is_conformed else predictions.table


def conformed(table: pl.DataFrame) -> pl.DataFrame:
    """The few references and features that differ are changed too, so that they still match."""
    texts = pl.col("^(reference|explanation|feature)$")
    examples = next((table[name] for name in ("reference", "feature") if name in table), None)
    if examples is not None and _is_rare(examples != examples.str.to_lowercase()):
        table = table.with_columns(texts.str.to_lowercase())
    if "reference" in table and _is_rare(table["reference"].str.contains(_FINAL_STOP)):
        table = table.with_columns(texts.str.replace(_FINAL_STOP, ""))
    return table


def _is_rare(marks: pl.Series) -> bool:
    return marks.sum() <= _RARE_SHARE * len(marks)
