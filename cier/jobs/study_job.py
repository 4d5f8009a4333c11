"""One row of the sentiment study on one seed: train its classifier, if it has one, then ALS."""

import time
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl
import torch
from pydantic import JsonValue

from cier.errors import UserError
from cier.files import staged
from cier.jobs.base import BaseJob, unpinned
from cier.jobs.keys import code_key, digest, functions_key, rows_key, settings_key
from cier.jobs.outcome import Outcome, Stage
from cier.metrics.classes import class_metrics, majority_metrics
from cier.pretrained import Parts, pretrained_parts
from cier.progress import Listener, ignore
from cier.sentiment.classifier import ClassifierConfig, RatingClassifier
from cier.sentiment.interactions import Role, StudyProtocol, roles_of
from cier.sentiment.recommenders import AlsConfig, Trial, open_solver, recommend
from cier.training.checkpoints import Checkpoints
from cier.training.engines import import_engine

# All but the test rows, each with its `row` and `predicted_rating`.
FILLED = "filled.parquet"


def dealt(interactions: Path, protocol: StudyProtocol, seed: int) -> pl.DataFrame:
    """The interactions, each with its role under this seed."""
    table = pl.read_parquet(interactions, glob=False)
    return table.with_columns(role=roles_of(table["group"].to_numpy(), protocol, seed))


@dataclass(kw_only=True)
class StudyJob(BaseJob):
    """`dataset` is a Parquet file of `Interactions.table`, and `split` counts the seeds from 1."""

    config: ClassifierConfig | None  # the baseline and the controls have no classifier
    protocol: StudyProtocol
    als: AlsConfig
    published: bool = False  # also measure on training rows, as the paper did

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ("train", "score") if self.config else ("score",)

    def train(self, listener: Listener = ignore) -> Outcome:
        assert self.config
        rows = self._readable_rows()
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

        # Not only the hidden rows, so that asking for the published figures trains nothing.
        predicted = pl.Series(classifier.classify(rows["reading"].to_list(), listener))
        table = rows.select(
            "row", "user", "item", "rating", predicted_rating=predicted, role="role"
        )
        with staged(self.folder_of("train") / FILLED) as temporary:
            table.write_parquet(temporary)
        parameters = self._training_parameters() | classifier.provenance()
        return Outcome(measures=measures | {"training_rows": len(kept)}, parameters=parameters)

    def score(self, listener: Listener = ignore) -> Outcome:
        hidden = None
        measures: dict[str, float] = {}
        if self.config:
            asked = pl.read_parquet(self.folder_of("train") / FILLED, glob=False)
            hidden, kept = (
                asked.filter(role=Role.HIDDEN),
                self._readable_rows().filter(role=Role.KEPT),
            )
            parts = {"": hidden, "published_": asked} if self.published else {"": hidden}
            for prefix, part in parts.items():
                metrics = class_metrics(part["rating"], part["predicted_rating"])
                metrics |= majority_metrics(kept["rating"], part["rating"])
                measures |= {prefix + key: value for key, value in metrics.items()}
        trial = Trial.of(dealt(self.dataset, self.protocol, self.seed), self.seed)
        with open_solver(self.als) as solver:
            measures |= recommend(
                self.model, trial, hidden, self.als, solver, self.published, listener
            )
        return Outcome(measures=measures)

    def key(self, stage: Stage) -> str:
        rows = _dealt_key(self.dataset, self.protocol, self.seed)
        own = functions_key(__name__, stage, "_readable_rows")
        if stage == "score":
            code = code_key("cier.sentiment.recommenders", "cier.metrics.classes")
            return digest(
                code, own, rows, self.seed, self.model, settings_key(self.als), self.published
            )
        assert self.config
        code = code_key("cier.sentiment.classifier", without=["cier.decoding"])
        return digest(code, own, rows, settings_key(self.config), self._training_key())

    def pretrained(self) -> Parts:
        return pretrained_parts(self.config) if self.config else []

    def parameters(self) -> dict[str, JsonValue]:
        als = self.als.model_dump(mode="json") | {"published": list(self.als.published)}
        als["engine"] = "spark" if self.als.master else "in process"
        own: dict[str, Any] = {f"als.{key}": value for key, value in als.items()} | dict(
            self.protocol
        )
        if self.config:
            own |= unpinned(self.config)
        return own

    def _readable_rows(self) -> pl.DataFrame:
        rows = dealt(self.dataset, self.protocol, self.seed).with_row_index("row")
        return rows.filter(pl.col("reading").is_not_null(), pl.col("role") != Role.TEST)


@lru_cache(maxsize=256)  # stored interactions never change
def _dealt_key(interactions: Path, protocol: StudyProtocol, seed: int) -> str:
    return rows_key(dealt(interactions, protocol, seed))
