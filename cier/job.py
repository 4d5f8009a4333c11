"""One model on one split of one dataset: train it, then write its predictions.

Where several ranks share a job, each makes the same calls, and the first writes the files.
"""

import random
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import torch

from cier.data.dataset import Dataset, Part
from cier.data.predictions import FORCED_COLUMNS
from cier.errors import UserError
from cier.files import staged
from cier.inference import predict_together
from cier.models import model_class
from cier.models.base import UNSEEN, Dimensions, Examples, ModelConfig, Trainable
from cier.pretrained import LOCAL, load_tokenizer, loaded_revision
from cier.progress import Listener, ignore
from cier.protocol import Protocol
from cier.training import ranks
from cier.training.checkpoints import Checkpoints
from cier.training.engines import import_engine, open_engine
from cier.training.runtime import Runtime
from cier.training.saved import SEEN, KnownIds, TrainedModel
from cier.training.stages import fit_stages


@dataclass(frozen=True)
class Outcome:
    """What a stage wrote, what it measured, and the pretrained parts that it used."""

    path: Path
    measures: dict[str, float]
    provenance: dict[str, str] = field(default_factory=dict)


@dataclass
class Job:
    dataset: Path  # a folder written by `Dataset.save`, whose data checks have passed
    split: int
    model: str
    config: ModelConfig
    protocol: Protocol
    runtime: Runtime
    seed: int
    folder: Path
    deepspeed_settings: dict[str, Any] = field(default_factory=dict)
    # A saved model that differs from this one only in settings that leave the weights alone.
    weights_from: Path | None = None
    scored_part: Part = "test"
    checkpoints: Path | None = None  # a folder for this training alone
    # Kept from `train` for `infer`, so that the backbone loads once.
    _trained: TrainedModel | None = field(default=None, init=False, repr=False, compare=False)

    def train(self, listener: Listener = ignore) -> Outcome:
        runtime = self.runtime.resolved()
        measures: dict[str, float] = {}
        if self.weights_from:
            source = TrainedModel.open(self.weights_from, runtime, like=self.config)
            self._trained = replace(source, name=self.model)
        else:
            self._trained, measures = self._fit(runtime, listener)
        if ranks.rank() == 0:
            with staged(self.folder / "model") as temporary:
                self._trained.save(temporary)
                Dataset.open(self.dataset).reviewed.write_parquet(temporary / SEEN)
        return Outcome(self.folder / "model", measures, self._trained.model.provenance())

    def infer(self, listener: Listener = ignore) -> Outcome:
        trained = self._trained or TrainedModel.open(self.folder / "model", self.runtime)
        rows = self._rows(Dataset.open(self.dataset), self.scored_part)
        started = time.perf_counter()
        trained.model.prepare_inference()
        pairs = trained.ids.pairs(rows["user"], rows["item"])
        ratings, explanations = predict_together(trained.model, pairs, listener)
        seconds = time.perf_counter() - started
        if not ratings and not explanations:
            raise UserError(f"{self.model} gave neither ratings nor explanations.")
        table = rows.select(
            "user",
            "item",
            "rating",
            pl.Series("predicted_rating", ratings or [None] * len(rows), pl.Float64),
            pl.Series("reference", self.protocol.cut(rows["explanation"].to_list())),
            pl.Series("explanation", explanations or [None] * len(rows), pl.String),
            "feature",
        )
        if trained.model.takes_rating:
            table = table.with_columns(self._at_forced_ratings(trained, rows, listener))
        path = self.folder / "predictions.parquet"
        if ranks.rank() == 0:
            with staged(path) as temporary:
                table.write_parquet(temporary)
        measures = {
            f"{self.scored_part}_rows": len(rows),
            f"unseen_{self.scored_part}_rows": sum(_is_unseen(rows, trained.ids)),
            "inference_rows_per_second": len(rows) / seconds,
        }
        return Outcome(path, measures)

    def _fit(self, runtime: Runtime, listener: Listener) -> tuple[TrainedModel, dict[str, float]]:
        tokenizer = self.protocol.reference_tokenizer
        load_tokenizer(tokenizer)  # fail now, not after training
        revision = loaded_revision(tokenizer)
        dataset = Dataset.open(self.dataset)
        rows = self._rows(dataset, "train")
        ids = KnownIds(rows["user"], rows["item"])
        training, validation = examples(rows, ids), examples(self._rows(dataset, "validation"), ids)
        dimensions = Dimensions(
            users=len(ids.users),
            items=len(ids.items),
            max_tokens=self.protocol.max_tokens,
            tokenizer=tokenizer,
            tokenizer_revision=None if revision == LOCAL else revision,
        )
        load_tokenizer(tokenizer, dimensions.tokenizer_revision)
        kind = model_class(self.model)
        torch.manual_seed(self.seed)
        started = time.perf_counter()
        facts = kind.survey(self.config, dimensions, training, runtime.device)
        seconds = time.perf_counter() - started
        model = kind(self.config, dimensions, facts, runtime.dtype).to(runtime.device)
        measures: dict[str, float] = {"training_rows": len(rows)}
        checkpoints = Checkpoints(self.checkpoints, runtime.checkpoint_seconds)
        if isinstance(model, Trainable):
            if ranks.rank():
                torch.manual_seed(self.seed + ranks.rank())  # the same weights, but other dropout
            import_engine(runtime)
            engine = partial(open_engine, model, runtime, self.deepspeed_settings)
            started = time.perf_counter()
            options = self.seed, listener, runtime.accumulation_steps, checkpoints
            measures |= asdict(fit_stages(model, engine, training, validation, *options))
            seconds += time.perf_counter() - started
        return TrainedModel(self.model, model, ids, runtime.precision), measures | checkpoints.cost(
            seconds
        )

    def _at_forced_ratings(
        self, trained: TrainedModel, rows: pl.DataFrame, listener: Listener
    ) -> Iterator[pl.Series]:
        """What the model writes when told the rating, for the same sample in every job."""
        count = min(len(rows), self.protocol.steerability_rows)
        sample = sorted(random.Random(self.split).sample(range(len(rows)), count))
        pairs = trained.ids.pairs(rows[sample, "user"], rows[sample, "item"])
        for rating, name in FORCED_COLUMNS.items():
            forced = torch.full((count,), float(rating))
            _, texts = predict_together(trained.model, pairs, listener, forced)
            yield pl.Series(name, [None] * len(rows), pl.String).scatter(sample, texts)

    def _rows(self, dataset: Dataset, part: Part) -> pl.DataFrame:
        rows = dataset.part(self.split, part).with_columns(
            pl.col("explanation", "feature").str.strip_chars()
        )
        protocol = self.protocol
        cap = protocol.max_training_rows if part == "train" else protocol.max_held_out_rows
        if cap is None or cap >= len(rows):
            return rows
        # Not the run's seed: runs that differ in it are still scored on the same rows.
        order = random.Random(self.split).sample(range(len(rows)), len(rows))
        if part != "train" and protocol.max_training_rows is not None:
            # The cap on training leaves out most users and items. Prefer rows of those it kept.
            training = self._rows(dataset, "train")
            unseen = _is_unseen(rows, KnownIds(training["user"], training["item"]))
            order.sort(key=unseen.__getitem__)
        return rows[sorted(order[:cap])]


def _is_unseen(rows: pl.DataFrame, ids: KnownIds) -> list[bool]:
    pairs = ids.pairs(rows["user"], rows["item"])
    return ((pairs.user_idx == UNSEEN) | (pairs.item_idx == UNSEEN)).tolist()


def examples(rows: pl.DataFrame, ids: KnownIds) -> Examples:
    return Examples(
        ids.pairs(rows["user"], rows["item"]),
        torch.tensor(rows["rating"].to_list(), dtype=torch.float32),
        rows["explanation"].to_list(),
        rows["feature"].to_list(),
    )
