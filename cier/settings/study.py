"""From a preset and the user's overrides to the settings of the sentiment study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import call
from typing import Any

from cier.errors import UserError
from cier.sentiment import BASELINE, CLASSIFIERS, CONTROLS, ROWS
from cier.sentiment.classifier import ClassifierConfig, classifier_preset
from cier.sentiment.filling import Filler
from cier.sentiment.interactions import StudyProtocol
from cier.sentiment.recommenders import AlsConfig
from cier.sentiment.spark import check_spark
from cier.settings.overrides import overridden, prefixed, refuse_unknown
from cier.settings.plan import BasePlan, OnMachine, check_seed
from cier.training.runtime import Runtime

_PRESETS = {
    "paper": (StudyProtocol(), AlsConfig()),
    "small": (StudyProtocol(), AlsConfig()),
    "smoke": (StudyProtocol(seeds=1, max_rows=400), AlsConfig(rank=(4, 8), regularisation=(0.1,))),
}
# Precision is that of a frozen backbone's weights, which these models keep in fp32.
_RUNTIME_KEYS = set(Runtime.model_fields) - {"precision", "processes"}


@dataclass(frozen=True)
class StudyPlan(BasePlan):
    asked: list[str]
    protocol: StudyProtocol
    als: AlsConfig
    runtime: Runtime
    classifiers: dict[str, ClassifierConfig]

    @property
    def rows(self) -> list[str]:
        """The baseline and the controls always run, and first, since they are quick."""
        return [BASELINE, *CONTROLS, *self.classifiers]


def make_study_plan(
    models: Sequence[str],
    preset: str,
    seed: int,
    overrides: Mapping[str, Any],
    on_machine: OnMachine = call,
) -> StudyPlan:
    check_seed(seed)
    asked = list(dict.fromkeys(name.strip().lower() for name in models)) or list(ROWS)
    if unknown := [name for name in asked if name not in ROWS]:
        raise UserError(f"There is no model named '{unknown[0]}'. Choose from: {', '.join(ROWS)}.")
    runtime = on_machine(overridden(Runtime(precision="fp32"), overrides).resolved)
    if preset == "auto":
        preset = "paper" if runtime.device == "cuda" else "small"
    if preset == "medium":  # which enlarges only CIER's backbone
        preset = "small"
    names = [name for name in CLASSIFIERS if name in asked]
    known = {*_RUNTIME_KEYS, *StudyProtocol.model_fields}
    known |= {f"als.{key}" for key in AlsConfig.model_fields}
    own = set(ClassifierConfig.model_fields) - {"paradigm"}
    known |= {prefix + key for name in names for prefix in ("", f"{name}.") for key in own}
    refuse_unknown(overrides, known, "docs/sentiment-cf.md")

    protocol, als = _PRESETS[preset]
    als = overridden(als, prefixed(overrides, ["als."]), "als")
    if als.master:
        on_machine(check_spark)
    classifiers = {
        name: overridden(
            classifier_preset(name, preset), prefixed(overrides, ["", f"{name}."]), name
        )
        for name in names
    }
    protocol = overridden(protocol, overrides)
    return StudyPlan(preset, seed, dict(overrides), asked, protocol, als, runtime, classifiers)


def make_filler(name: str | None, preset: str, overrides: Mapping[str, Any]) -> Filler | None:
    """For `cier prepare --fill-ratings`."""
    if not name:
        if overrides or preset != "auto":
            raise UserError("--preset and --set are those of the classifier. Add --fill-ratings.")
        return None
    name = Filler.named(name.strip().lower()).name
    refuse_unknown(
        overrides, {*ClassifierConfig.model_fields, "reads", "device"}, "docs/sentiment-cf.md"
    )
    plan = make_study_plan([name], preset, 0, {**overrides, "engine": "torch"})
    return Filler(name, plan.classifiers[name], plan.protocol.reads, plan.runtime)
