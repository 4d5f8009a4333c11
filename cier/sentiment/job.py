"""A classifier on one seed of the study: train it, then read the hidden ratings."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import torch

from cier.errors import UserError
from cier.files import staged
from cier.job import Outcome
from cier.metrics.classes import class_metrics, majority_metrics
from cier.progress import Listener, ignore
from cier.sentiment.classifier import ClassifierConfig, RatingClassifier
from cier.sentiment.interactions import Role, StudyProtocol, roles_of
from cier.training.checkpoints import Checkpoints
from cier.training.engines import import_engine
from cier.training.runtime import Runtime


def dealt(interactions: Path, protocol: StudyProtocol, seed: int) -> pl.DataFrame:
    table = pl.read_parquet(interactions, glob=False)
    return table.with_columns(role=roles_of(table["group"].to_numpy(), protocol, seed))


@dataclass
class ClassifierJob:
    interactions: Path
    config: ClassifierConfig
    protocol: StudyProtocol
    runtime: Runtime
    seed: int
    folder: Path
    deepspeed_settings: dict[str, Any] = field(default_factory=dict)
    published: bool = False  # also measure accuracy as the paper did
    checkpoints: Path | None = None  # a folder for this training alone

    def train(self, listener: Listener = ignore) -> Outcome:
        """Writes `filled.parquet`: the hidden rows, each with its `row` and `predicted_rating`."""
        rows = dealt(self.interactions, self.protocol, self.seed).with_row_index("row")
        rows = rows.filter(pl.col("reading").is_not_null(), pl.col("role") != Role.TEST)
        kept, validation, hidden = (
            rows.filter(role=role) for role in (Role.KEPT, Role.VALIDATION, Role.HIDDEN)
        )
        if not (len(kept) and len(validation) and len(hidden)):
            raise UserError("Too few reviews have text to train a classifier and measure it.")
        torch.manual_seed(self.seed)
        classifier = RatingClassifier(self.config)
        import_engine(self.runtime)
        started = time.perf_counter()
        checkpoints = Checkpoints(self.checkpoints, self.runtime.checkpoint_seconds)
        fit = classifier.learn(
            (kept["reading"].to_list(), kept["rating"].to_list()),
            (validation["reading"].to_list(), validation["rating"].to_list()),
            self.runtime,
            self.seed,
            self.deepspeed_settings,
            listener,
            checkpoints,
        )
        measures = asdict(fit) | checkpoints.cost(time.perf_counter() - started)

        asked = rows if self.published else hidden
        predicted = classifier.classify(asked["reading"].to_list(), listener)
        asked = asked.with_columns(predicted_rating=pl.Series(predicted))
        hidden = asked.filter(role=Role.HIDDEN)
        for prefix, part in {
            "": hidden,
            **({"published_": asked} if self.published else {}),
        }.items():
            metrics = class_metrics(part["rating"], part["predicted_rating"])
            metrics |= majority_metrics(kept["rating"], part["rating"])
            measures |= {prefix + key: value for key, value in metrics.items()}
        path = self.folder / "filled.parquet"
        with staged(path) as temporary:
            hidden["row", "user", "item", "rating", "predicted_rating"].write_parquet(temporary)
        return Outcome(path, measures | {"training_rows": len(kept)}, classifier.provenance())
