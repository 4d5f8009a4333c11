"""Finished jobs, grouped so that a table holds only what can be compared."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from cier.coherence.labels import LABEL_METRICS, label_metrics
from cier.coherence.rule import COHERENCE
from cier.data.dataset import TITLES
from cier.data.predictions import HUMAN_LABELS, LLM_LABELS, PREDICTIONS, VERDICTS, Predictions
from cier.files import RESULT, read_manifest, write_json
from cier.metrics.catalogue import METRICS, PREDICTION_METRICS, keys_of
from cier.metrics.further import FURTHER, Measured, read_further
from cier.metrics.history import BY_HISTORY
from cier.metrics.match import VECTORS
from cier.metrics.metric import Metric
from cier.metrics.top_ten import LISTS
from cier.models import FLOORS, model_names
from cier.protocol import MATCH_ENCODER

# Of a job's result.json. In version 1, only MLflow held its figures and settings.
FORMAT_VERSION = 2
_STORED = ("dataset", "model", "split", "run_id", "figures", "parameters")
LABELS = (LLM_LABELS, HUMAN_LABELS)
BESIDE = (VERDICTS, *LABELS)
# Every file of a job that a report reads.
REPORTED = (PREDICTIONS, *BESIDE, FURTHER, BY_HISTORY, TITLES, LISTS)

# Jobs that differ in one of these were scored on other rows, references or verdicts.
SCORING_CONDITIONS = (
    "data_fingerprint",
    "reference_tokenizer",
    "max_tokens",
    "judge",
    "match_encoder",
    "max_training_rows",
    "max_held_out_rows",
)
# These may differ among the jobs of one row.
_INCIDENTAL = {
    *("dataset", "data", "split", "scored_part", "overrides", "weights_from", "tuned", "version"),
    *("device", "engine", "zero_stage", "inference_batch_size", "steerability_rows"),
    *("calibrated_judge", "checkpoint_seconds", "seed", "metrics", "match_encoder"),
    *("rank_every_item", "ranked_users"),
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
    def open(cls, folder: Path) -> Result:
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
    def is_final(self) -> bool:
        """Whether it trained on every row, and so has no test figures."""
        return "final" in self.parameters

    @property
    def is_of_study(self) -> bool:
        return "study" in self.parameters

    @property
    def may_have_seen_more(self) -> bool:
        """True of anyone's predictions, where a cap kept training rows from our models."""
        cap = self.parameters.get("max_training_rows")
        return not self.run_id and cap is not None and self.figures["training_rows"] >= cap

    @property
    def conditions(self) -> dict[str, Any]:
        """A job of 0.1.0 names no encoder, and is comparable with the usual one's."""
        given = {"match_encoder": MATCH_ENCODER, **self.parameters}
        return {key: given.get(key) for key in SCORING_CONDITIONS}

    @property
    def comparable_by(self) -> tuple[object, ...]:
        return tuple(self.conditions.values())

    @property
    def seed(self) -> int | None:
        """None for a floor, in which nothing is random, and for anyone's predictions."""
        return (
            None if self.model in FLOORS and not self.is_of_study else self.parameters.get("seed")
        )

    @cached_property
    def further(self) -> dict[str, Measured]:
        return {key: each for key, each in read_further(self.folder).items() if key in self.figures}

    @property
    def metrics(self) -> dict[str, float]:
        study = keys_of("classifiers", "ranking")
        keys = [
            *PREDICTION_METRICS,
            *keys_of("lists"),
            *self.further,
            *study,
            *(f"published_{key}" for key in study),
        ]
        return {key: self.figures[key] for key in keys if key in self.figures}

    def predictions(self) -> Predictions:
        """With the IDs, and every judge's verdicts."""
        table = pl.read_parquet(self.folder / PREDICTIONS, glob=False)
        table = table.drop(each.name for each in table if each.is_null().all())
        # A test of significance must score the rows as their stored figures were scored.
        conformed = self.parameters.get("version.cier") != "0.1.0"
        return Predictions(table.hstack(self.columns(BESIDE)), conformed=conformed)

    def with_labels(self) -> Result:
        """With the figures of the labels as they are now. An earlier judge's do not linger."""
        figures = {key: value for key, value in self.figures.items() if key not in LABEL_METRICS}
        labels = pl.DataFrame(self.columns(LABELS))
        return replace(self, figures=figures | label_metrics(labels))

    def columns(self, names: Iterable[str]) -> list[pl.Series]:
        """Of these files beside the predictions, where it has them."""
        paths = (self.folder / name for name in names)
        return [
            each for path in paths if path.exists() for each in pl.read_parquet(path, glob=False)
        ]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What makes this a different row from another result of its model."""
        tuned = self.parameters.get("tuned", "").split()
        ignored = _INCIDENTAL | ({"preset"} if self.model in FLOORS else set())
        if "backbone" not in self.parameters or self.is_of_study:  # these always work in fp32
            ignored |= {"precision"}
        return {
            key: "tuned" if key in tuned else value
            for key, value in self.parameters.items()
            if key.partition(".")[0] not in ignored
        }


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the tables: one model with one set of settings, over its splits and seeds."""

    model: str
    label: str
    results: list[Result]  # by split, and then by seed

    @property
    def competes(self) -> bool:
        """Whether it takes part in ranks and tests."""
        return not any(result.may_have_seen_more for result in self.results)

    @property
    def splits(self) -> list[int]:
        return sorted({result.split for result in self.results})

    @property
    def seeds(self) -> list[int]:
        return sorted({result.seed for result in self.results if result.seed is not None})

    def first(self, split: int) -> Result:
        """The job of the lowest seed."""
        return next(result for result in self.results if result.split == split)

    def measuring(self, key: str, split: int | None = None) -> list[Result]:
        """Its jobs that have this figure, on one split or on all."""
        return [r for r in self.results if key in r.figures and split in (None, r.split)]

    def values(self, key: str, split: int | None = None) -> list[float]:
        return [result.figures[key] for result in self.measuring(key, split)]

    def splits_with(self, key: str) -> list[int]:
        return sorted({result.split for result in self.measuring(key)})

    def seeds_with(self, key: str) -> list[int]:
        return sorted({result.seed for result in self.measuring(key) if result.seed is not None})

    def mean(self, key: str) -> float:
        """Each split counts alike, however many seeds it has."""
        return fmean(fmean(self.values(key, split)) for split in self.splits_with(key))


