"""The published layout: `reviews.pickle` beside numbered folders of index files."""

import pickle
import re
import reprlib
from pathlib import Path
from typing import Any

import polars as pl

from cier.data.dataset import FILLED, PARTS, RECORD_COLUMNS, Dataset, split_part
from cier.data.items import facts_of
from cier.data.pickles import load_plain
from cier.data.spellings import TITLE
from cier.data.times import kept_times
from cier.errors import UserError
from cier.files import read_text, staged

REVIEWS = "reviews.pickle"


def read_published(folder: Path) -> Dataset:
    numbered = [path for path in folder.iterdir() if re.fullmatch(r"[1-9][0-9]{0,5}", path.name)]
    if not numbered:
        raise UserError(
            f"{folder} has no splits. Beside {REVIEWS} it needs folders 1, 2, ..., each with "
            "train.index, validation.index and test.index."
        )
    parts = [
        split_part(int(split.name), part, _read_index(split / f"{part}.index"))
        for split in sorted(numbered, key=lambda path: int(path.name))
        for part in PARTS
    ]
    records, items = read_pickle(folder / REVIEWS), None
    if TITLE in records:
        records, items = records.drop(TITLE), facts_of(records, {TITLE: "title"})
    if "time" in records:
        try:
            records = records.with_columns(kept_times(records["time"]))
        except UserError:  # training does not need them
            records = records.drop("time")
    return Dataset(folder.resolve().name, records, pl.concat(parts), items=items)


def write_published(dataset: Dataset, folder: Path) -> None:
    """Our records have no opinion word or sentiment, which models do not read: both are neutral."""
    records = dataset.records.select(RECORD_COLUMNS.names())
    reviews = [
        {
            "user": user,
            "item": item,
            "rating": int(rating) if rating is not None and rating.is_integer() else rating,
            "template": (feature, "", explanation, 0),
        }
        for user, item, rating, explanation, feature in records.iter_rows()
    ]
    if FILLED in dataset.records:
        for row in dataset.records[FILLED].arg_true():
            reviews[row][FILLED] = True
    times, titles = dataset.records.get_column("time", default=None), dataset.titles
    if times is not None and times.dtype == pl.Datetime:
        times = times.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    for review in reviews:
        if review["item"] in titles:
            review[TITLE] = titles[review["item"]]
    for review, time in zip(reviews, [] if times is None else times, strict=False):
        review["time"] = time
    with staged(folder) as temporary:
        temporary.mkdir()
        with (temporary / REVIEWS).open("wb") as file:
            pickle.dump(reviews, file, protocol=4)  # which the baselines' Python 3.6 reads
        for split in dataset.split_numbers:
            (temporary / str(split)).mkdir()
            for part in PARTS:
                rows = dataset.splits.filter(split=split, part=part)["row"]
                (temporary / str(split) / f"{part}.index").write_text(" ".join(map(str, rows)))


def read_pickle(path: Path) -> pl.DataFrame:
    """The records, with `time` and TITLE where it has them.

    Sentires, the field's extraction tool, writes no template but `text`, and perhaps a `sentence`.
    """
    reviews = load_plain(path)
    if not isinstance(reviews, list) or not reviews:
        raise UserError(f"{path} must hold a list of reviews, not {reprlib.repr(reviews)}.")
    for row, review in enumerate(reviews):
        if not isinstance(review, dict):
            raise UserError(f"Row {row} of {path} must be a dict, not {reprlib.repr(review)}.")
    # What is missing or of the wrong kind becomes null, for the data checks to show.
    is_raw = not any("template" in review for review in reviews)
    templates = [
        _template(_first(review.get("sentence")) if is_raw else review.get("template"))
        for review in reviews
    ]
    columns = {
        "user": [_identifier(review.get("user")) for review in reviews],
        "item": [_identifier(review.get("item")) for review in reviews],
        "rating": [_rating(review.get("rating")) for review in reviews],
        "explanation": [_text(template[2]) for template in templates],
        "feature": [_text(template[0]) for template in templates],
    }
    more = {"time": _time, TITLE: _text} | ({"text": _text} if is_raw else {})
    try:
        table = pl.DataFrame(columns, schema=RECORD_COLUMNS).fill_nan(None)
        for name, read in more.items():
            if any(name in review for review in reviews):
                values = [read(review.get(name)) for review in reviews]
                table = table.with_columns(pl.Series(name, values, pl.String))
    except UnicodeError as error:
        raise UserError(f"{path} holds text that is not valid Unicode: {error}.") from error
    filled = pl.Series(FILLED, [review.get(FILLED) is True for review in reviews])
    return table.with_columns(filled) if filled.any() else table


def _template(value: Any) -> Any:
    """(feature, opinion word, sentence, sentiment)"""
    return value if isinstance(value, tuple | list) and len(value) >= 3 else (None, None, None)


def _first(values: Any) -> Any:
    return values[0] if isinstance(values, list | tuple) and values else None


def _time(value: Any) -> str | None:
    return str(value) if type(value) in (str, int, float) else None


def _identifier(value: Any) -> str | None:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:  # from a row of pandas
        value = int(value)
    return str(value) if type(value) in (str, int) else None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _rating(value: Any) -> float | None:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return None


def _read_index(path: Path) -> list[int]:
    text = re.sub("[,;]", " ", read_text(path))
    if stray := re.search(r"(?<!\S)(?!-?[0-9]{1,18}(?!\S))\S{1,30}", text):
        raise UserError(
            f"{path} holds '{stray[0]}'. It must hold only row numbers, separated by spaces."
        )
    return list(map(int, text.split()))
