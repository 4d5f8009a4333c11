"""Finished jobs, grouped so that a table holds only what can be compared."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from cier.coherence.labels import LABEL_METRICS, label_metrics
from cier.coherence.rule import COHERENCE
from cier.data.predictions import HUMAN_LABELS, LLM_LABELS, PREDICTIONS, VERDICTS, Predictions
from cier.files import RESULT, read_manifest, write_json
from cier.metrics.catalogue import PREDICTION_METRICS, keys_of
from cier.models import FLOORS, model_names

# Of a job's result.json. In version 1, only MLflow held its figures and settings.
FORMAT_VERSION = 2
_STORED = ("dataset", "model", "split", "run_id", "figures", "parameters")
LABELS = (LLM_LABELS, HUMAN_LABELS)
BESIDE = (VERDICTS, *LABELS)

# Jobs that differ in one of these were scored on other rows, references or verdicts.
SCORING_CONDITIONS = (
    "data_fingerprint",
    "reference_tokenizer",
    "max_tokens",
    "judge",
    "max_training_rows",
    "max_held_out_rows",
)
# These may differ among the splits of one row.
_INCIDENTAL = {
    *("dataset", "data", "split", "scored_part", "overrides", "weights_from", "tuned", "version"),
    *("device", "engine", "zero_stage", "inference_batch_size", "steerability_rows"),
    *("calibrated_judge", "checkpoint_seconds"),
    *("processes", "accumulation_steps", "offload_optimizer"),
}


@dataclass(frozen=True, eq=False)
class Result:
    """One model on the held-out rows of one split."""

    dataset: str
    model: str
    split: int
    run_id: str
    figures: Mapping[str, float]  # the metrics, and what the job measured
    parameters: Mapping[str, Any]  # as JSON types them
    folder: Path  # holds predictions.parquet, and the files BESIDE it

    def save(self) -> None:
        stored = {key: value for key, value in vars(self).items() if key in _STORED}
        write_json(self.folder / RESULT, {"format_version": FORMAT_VERSION, **stored})

    @classmethod
    def open(cls, folder: Path) -> "Result":
        return cls(**read_manifest(folder / RESULT, FORMAT_VERSION), folder=folder)

    @property
    def is_tested(self) -> bool:
        """False for a grid's combination, and for a job of the sentiment study."""
        return "test_rows" in self.figures

    @property
    def is_candidate(self) -> bool:
        """Whether this is a grid's combination, whose figures are of the validation rows."""
        return self.parameters.get("scored_part") == "validation"

    @property
    def is_of_study(self) -> bool:
        return "study" in self.parameters

    @property
    def may_have_seen_more(self) -> bool:
        """True of anyone's predictions, where a cap kept training rows from our models."""
        cap = self.parameters.get("max_training_rows")
        return not self.run_id and cap is not None and self.figures["training_rows"] >= cap

    @property
    def comparable_by(self) -> tuple[object, ...]:
        return tuple(map(self.parameters.get, SCORING_CONDITIONS))

    @property
    def metrics(self) -> dict[str, float]:
        study = keys_of("classifiers", "ranking")
        keys = [*PREDICTION_METRICS, *study, *(f"published_{key}" for key in study)]
        return {key: self.figures[key] for key in keys if key in self.figures}

    def predictions(self) -> Predictions:
        """With the IDs, and every judge's verdicts."""
        table = pl.read_parquet(self.folder / PREDICTIONS, glob=False)
        table = table.drop(each.name for each in table if each.is_null().all())
        # A test of significance must score the rows as their stored figures were scored.
        conformed = self.parameters.get("version.cier") != "0.1.0"
        return Predictions(table.hstack(self._columns(BESIDE)), conformed=conformed)

    def with_labels(self) -> "Result":
        """With the figures of the labels as they are now. An earlier judge's do not linger."""
        figures = {key: value for key, value in self.figures.items() if key not in LABEL_METRICS}
        labels = pl.DataFrame(self._columns(LABELS))
        return replace(self, figures=figures | label_metrics(labels))

    def _columns(self, names: Iterable[str]) -> list[pl.Series]:
        paths = (self.folder / name for name in names)
        return [
            each for path in paths if path.exists() for each in pl.read_parquet(path, glob=False)
        ]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What makes this a different row from another result of its model."""
        tuned = self.parameters.get("tuned", "").split()
        ignored = _INCIDENTAL | ({"seed", "preset"} if self.model in FLOORS else set())
        if "backbone" not in self.parameters or self.is_of_study:  # these always work in fp32
            ignored |= {"precision"}
        return {
            key: "tuned" if key in tuned else value
            for key, value in self.parameters.items()
            if key.partition(".")[0] not in ignored
        }


@dataclass(eq=False)
class Entry:
    """A row of the tables: one model with one set of settings."""

    model: str
    label: str
    by_split: dict[int, Result] = field(default_factory=dict)

    @property
    def competes(self) -> bool:
        """Whether it takes part in ranks and tests."""
        return not any(result.may_have_seen_more for result in self.by_split.values())

    def values(self, key: str, splits: Iterable[int] | None = None) -> list[float]:
        results = (self.by_split[split] for split in splits or sorted(self.by_split))
        return [result.figures[key] for result in results if key in result.figures]

    def splits_with(self, key: str) -> list[int]:
        return sorted(split for split, result in self.by_split.items() if key in result.figures)

    def mean(self, key: str) -> float:
        return fmean(self.values(key))


@dataclass(frozen=True, eq=False)
class Study:
    """The entries of one dataset under one protocol."""

    title: str
    entries: list[Entry]

    @property
    def results(self) -> list[Result]:
        return [result for entry in self.entries for result in entry.by_split.values()]

    @cached_property
    def splits(self) -> list[int]:
        return sorted({result.split for result in self.results})

    @cached_property
    def judged(self) -> dict[str, pl.DataFrame]:
        """For each entry that rates and explains, all its splits' rows with their verdicts."""
        unused = pl.exclude("user", "item", "reference", "feature", "^explanation_at_.$")
        return {
            entry.label: pl.concat(
                (
                    result.predictions().table.select(unused, split=split)
                    for split, result in entry.by_split.items()
                ),
                how="diagonal_relaxed",
            )
            for entry in self.entries
            if entry.values(COHERENCE.key)
        }

    def parameter(self, key: str) -> Any:
        return next((each.parameters[key] for each in self.results if key in each.parameters), None)

    def name_of(self, entry: Entry) -> str:
        name = entry.label + " (not ranked)" * (not entry.competes)
        if sorted(entry.by_split) == self.splits:
            return name
        return f"{name} ({describe_splits(sorted(entry.by_split))} only)"