@dataclass(frozen=True, eq=False)
class Study:
    """The entries of one dataset under one protocol."""

    title: str
    entries: list[Entry]
    redefined: frozenset[str] = frozenset()  # users' metrics whose earlier figures are left out

    @property
    def results(self) -> list[Result]:
        return [result for entry in self.entries for result in entry.results]

    @cached_property
    def splits(self) -> list[int]:
        return sorted({result.split for result in self.results})

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({seed for entry in self.entries for seed in entry.seeds})

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Ours, and the users' own."""
        further = (each for result in self.results for each in result.further.values())
        return METRICS | {each.metric.key: each.metric for each in further}

    @property
    def is_smoke(self) -> bool:
        return any(result.parameters.get("preset") == "smoke" for result in self.results)

    @cached_property
    def judged(self) -> dict[str, pl.DataFrame]:
        """For each entry that rates and explains, all its jobs' rows with their verdicts."""
        unused = pl.exclude("user", "item", "reference", "feature", "^explanation_at_.$", VECTORS)
        return {
            entry.label: pl.concat(
                (
                    result.predictions().table.select(unused, split=result.split, seed=result.seed)
                    for result in entry.results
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
        if entry.splits == self.splits:
            return name
        return f"{name} ({describe_splits(entry.splits)} only)"


def describe_splits(splits: Sequence[int]) -> str:
    return f"split{'s' * (len(splits) > 1)} {', '.join(map(str, splits))}"


def describe_seeds(seeds: Sequence[int]) -> str:
    return describe_splits(seeds).replace("split", "seed")


def studies(results: Iterable[Result]) -> list[Study]:
    """Of two results with the same settings, split and seed, the later one stands."""
    groups: dict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.comparable_by].append(result)
    found = []
    for own in groups.values():
        namesakes = [
            other[0].conditions for other in groups.values() if other[0].dataset == own[0].dataset
        ]
        apart = _differences(own[0].conditions, namesakes, SCORING_CONDITIONS)
        own, redefined = with_latest_metrics(own)
        title = title_of(own) + (f" ({apart})" if apart else "")
        found.append(Study(title, _entries(own), redefined))
    return found


def with_latest_metrics(results: list[Result]) -> tuple[list[Result], frozenset[str]]:
    """A user's metric is another one after an edit, so its earlier figures are dropped."""
    latest = {key: each.code for result in results for key, each in result.further.items()}
    stale = [{k for k, each in r.further.items() if each.code != latest[k]} for r in results]
    return [
        replace(result, figures={k: v for k, v in result.figures.items() if k not in keys})
        for result, keys in zip(results, stale, strict=True)
    ], frozenset().union(*stale)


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
    jobs: dict[tuple[str, str], dict[tuple[int, int], Result]] = defaultdict(dict)
    for result in results:
        namesakes = [other.settings for other in results if other.model == result.model]
        keys = dict.fromkeys(key for other in namesakes for key in other)
        tuned = result.parameters.get("tuned")
        apart = _differences(result.settings, namesakes, keys) or ("tuned" if tuned else "")
        label = result.model + (f" ({apart})" if apart else "")
        jobs[result.model, label][result.split, result.seed or 0] = result
    entries = [Entry(*name, [own[job] for job in sorted(own)]) for name, own in jobs.items()]
    order = {name: number for number, name in enumerate(model_names())}
    return sorted(entries, key=lambda entry: order.get(entry.model, len(order)))


def _differences(
    own: Mapping[str, Any], all_of_them: Sequence[Mapping[str, Any]], keys: Iterable[str]
) -> str:
    differing = [key for key in keys if any(each.get(key) != own.get(key) for each in all_of_them)]
    return ", ".join(f"{key}={own.get(key)}" for key in differing)
