"""From a preset and the user's overrides to the settings of every job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError

from cier.config import Config
from cier.errors import UserError
from cier.models import model_class, model_names
from cier.models.base import ModelConfig
from cier.protocol import Protocol
from cier.training.runtime import Runtime
from deployments.presets import PROTOCOLS, automatic_preset

_C = TypeVar("_C", bound=Config)


@dataclass(frozen=True)
class Plan:
    preset: str
    preset_reason: str
    seed: int
    overrides: dict[str, Any]
    protocol: Protocol
    runtime: Runtime
    configs: dict[str, ModelConfig]  # by model name

    def shared_parameters(self) -> dict[str, Any]:
        runtime = self.runtime.model_dump()
        if self.runtime.engine != "deepspeed":
            runtime["zero_stage"] = 0
        return {"preset": self.preset, "seed": self.seed, **self.protocol.model_dump(), **runtime}

    def describe(self) -> str:
        changes = ", ".join(f"{key}={value}" for key, value in self.overrides.items())
        return f"preset {self.preset}" + (f" with {changes}" if changes else "")


def make_plan(models: Sequence[str], preset: str, seed: int, overrides: Mapping[str, Any]) -> Plan:
    """A key is a shared setting, a setting of each model that has it, or `model.setting`."""
    if not 0 <= seed < 2**63:
        raise UserError(f"The seed must be from 0 to 2^63 - 1, not {seed}.")
    runtime = _overridden(Runtime(), overrides).resolved()
    reason = "as asked"
    if preset == "auto":
        preset, reason = automatic_preset(runtime.device)
    names = [name.strip().lower() for name in models] or model_names()
    configs = {name: model_class(name).presets[preset] for name in names}

    known = {*Runtime.model_fields, *Protocol.model_fields}
    for name, config in configs.items():
        known.update(*((field, f"{name}.{field}") for field in type(config).model_fields))
    for key in overrides:
        if key not in known:
            close = get_close_matches(key, known, n=1)
            hint = (
                f"Did you mean '{close[0]}'?" if close else "They are listed in docs/settings.md."
            )
            raise UserError(f"There is no setting named '{key}'. {hint}")

    return Plan(
        preset,
        reason,
        seed,
        dict(overrides),
        _overridden(PROTOCOLS[preset], overrides),
        runtime,
        {name: _overridden(config, overrides, f"{name}.") for name, config in configs.items()},
    )


def _overridden(config: _C, overrides: Mapping[str, Any], prefix: str = "") -> _C:
    values = config.model_dump()
    for field in values:
        value = overrides.get(prefix + field, overrides.get(field, values[field]))
        values[field] = None if str(value).lower() in ("none", "null") else value
    try:
        return config.model_validate(values)
    except ValidationError as error:
        problems = (f"{each['loc'][0]}={each['input']}: {each['msg']}." for each in error.errors())
        raise UserError("Invalid setting " + " ".join(problems)) from error
