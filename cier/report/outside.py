"""A row of the report from anyone's predictions file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cier.data.dataset import Dataset
from cier.data.predictions import FORCED_COLUMNS, PREDICTIONS
from cier.errors import UserError
from cier.files import staged
from cier.jobs.orders import find_dataset
from cier.protocol import Protocol, protocol_of
from cier.report.alignment import IDS, Mismatch, aligned, among
from cier.report.outside_file import read_splits
from cier.report.results import SCORING_CONDITIONS, Result
from cier.report.studies import describe_splits

_TRUTH = (*IDS, "rating", "reference", "feature")
_TEXTS = ("explanation", *FORCED_COLUMNS.values())


class Adopted(NamedTuple):
    result: Result  # with no metrics yet
    cut_rows: int


def named_files(add: Sequence[str]) -> list[tuple[str, Path]]:
    files = []
    for text in add:
        name, _, file = (part.strip() for part in text.partition("="))
        if not name or not file:
            raise UserError(f"'{text}' is not NAME=FILE, such as mine=predictions.csv.")
        files.append((name, Path(file).expanduser()))
    return files


def adopt(
    name: str,
    path: Path,
    results: Sequence[Result],
    folder: Path,
    taken: Sequence[Result] = (),
    datasets: Path | None = None,
) -> list[Adopted]:
    """Write the file's outputs beside the truth of the splits whose test rows they are.

    Its own references are only used to recognise the rows, so it is scored like any other model.
    A split may stand in the report under several protocols, and the file joins each.
    It may not have the name of one of the rows `taken` there.
    """
    splits = {(each.comparable_by, each.split): each for each in results}.values()
    given, matches = read_splits(path), []
    for number, theirs in given.items():
        if candidates := [each for each in splits if number in (None, each.split)]:
            source = path if number is None else f"split {number} in {path}"
            matches += _matches(theirs, source, candidates, datasets)
    if not matches:
        raise UserError(
            f"{path} has {describe_splits(sorted(n or 0 for n in given))}, but these runs have "
            f"{describe_splits(sorted({each.split for each in splits}))}."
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
    whole, protocol = table, protocol_of(like.parameters)
    table = table.with_columns(pl.col("^predicted_rating$").clip(1, 5))
    for column in set(_TEXTS) & set(table.columns):
        cut = pl.Series(_cut(table[column].fill_null("").to_list(), protocol))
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
            if k in (*SCORING_CONDITIONS, "calibrated_judge", "metrics")
        },
        folder=folder,
    )
    longer = (whole["explanation"] != table["explanation"]).sum() if "explanation" in table else 0
    return Adopted(result, int(longer))


def _cut(texts: list[str], protocol: Protocol) -> list[str]:
    """Our models write after a space, where the first word can take fewer tokens."""
    spaced = (text[1:] for text in protocol.cut([f" {text}" for text in texts]))
    return [max(both, key=len) for both in zip(protocol.cut(texts), spaced, strict=True)]


def _matches(
    theirs: pl.DataFrame, source: object, candidates: Sequence[Result], datasets: Path | None
) -> list[tuple[Result, pl.DataFrame]]:
    tried = [(result, _with_truth(theirs, result, datasets)) for result in candidates]
    matches = [(result, found) for result, found in tried if not isinstance(found, Mismatch)]
    if not matches:
        missed = [(found, result) for result, found in tried if isinstance(found, Mismatch)]
        closest, result = max(missed, key=lambda each: each[0].agreeing)
        raise UserError(
            f"The {len(theirs):,} rows of {source} are no split's test rows. The closest is "
            f"{_describe(result)}, but {closest.first}. Give exactly a split's test rows: with "
            "user and item columns, or in the order of test.index with their ratings or "
            "references. A file of several splits needs a split column."
        )
    if len({(each.parameters["data_fingerprint"], each.split) for each, _ in matches}) > 1:
        raise UserError(
            f"The {len(theirs):,} rows of {source} match several of: "
            f"{'; '.join(_describe(each) for each, _ in matches)}. Add user, item and split "
            "columns, or name only the runs that it belongs with."
        )
    return matches


def _describe(result: Result) -> str:
    return f"{result.dataset} split {result.split} ({result.figures['test_rows']:,.0f} rows)"


def _with_truth(
    theirs: pl.DataFrame, result: Result, datasets: Path | None
) -> pl.DataFrame | Mismatch:
    """Where the result was scored on a sample of the test rows, the file may hold all of them."""
    truth = result.predictions().table.select(_TRUTH)
    found = aligned(theirs, truth)
    is_sample = len(theirs) > len(truth) == result.parameters.get("max_held_out_rows")
    if is_sample and datasets and (copy := find_dataset(result.parameters, datasets)):
        whole = Dataset.open(copy).part(result.split, "test").rename({"explanation": "reference"})
        if not isinstance(found := aligned(theirs, whole), Mismatch):
            found = found[among(truth, whole)]
    if isinstance(found, Mismatch):
        return found
    return truth.hstack(found[[name for name in ("predicted_rating", *_TEXTS) if name in found]])
