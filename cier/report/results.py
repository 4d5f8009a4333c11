"""A finished job: its figures, its settings, and the files that a report reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from cier.coherence.labels import LABEL_METRICS, label_metrics
from cier.data.dataset import TITLES
from cier.data.predictions import HUMAN_LABELS, LLM_LABELS, PREDICTIONS, VERDICTS, Predictions
from cier.files import RESULT, read_manifest, write_json
from cier.metrics.catalogue import PREDICTION_METRICS, keys_of
from cier.metrics.further import FURTHER, Measured, read_further
from cier.metrics.history import BY_HISTORY
from cier.metrics.top_ten import LISTS
from cier.models import FLOORS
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
