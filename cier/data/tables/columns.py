"""Finding columns by name, and gathering their cells."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from cier.errors import UserError

# The column that says where each row stands in its file, as in "line 7".
PLACE = "place"

# Python's strings take several times the memory of a table's.
_ROWS_AT_ONCE = 50_000
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?\s*$")


def plain_name(name: str) -> str:
    """The same for `User ID`, `userId` and RecBole's `user_id:token`."""
    return re.sub(r"[\s_.\"-]", "", _RECBOLE_TYPE.sub("", name)).casefold()


class Columns:
    # Lists or objects in these count as gaps, rather than as a reason to refuse the file.
    incidental: Collection[str] = ()

    def __init__(self, spellings: Mapping[str, Sequence[str]]) -> None:
        """For each of our names, those that a file may give it, the likeliest first."""
        self.spellings = {name: list(map(plain_name, each)) for name, each in spellings.items()}

    @classmethod
    def named(cls, names: Collection[str]) -> "Columns":
        return cls({name: [name] for name in names})

    def count(self, header: Iterable[str]) -> int:
        plain = set(map(plain_name, header))
        return sum(not plain.isdisjoint(each) for each in self.spellings.values())

    def find(self, header: Sequence[str], path: Path) -> dict[str, int]:
        """The position of each column that the header has."""
        plain, found = list(map(plain_name, header)), {}
        for name, spellings in self.spellings.items():
            if spelling := next((each for each in spellings if each in plain), None):
                if plain.count(spelling) > 1:
                    twice = header[plain.index(spelling)].strip()
                    raise UserError(f"{path} has more than one column named {twice}. Keep one.")
                found[name] = plain.index(spelling)
        return found

    def match(self, header: Sequence[str], path: Path) -> dict[str, int]:
        """As `find`, but refuses a header that will not do."""
        if found := self.find(header, path):
            return found
        raise UserError(
            f"{path} has none of the columns {', '.join(self.spellings)}. "
            f"It has: {', '.join(header)[:200] or 'nothing'}. Name its columns in a header."
        )


class Broken(NamedTuple):
    """A line that is not a row of its table."""

    place: str
    content: str
    message: str

    def report(self, broken: list["Broken"] | None) -> None:
        if broken is None:
            raise UserError(self.message)
        broken.append(self)


def gather(
    rows: Iterable[Sequence[str | None]], names: Collection[str], path: Path
) -> pl.DataFrame:
    """Each row is its place, and then a cell for each name."""
    schema = dict.fromkeys([PLACE, *names], pl.String)
    rows, parts = iter(rows), [pl.DataFrame(schema=schema)]
    try:
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            parts.append(pl.DataFrame(list(zip(*some, strict=True)), schema=schema, orient="col"))
    except UnicodeEncodeError as error:
        raise UserError(f"{path} holds text that is not valid Unicode: {error}.") from error
    return pl.concat(parts)
