"""From a preset and the user's overrides to the settings of every job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from cier.config import Config
from cier.errors import UserError
from cier.models import FLOORS, ablations, default_models, model_class, model_names, variant
from cier.models.base import ModelConfig
from cier.protocol import Protocol
from cier.training.runtime import Runtime
from deployments.presets import PROTOCOLS, automatic_preset

_C = TypeVar("_C", bound=Config)

Preset = Literal["auto", "smoke", "small", "paper"]

# Names that stand for several models.
GROUPS = {"all": model_names, "ablations": ablations}


@dataclass(frozen=True)
class Plan:
    preset: str
    preset_reason: str
    seed: int
    overrides: dict[str, Any]
    protocol: Protocol
    runtime: Runtime
    asked: list[str]
    configs: dict[str, ModelConfig]  # by name: the floors and the models asked for
    dask: str = ""  # the address of the scheduler whose workers run the jobs

    def splits_of(self, present: Sequence[int], asked: Sequence[int]) -> Sequence[int]:
        return sorted(set(asked)) or (present[:1] if self.preset == "smoke" else present)

    def shared_parameters(self) -> dict[str, Any]:
        overrides = ", ".join(f"{key}={value}" for key, value in self.overrides.items())
        chosen = {"preset": self.preset, "seed": self.seed, "overrides": overrides}
        return chosen | self.protocol.model_dump() | self.runtime.as_parameters()


def make_plan(
    models: Sequence[str], preset: str, seed: int, overrides: Mapping[str, Any], dask: str = ""
) -> Plan:
    """A key is a shared setting, a setting of each model that has it, or `model.setting`."""
    check_seed(seed)
    decide = partial(_for_this_machine, overridden(Runtime(), overrides), preset)
    if dask := dask.strip():
        from flows.cluster import ask_a_worker

        decide = partial(ask_a_worker, dask, decide)
    runtime, preset, reason = decide()
    asked = _expanded(name.strip().lower() for name in models) or default_models()
    configs = {name: model_class(name).presets[preset] for name in (*FLOORS, *asked)}

    known = {*Runtime.model_fields, *Protocol.model_fields}
    for name, config in configs.items():
        free = set(type(config).model_fields) - set(variant(name).settings)
        known.update(prefix + field for prefix in _prefixes(name) for field in free)
    refuse_unknown(overrides, known)

    def settings(name: str) -> dict[str, Any]:
        return prefixed(overrides, _prefixes(name)) | dict(variant(name).settings)

    return Plan(
        preset,
        reason,
        seed,
        dict(overrides),
        overridden(PROTOCOLS[preset], overrides),
        runtime,
        asked,
        {name: overridden(config, settings(name), name) for name, config in configs.items()},
        dask,
    )


def _for_this_machine(runtime: Runtime, preset: str) -> tuple[Runtime, str, str]:
    runtime = runtime.resolved()
    return runtime, *(
        automatic_preset(runtime.device) if preset == "auto" else (preset, "as asked")
    )


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise UserError(f"The seed must be from 0 to 2^63 - 1, not {seed}.")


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


def overridden(config: _C, overrides: Mapping[str, Any], model: str = "") -> _C:
    values = config.model_dump()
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
        whose = f" of {model}" * bool(model)
        raise UserError(f"Invalid setting{whose}: {' '.join(problems)}") from error


def _expanded(names: Iterable[str]) -> list[str]:
    groups = (GROUPS[name]() if name in GROUPS else [name] for name in names)
    return list(dict.fromkeys(name for group in groups for name in group))


def _prefixes(name: str) -> tuple[str, ...]:
    """From the weakest to the strongest. A variant takes its model's settings."""
    return "", f"{variant(name).model}.", f"{name}."