def describe_splits(splits: Sequence[int]) -> str:
    return f"split{'s' * (len(splits) > 1)} {', '.join(map(str, splits))}"


def studies(results: Iterable[Result]) -> list[Study]:
    """Of two results with the same settings and split, the later one stands."""
    groups: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.comparable_by].append(result)
    found = []
    for own in groups.values():
        namesakes = [
            other[0].parameters for other in groups.values() if other[0].dataset == own[0].dataset
        ]
        apart = _differences(own[0].parameters, namesakes, SCORING_CONDITIONS)
        found.append(Study(title_of(own) + (f" ({apart})" if apart else ""), _entries(own)))
    return found


def title_of(results: Sequence[Result]) -> str:
    def distinct(key: str) -> list[Any]:
        return list(
            dict.fromkeys(each.parameters[key] for each in results if key in each.parameters)
        )

    title = results[0].dataset
    if any(distinct("synthetic_data")):
        title += " (synthetic data)"
    title += f", preset {' and '.join(distinct('preset'))}"
    if overrides := [each for each in distinct("overrides") if each]:
        title += f"{', some' * (len(distinct('overrides')) > 1)} with {'; '.join(overrides)}"
    return title


def _entries(results: Sequence[Result]) -> list[Entry]:
    entries: dict[tuple[str, str], Entry] = {}
    for result in results:
        namesakes = [other.settings for other in results if other.model == result.model]
        keys = dict.fromkeys(key for other in namesakes for key in other)
        tuned = result.parameters.get("tuned")
        apart = _differences(result.settings, namesakes, keys) or ("tuned" if tuned else "")
        label = result.model + (f" ({apart})" if apart else "")
        entry = entries.setdefault((result.model, label), Entry(result.model, label))
        entry.by_split[result.split] = result
    order = {name: number for number, name in enumerate(model_names())}
    return sorted(entries.values(), key=lambda entry: order.get(entry.model, len(order)))


def _differences(
    own: Mapping[str, Any], all_of_them: Sequence[Mapping[str, Any]], keys: Iterable[str]
) -> str:
    differing = [key for key in keys if any(each.get(key) != own.get(key) for each in all_of_them)]
    return ", ".join(f"{key}={own.get(key)}" for key in differing)
