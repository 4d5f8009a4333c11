"""Finding columns by name."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from cier.errors import UserError

# The column that says where each row stands in its file, as in "line 7".
PLACE = "place"
# Begins our name for a column that was not asked for. Nothing in it can get a file refused.
OTHER = "other:"

_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?\s*$")


def plain_name(name: str) -> str:
    """The same for `User ID`, `userId` and RecBole's `user_id:token`."""
    return re.sub(r"[\s_.\"-]", "", bare_name(name)).casefold()


def bare_name(name: str) -> str:
    return _RECBOLE_TYPE.sub("", name).strip()


class Columns:
    numeric: Collection[str] = ("rating", "predicted_rating", "at_rating")  # if the format types it
    incidental: Collection[str] = ()  # in these, a list or an object counts as a gap
    unused: Collection[str] = ()  # in these, so does an over-long cell
    listed: Collection[str] = ()  # in these, a list of texts is joined

    def __init__(self, spellings: Mapping[str, Sequence[str]]) -> None:
        """For each of our names, those that a file may give it, the likeliest first."""
        self.spellings = {name: list(map(plain_name, each)) for name, each in spellings.items()}

    def count(self, header: Iterable[str]) -> int:
        plain = set(map(plain_name, header))
        return sum(not plain.isdisjoint(each) for each in self.spellings.values())

    def find(self, header: Sequence[str], source: object) -> dict[str, int]:
        """The position of each column that the header has."""
        plain, found = list(map(plain_name, header)), {}
        for name, spellings in self.spellings.items():
            if spelling := next((each for each in spellings if each in plain), None):
                if plain.count(spelling) > 1 and name not in self.unused:
                    twice = header[plain.index(spelling)].strip()
                    raise UserError(f"{source} has more than one column named {twice}. Keep one.")
                found[name] = plain.index(spelling)
        return found

    def match(self, header: Sequence[str], source: object) -> dict[str, int]:
        """The columns to read. Refuses a header that will not do."""
        if found := self.find(header, source):
            return found
        raise UserError(
            f"{source} has none of the columns {', '.join(self.spellings)}. "
            f"It has: {', '.join(header)[:200] or 'nothing'}. Name its columns in a header."
        )

    def is_incidental(self, name: str) -> bool:
        return name in self.incidental or name.startswith(OTHER)


def other_columns(header: Sequence[str], found: Mapping[str, int]) -> dict[str, int]:
    rest = (at for at, name in enumerate(header) if name.strip() and at not in found.values())
    return {OTHER + bare_name(header[at]): at for at in rest}


class Broken(NamedTuple):
    """A line that is not a row of its table."""

    place: str
    content: str
    message: str
