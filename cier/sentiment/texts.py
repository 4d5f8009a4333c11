"""What a classifier may read of a review."""

from typing import Literal

import polars as pl

from cier.preparing.markup import strip_markup

Reads = Literal["headline", "body", "both"]

_NUMBER = r"(?:[0-9](?:[.,][0-9]| ?1/2)?|zero|one|two|three|four|five)(?: and a half)?"
_OUT_OF = rf"(?:/|out of|of) ?{_NUMBER}"
_STATED = rf"{_NUMBER}(?: ?{_OUT_OF})?[ +-]*(?:stars?|\*)?(?: {_OUT_OF})?"
# Amazon writes "Five Stars" where the reviewer wrote no headline.
_LEAD = "i give it |rating:? |rated |a solid "
_ONLY_A_RATING = rf"(?i)^\W*(?:(?:{_LEAD})?{_STATED}(?: rating| review)?|[*★☆⭐])\W*$"


def classifier_texts(rows: pl.DataFrame, reads: Reads) -> pl.Series:
    """The headline, the body or both; where one is missing, the other. Null without either."""
    body = pl.coalesce("text", "explanation").alias("body")
    table = pl.DataFrame(strip_markup(each) for each in rows.select("headline", body))
    headline, body = (
        pl.when(~pl.col(name).str.contains(_ONLY_A_RATING)).then(name) for name in table.columns
    )
    chosen = {
        "headline": pl.coalesce(headline, body),
        "body": pl.coalesce(body, headline),
        "both": pl.concat_str(headline, body, separator=". ", ignore_nulls=True).replace("", None),
    }[reads]
    return table.select(chosen.str.replace_all("\n", " ").alias("reading")).to_series()
