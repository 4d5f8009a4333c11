"""A row of the report from anyone's predictions file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cier.data.predictions import FORCED_COLUMNS, PREDICTIONS, read_predictions
from cier.errors import UserError
from cier.files import staged
from cier.metrics.words import normalise
from cier.protocol import Protocol
from cier.report.results import SCORING_CONDITIONS, Result

_IDS = ("user", "item")
_TRUTH = (*_IDS, "rating", "reference", "feature")
_TEXTS = ("explanation", *FORCED_COLUMNS.values())
# Other programs cut references elsewhere and replace their rare words, so not all will agree.
_LEAST_AGREEING = 0.5


class Adopted(NamedTuple):
    result: Result  # with no metrics yet
    cut_rows: int


def protocol_of(result: Result) -> Protocol:
    return Protocol(**{k: v for k, v in result.parameters.items() if k in Protocol.model_fields})


def named_files(add: Sequence[str]) -> list[tuple[str, Path]]:
    files = []
    for text in add:
        name, _, file = (part.strip() for part in text.partition("="))
        if not name or not file:
            raise UserError(f"'{text}' is not NAME=FILE, such as mine=predictions.csv.")
        files.append((name, Path(file).expanduser()))
    return files


def adopt(
    name: str, path: Path, results: Sequence[Result], folder: Path, taken: Sequence[Result] = ()
) -> list[Adopted]:
    """Write the file's outputs beside the truth of the one split whose test rows they are.

    Its own references are only used to recognise the rows, so it is scored like any other model.
    That split may stand in the report under several protocols, and the file joins each.
    It may not have the name of one of the rows `taken` there.
    """
    theirs = read_predictions(path, also=_IDS).table
    splits = {(each.comparable_by, each.split): each for each in results}
    matches = [
        (result, aligned)
        for result in splits.values()
        if (aligned := _aligned(theirs, result.predictions().table.select(_TRUTH))) is not None
    ]
    if len({(each.parameters["data_fingerprint"], each.split) for each, _ in matches}) != 1:
        candidates = [each for each, _ in matches] or splits.values()
        described = "; ".join(
            f"{each.dataset} split {each.split} ({each.figures['test_rows']:,.0f} rows)"
            for each in candidates
        )
        raise UserError(
            f"The {len(theirs):,} rows of {path} match {'several' if matches else 'none'} of: "
            f"{described}. Give one split's test rows in each file: with user and item columns, or "
            "in the order of test.index with their ratings or references."
        )
    for like, _ in matches:
        place = name, like.split, like.comparable_by
        if any((each.model, each.split, each.comparable_by) == place for each in taken):
            raise UserError(
                f"There is already a row named {name} on {like.dataset}, split {like.split}. "
                f"Give {path} another name."
            )
    return [_adopted(name, *match, folder / str(n)) for n, match in enumerate(matches, start=1)]


def _adopted(name: str, like: Result, table: pl.DataFrame, folder: Path) -> Adopted:
    whole, protocol = table, protocol_of(like)
    table = table.with_columns(pl.col("^predicted_rating$").clip(1, 5))
    for column in set(_TEXTS) & set(table.columns):
        cut = pl.Series(protocol.cut(table[column].fill_null("").to_list()))
        table = table.with_columns(pl.when(pl.col(column).is_not_null()).then(cut).alias(column))
    with staged(folder / PREDICTIONS) as temporary:
        table.write_parquet(temporary)
    result = replace(
        like,
        model=name,
        run_id="",
        figures={key: like.figures[key] for key in ("training_rows", "test_rows")},
        parameters={
            k: v
            for k, v in like.parameters.items()
            if k in (*SCORING_CONDITIONS, "calibrated_judge")
        },
        folder=folder,
    )
    longer = (whole["explanation"] != table["explanation"]).sum() if "explanation" in table else 0
    return Adopted(result, int(longer))


def _aligned(theirs: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame | None:
    """The truth with their outputs, if they have a row for each of its rows."""
    if set(_IDS) <= set(theirs.columns):
        # A pair can have several records: its first goes with its first.
        numbered = [
            table.with_columns(repeat=pl.int_range(pl.len()).over(_IDS))
            for table in (truth.select(pl.col(_IDS).str.strip_chars()), theirs)
        ]
        theirs = numbered[0].join(numbered[1], on=[*_IDS, "repeat"], maintain_order="left")
    elif len(theirs) != len(truth) or not _agrees_in_order(theirs, truth):
        return None
    if len(theirs) != len(truth):
        return None
    if "rating" in theirs and ((theirs["rating"] - truth["rating"]).abs() > 0.01).any():
        return None
    return truth.hstack(theirs[[name for name in ("predicted_rating", *_TEXTS) if name in theirs]])


def _agrees_in_order(theirs: pl.DataFrame, truth: pl.DataFrame) -> bool:
    if "reference" not in theirs:
        return "rating" in theirs

    def start_alike(*references: str) -> bool:
        first, second = (normalise(reference.lower())[:4] for reference in references)
        return first[: len(second)] == second[: len(first)]

    agreeing = sum(map(start_alike, theirs["reference"], truth["reference"]))
    return agreeing >= _LEAST_AGREEING * len(truth)
