"""A user's `KEY=VALUE` settings, laid over a preset's."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from cier.config import Config
from cier.errors import UserError


def described(overrides: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in overrides.items())


def prefixed(overrides: Mapping[str, Any], prefixes: Iterable[str]) -> dict[str, Any]:
    """The keys with these prefixes, without them. A later prefix wins."""
    return {
        key.removeprefix(prefix): value
        for prefix in prefixes
        for key, value in overrides.items()
        if key.startswith(prefix)
    }


def refuse_unknown(keys: Iterable[str], known: set[str], page: str = "docs/settings.md") -> None:
    for key in keys:
        if key not in known:
            close = get_close_matches(key, known, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"They are listed in {page}."
            raise UserError(f"There is no setting named '{key}' to change in this run. {hint}")


def overridden[C: Config](config: C, overrides: Mapping[str, Any], model: str = "") -> C:
    values = config.model_dump()
    if "epochs" in overrides and "min_steps" in values:
        values["min_steps"] = 0  # the epochs that a user gives are the ones that run
    for field in values.keys() & overrides.keys():
        value = overrides[field]
        values[field] = None if str(value).lower() in ("none", "null") else value
    try:
        return config.model_validate(values)
    except ValidationError as error:
        problems = (
            (f"{each['loc'][0]}={each['input']}: " if each["loc"] else "") + f"{each['msg']}."
            for each in error.errors()
        )
        whose = f" of {model}" if model else ""
        raise UserError(f"Invalid setting{whose}: {' '.join(problems)}") from error
