"""From a preset and the user's overrides to the settings of every job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any

from cier.errors import UserError
from cier.metrics.further import checked_names
from cier.metrics.match import MATCH
from cier.models import (
    FLOORS,
    expanded,
    is_address,
    label_of,
    model_names,
    preset_of,
    variant,
)
from cier.models.base import ModelConfig
from cier.protocol import Protocol
from cier.settings.overrides import described, overridden, prefixed, refuse_unknown
from cier.settings.presets import PROTOCOLS, automatic_preset
from cier.training.runtime import Runtime

# Calls a function on the machine that will run the jobs, which may have a GPU where this has none.
OnMachine = Callable[[Callable[[], Any]], Any]


@dataclass(frozen=True)
class BasePlan:
    """What the user chooses for any kind of run."""

    preset: str
    seed: int  # the first, where there are several
    overrides: dict[str, Any]

    def parameters(self) -> dict[str, Any]:
        return {"preset": self.preset, "seed": self.seed, "overrides": described(self.overrides)}


@dataclass(frozen=True)
class Plan(BasePlan):
    preset_reason: str
    protocol: Protocol
    runtime: Runtime
    asked: list[str]
    configs: dict[str, ModelConfig]  # by name: the floors and the models asked for
    seeds: list[int]
    metrics: tuple[str, ...]  # asked for beside the usual ones


def make_plan(
    models: Sequence[str],
    preset: str,
    seed: int | Sequence[int],
    overrides: Mapping[str, Any],
    on_machine: OnMachine = call,
    metrics: Sequence[str] = (),
) -> Plan:
    """A key is a shared setting, a setting of each model that has it, or `model.setting`."""
    seeds = [seed] if isinstance(seed, int) else list(dict.fromkeys(seed)) or [0]
    for each in seeds:
        check_seed(each)
    runtime = overridden(Runtime(), overrides)
    runtime, preset, reason = on_machine(partial(_for_this_machine, runtime, preset))
    asked = expanded(models)
    _refuse_namesakes(asked)
    configs = {name: preset_of(name, preset) for name in (*FLOORS, *asked)}

    known = {*Runtime.model_fields, *Protocol.model_fields}
    for name, config in configs.items():
        free = set(type(config).model_fields) - set(variant(name).settings)
        known.update(prefix + field for prefix in _prefixes(name) for field in free)
    refuse_unknown(overrides, known)

    def settings(name: str) -> dict[str, Any]:
        return prefixed(overrides, _prefixes(name)) | dict(variant(name).settings)

    return Plan(
        preset,
        seeds[0],
        dict(overrides),
        reason,
        overridden(PROTOCOLS[preset], overrides),
        runtime,
        asked,
        {
            name: overridden(config, settings(name), label_of(name))
            for name, config in configs.items()
        },
        seeds,
        tuple(name for name in checked_names(metrics) if name != MATCH.key),
    )


def _for_this_machine(runtime: Runtime, preset: str) -> tuple[Runtime, str, str]:
    runtime = runtime.resolved()
    return runtime, *(automatic_preset(runtime) if preset == "auto" else (preset, "as asked"))


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise UserError(f"The seed must be from 0 to 2^63 - 1, not {seed}.")


def _refuse_namesakes(asked: Sequence[str]) -> None:
    taken = set(model_names())
    for name in filter(is_address, asked):
        if label_of(name) in taken:
            raise UserError(f"Another model is named '{label_of(name)}'. Rename the class {name}.")
        taken.add(label_of(name))


def _prefixes(name: str) -> tuple[str, ...]:
    """From the weakest to the strongest. A variant takes its model's settings."""
    return "", f"{variant(name).model}.", f"{label_of(name)}."
