"""One model on one split of one dataset: train it, then write its predictions."""

import random
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
import torch

from cier.data.dataset import Dataset, Part
from cier.files import staged
from cier.models import model_class
from cier.models.base import UNSEEN, Dimensions, Examples, ModelConfig
from cier.pretrained import cut_texts, load_tokenizer
from cier.progress import Listener, ignore
from cier.protocol import Protocol
from cier.training.engines import open_engine
from cier.training.loop import fit
from cier.training.runtime import Runtime
from cier.training.saved import KnownIds, TrainedModel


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
    # Kept from `train` for `infer`, so that the backbone loads once.
    _trained: TrainedModel | None = field(default=None, init=False, repr=False, compare=False)

    def train(self, listener: Listener = ignore) -> Outcome:
        load_tokenizer(self.protocol.reference_tokenizer)  # fail now, not after training
        dataset = Dataset.open(self.dataset)
        training, validation = self._rows(dataset, "train"), self._rows(dataset, "validation")
        ids = KnownIds(training["user"], training["item"])
        dimensions = Dimensions(
            users=len(ids.users), items=len(ids.items), max_tokens=self.protocol.max_tokens
        )
        runtime = self.runtime.resolved()
        torch.manual_seed(self.seed)
        model = model_class(self.model)(self.config, dimensions, runtime.dtype).to(runtime.device)
        with open_engine(model, runtime, self.deepspeed_settings) as engine:
            started = time.perf_counter()
            parts = examples(training, ids), examples(validation, ids)
            result = fit(model, engine, *parts, self.seed, listener)
            seconds = time.perf_counter() - started
        self._trained = TrainedModel(self.model, model, ids)
        self._trained.save(self.folder / "model")
        measures = {**asdict(result), "training_rows": len(training), "training_seconds": seconds}
        return Outcome(self.folder / "model", measures, model.provenance())

    def infer(self, listener: Listener = ignore) -> Outcome:
        trained = self._trained or TrainedModel.open(self.folder / "model", self.runtime)
        test = self._rows(Dataset.open(self.dataset), "test")
        started = time.perf_counter()
        ratings, explanations = trained.predict(test["user"], test["item"], listener)
        seconds = time.perf_counter() - started
        references = cut_texts(
            load_tokenizer(self.protocol.reference_tokenizer),
            test["explanation"].to_list(),
            self.protocol.max_tokens,
        )
        table = test.select(
            "user",
            "item",
            "rating",
            pl.Series("predicted_rating", ratings),
            pl.Series("reference", references),
            pl.Series("explanation", explanations),
            "feature",
        )
        path = self.folder / "predictions.parquet"
        with staged(path) as temporary:
            table.write_parquet(temporary)
        measures = {
            "test_rows": len(test),
            "unseen_test_rows": sum(_is_unseen(test, trained.ids)),
            "inference_rows_per_second": len(test) / seconds,
        }
        return Outcome(path, measures)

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
