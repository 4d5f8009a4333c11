"""Values as people type them. Each parser takes every text that was given for one option."""

import re
from typing import Any


def names(*texts: str) -> list[str]:
    if found := re.findall(r"[^,\s]+", ",".join(texts)):
        return found
    raise ValueError("Give at least one value.")


def separated(*texts: str) -> list[str]:
    """By commas alone, since a path may hold a space."""
    if found := stripped(",".join(texts).split(",")):
        return list(found)
    raise ValueError("Give at least one value.")


def model_list(*texts: str) -> list[str]:
    """As `names`, but a file's path may hold a space."""
    return [name for each in separated(*texts) for name in ([each] if ":" in each else names(each))]


def numbers(*texts: str) -> list[int]:
    if not all(name.isdecimal() for name in names(*texts)):
        raise ValueError("Give a list of numbers, such as 1,2.")
    return list(map(int, names(*texts)))


def assignments(*texts: str) -> list[tuple[str, str]]:
    pairs = [(key.strip(), value.strip()) for key, _, value in (t.partition("=") for t in texts)]
    if not all(key and value for key, value in pairs):
        raise ValueError("Give KEY=VALUE, such as epochs=2.")
    return pairs


def columns(*texts: str) -> dict[str, str]:
    # A column's own name may hold a comma.
    parts = re.split(r"[,;](?=\s*\w+\s*=)", ",".join(texts).rstrip(","))
    if not all("=" in part for part in parts):
        raise ValueError("Give a list such as user=Guest,item=Hotel.")
    given = (part.partition("=") for part in parts)
    return {name.strip().lower(): column.strip() for name, _, column in given}


def scale(*texts: str) -> tuple[float, float]:
    try:
        low, high = map(float, re.split(r",|(?<=\d)-|\.\.|:", texts[-1]))
    except ValueError:
        raise ValueError("Give two numbers, such as 0,10.") from None
    return low, high


def stripped(value: Any) -> Any:
    """Without the spaces and newlines around its texts, or the blank texts in its lists."""
    if isinstance(value, list):
        return [each for each in map(stripped, value) if not isinstance(each, str) or each]
    if isinstance(value, dict):
        return {stripped(key): stripped(each) for key, each in value.items()}
    return value.strip() if isinstance(value, str) else value
