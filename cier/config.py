"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Typed and frozen; a misspelt key is refused rather than ignored."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def listed(value: object) -> object:
    """For a setting of several values, which the command line gives as `a,b`."""
    if isinstance(value, str):
        return [part.strip(" '\"") for part in value.strip("[]() ,").split(",")]
    return [value] if isinstance(value, int | float) else value
