"""When reviews were written."""

import time

import polars as pl

from cier.errors import UserError

_CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_ISO_CLOCKS = tuple(f"T%H:%M:%S%.f{zone}" for zone in ("", "%#z", "Z"))
_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d")
_NAMED_MONTH = ("%B %d, %Y", "%b %d, %Y", "%d %B %Y", "%d %b %Y", "%d-%b-%y", "%d-%b-%Y")
_UNAMBIGUOUS = (*_YEAR_FIRST, *_NAMED_MONTH)
_RIVALS = (
    (*(f"%d{mark}%m{mark}{year}" for year in ("%y", "%Y") for mark in "/.-"), "%d%m%Y"),
    (
        *(f"%m{mark}%d{mark}{year}" for year in ("%y", "%Y") for mark in "/.-"),
        "%m%d%Y",
        "%m %d, %Y",
    ),
    ("%y-%m-%d", "%y/%m/%d"),
)
_YEAR_LAST_NUMBER = r"^[0-9]{1,2}(\.|[0-9]{2})(19|20)[0-9]{2}$"
_YEAR = 366 * 86_400
_COMPACT = {"%Y%m%d": 8, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
_EARLIEST_UNIX_TIME = 1e8  # in 1973
_SAMPLE = 1_000


def parse_times(given: pl.Series) -> pl.Series:
    """Numbers that sort as the times do. Refuses dates that can be read in two orders."""
    return _seconds(given, exact=False)


def kept_times(given: pl.Series) -> pl.Series:
    """In UTC. Numbers too small to be Unix times stay as they are. Refuses unclear dates."""
    seconds = _seconds(given, exact=True).alias("time")
    if given.dtype == pl.String and (_as_numbers(given) is not None):
        digits = given.filter(seconds > 0)
        for form, length in _COMPACT.items():
            if digits.str.contains(f"^(19|20)[0-9]{{{length - 2}}}$").all():
                dates = given.str.to_datetime(form, strict=False, time_unit="us", time_zone="UTC")
                if 0 < dates.count() == len(digits):
                    return dates.alias("time")
        if not (seconds.abs() >= _EARLIEST_UNIX_TIME).mean() > 0.5:  # type: ignore[operator]
            return seconds
    return (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us", "UTC"))


def _as_numbers(texts: pl.Series) -> pl.Series | None:
    """If they are mostly numbers; the rest are marks for a gap, such as NA."""
    numbers = texts.str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
    are_numbers = numbers.count() * 2 > texts.count()
    return numbers if are_numbers and not texts.str.contains(_YEAR_LAST_NUMBER).all() else None


def _seconds(texts: pl.Series, exact: bool) -> pl.Series:
    if texts.dtype != pl.String:
        return texts.dt.epoch("us") / 1e6
    if (numbers := _as_numbers(texts)) is not None:
        # Unix times in milliseconds or finer become seconds, since a file can mix them.
        thousands = ((numbers.abs().log10() - 8) // 3).clip(0, 3)
        return numbers / 1000**thousands
    dated = texts.filter(texts.str.contains("[0-9]")).unique().sort()
    first = _read_all(dated, _UNAMBIGUOUS)
    tried = [first] if first is not None else [_read_all(dated, days) for days in _RIVALS]
    readings = [reading for reading in tried if reading is not None]
    # A day taken for a year lies in the future.
    readings = [each for each in readings if (each <= time.time() + _YEAR).all()] or readings
    if not readings:
        example = dated[0] if len(dated) else texts.drop_nulls().first()
        raise UserError(
            f"The times, such as {example!r}, are not all dates of one form. Write them as "
            "2024-12-31 or as Unix times."
        )
    compared = readings if exact else [each.arg_sort() for each in readings]
    if not all(map(compared[0].equals, compared)):
        raise UserError(
            f"Dates such as '{dated[0]}' could begin with the day, the month or the year. Write "
            "them as 2024-12-31."
        )
    return texts.replace_strict(dated, readings[0], default=None, return_dtype=pl.Float64)


def _read_all(texts: pl.Series, days: tuple[str, ...]) -> pl.Series | None:
    """With the first of these forms of a day that fits every text, whatever clock follows it."""

    def read(some: pl.Series, day: str) -> pl.Series:
        forms = (
            day + clock for clock in (*_CLOCKS, *_ISO_CLOCKS, " %H:%M:%S%.f%#z", " %H:%M:%S%.f UTC")
        )
        times = (some.str.to_datetime(form, strict=False, time_unit="us") for form in forms)
        seconds = pl.select(pl.coalesce(each.dt.epoch("us") / 1e6 for each in times)).to_series()
        # %Y would also take the day or month of 01/02/03.
        return seconds.set((seconds < -2.3e9) | (seconds > 7e9), None)

    for day in days if len(texts) else ():
        if (
            not read(texts[:_SAMPLE], day).has_nulls()
            and not (all_ := read(texts, day)).has_nulls()
        ):
            return all_
    return None
