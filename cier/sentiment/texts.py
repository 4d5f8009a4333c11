"""What a classifier may read of a review."""

from typing import Literal

import polars as pl

from cier.preparing.markup import strip_markup

Reads = Literal["headline", "body", "both"]

_NUMBERS = r"[0-9]{1,2}(?:[.,][0-9]+)?|½|no|zero|one|two|three|four|five|ten|half"
_COUNTING = rf"{_NUMBERS}|stars?|rating|rated|review|out|of|and|a|i|give|gave|it|this|solid"
# Amazon writes "Five Stars" where the reviewer wrote no headline. Others draw the stars.
_ONLY_A_RATING = rf"(?i)^(?:{_COUNTING}|[^\p{{L}}\p{{N}}])*$"
_STATES_A_NUMBER = r"(?i)[0-9*★☆⭐]|star"


def classifier_texts(rows: pl.DataFrame, reads: Reads) -> pl.Series:
    """The headline, the body or both; where one is missing, the other. Null without either."""
    body = pl.coalesce("text", "explanation").alias("body")
    table = pl.DataFrame(strip_markup(each) for each in rows.select("headline", body))
    headline, body = (
        pl.when(
            ~(
                pl.col(name).str.contains(_ONLY_A_RATING)
                & pl.col(name).str.contains(_STATES_A_NUMBER)
            )
        ).then(name)
        for name in table.columns
    )
    chosen = {
        "headline": pl.coalesce(headline, body),
        "body": pl.coalesce(body, headline),
        "both": pl.concat_str(headline, body, separator=". ", ignore_nulls=True).replace("", None),
    }[reads]
    return table.select(chosen.str.replace_all("\n", " ").alias("reading")).to_series()
