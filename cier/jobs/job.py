"""One model on one split of one dataset: train it, write its predictions, and score them.

Where several ranks share a stage, each makes the same call, and the first writes the files.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from pathlib import Path

import polars as pl
from pydantic import JsonValue

from cier.data.dataset import TITLES, Dataset, Part
from cier.data.predictions import PREDICTIONS
from cier.files import staged
from cier.jobs.base import BaseJob, unpinned
from cier.jobs.judging import judge_and_score, judges_of
from cier.jobs.keys import code_key, digest, functions_key, pretrained_key, settings_key
from cier.jobs.outcome import Outcome, Stage
from cier.jobs.predicting import predict_rows
from cier.jobs.rows import part_keys, part_rows
from cier.metrics.cost import INFERENCE_RATE
from cier.metrics.further import own_metrics
from cier.models import model_class, variant
from cier.models.base import UNSEEN, ModelConfig, Trainable
from cier.pretrained import Parts, loaded_revision, pretrained_parts
from cier.progress import Listener, ignore
from cier.protocol import Protocol
from cier.training import ranks
from cier.training.checkpoints import Checkpoints
from cier.training.fitting import fit_model
from cier.training.saved import SEEN, TrainedModel, rename_saved


@dataclass(kw_only=True)
class Job(BaseJob):
    """`dataset` is a folder written by `Dataset.save`, whose data checks have passed."""

    config: ModelConfig
    protocol: Protocol
    scored_part: Part = "test"
    metrics: tuple[str, ...] = ()  # asked for beside the usual ones
    # Kept from `train` for `infer`, so that the backbone loads once.
    _trained: TrainedModel | None = field(default=None, init=False, repr=False, compare=False)

    def train(self, listener: Listener = ignore) -> Outcome:
        dataset, runtime = Dataset.open(self.dataset), self.runtime.resolved()
        self._trained, measures = fit_model(
            self.model,
            self.config,
            part_rows(dataset, self.split, "train", self.protocol),
            part_rows(dataset, self.split, "validation", self.protocol),
            tokenizer=self.protocol.reference_tokenizer,
            max_tokens=self.protocol.max_tokens,
            seed=self.seed,
            runtime=runtime,
            deepspeed_settings=self.deepspeed_settings,
            checkpoints=Checkpoints(self.checkpoints, runtime.checkpoint_seconds),
            listener=listener,
        )
        if ranks.rank() == 0:
            with staged(self.folder_of("train")) as temporary:
                self._trained.save(temporary, final_place=self.folder_of("train"))
                _write_catalogue(self.dataset, temporary)
        parameters = self._training_parameters() | self._trained.model.provenance()
        if not isinstance(self._trained.model, Trainable):
            parameters |= {"engine": "none", "zero_stage": 0}
        return Outcome(measures=measures, parameters=parameters)

    def adopt(self, stage: Stage) -> None:
        if stage != "train":
            return
        rename_saved(
            self.folder_of("train"), self.model, self.config, self.protocol.reference_tokenizer
        )
        _write_catalogue(self.dataset, self.folder_of("train"))

    def infer(self, listener: Listener = ignore) -> Outcome:
        trained = self._trained or TrainedModel.open(self.folder_of("train"), self.runtime)
        protocol, part = self.protocol, self.scored_part
        rows = part_rows(Dataset.open(self.dataset), self.split, part, protocol)
        references = protocol.cut(rows["explanation"].to_list())
        table, rate = predict_rows(
            trained, rows, references, self.split, protocol.steerability_rows, listener
        )
        if ranks.rank() == 0:
            with staged(self.folder_of("infer") / PREDICTIONS) as temporary:
                table.write_parquet(temporary)
        pairs = trained.ids.pairs(rows["user"], rows["item"])
        unseen = int(((pairs.user_idx == UNSEEN) | (pairs.item_idx == UNSEEN)).sum())
        counts = {f"{part}_rows": len(rows), f"unseen_{part}_rows": unseen}
        return Outcome(measures=counts | {INFERENCE_RATE.key: rate})

    def score(self, listener: Listener = ignore) -> Outcome:
        metrics = judge_and_score(
            self.folder_of("infer") / PREDICTIONS,
            self.folder_of("score"),
            protocol=self.protocol,
            metrics=self.metrics,
            dataset=self.dataset,
            split=self.split,
            device=self.runtime.resolved().device,
            listener=listener,
        )
        return Outcome(measures=metrics)

    def key(self, stage: Stage) -> str:
        depends_on = {"train": self._train_key, "infer": self._infer_key, "score": self._score_key}
        return digest(functions_key(__name__, stage), depends_on[stage]())

    def _train_key(self) -> list[object]:
        kind, protocol = model_class(self.model), self.protocol
        rows = part_keys(self.dataset, self.split, protocol)
        unused = ["cier.decoding", "cier.inference"]
        return [
            code_key("cier.training.fitting", kind.__module__, without=unused),
            [variant(self.model).model, kind.__qualname__],
            settings_key(self.config, exclude=self.config.inference_only),
            [pretrained_key(protocol.reference_tokenizer), protocol.max_tokens],
            [rows["train"], rows["validation"]],
            self._training_key(),
        ]

    def _infer_key(self) -> list[object]:
        module, protocol = model_class(self.model).__module__, self.protocol
        rows = part_keys(self.dataset, self.split, protocol)[self.scored_part]
        return [
            code_key("cier.jobs.predicting", module, without=["cier.data.predictions"]),
            functions_key("cier.protocol", "cut", "_cut"),
            settings_key(self.config),
            [pretrained_key(protocol.reference_tokenizer), protocol.max_tokens],
            [self.scored_part, rows, self.split, protocol.steerability_rows],
            self.runtime.precision,
        ]

    def _score_key(self) -> list[object]:
        # Invented features are counted against every training row, whatever the cap.
        uncapped = self.protocol.model_copy(update={"max_training_rows": None})
        return [
            code_key("cier.jobs.judging", without=["cier.data.dataset"]),
            [pretrained_key(name) for name in judges_of(self.protocol, self.metrics)],
            [[each.code, each.metric] for each in own_metrics(self.metrics)],
            [part_keys(self.dataset, self.split, p)["train"] for p in (self.protocol, uncapped)],
        ]

    def pretrained(self) -> Parts:
        names = self.protocol.reference_tokenizer, *judges_of(self.protocol, self.metrics)
        return [*pretrained_parts(self.config), *((name, None) for name in names)]

    def parameters(self) -> dict[str, JsonValue]:
        return (
            unpinned(self.config)
            | self.protocol.model_dump(mode="json")
            | {"judge_revision": loaded_revision(self.protocol.judge)}
            | {"scored_part": self.scored_part, "metrics": list(self.metrics)}
        )


def _write_catalogue(dataset: Path, model: Path) -> None:
    """What a saved model's answers take from its dataset. The model itself reads none of it."""
    for name, content in _catalogue(dataset).items():
        if content is None:
            (model / name).unlink(missing_ok=True)
        elif not (model / name).exists() or (model / name).read_bytes() != content:
            with staged(model / name) as temporary:
                temporary.write_bytes(content)


@lru_cache(maxsize=1)  # a stored dataset never changes
def _catalogue(dataset: Path) -> dict[str, bytes | None]:
    opened = Dataset.open(dataset)
    opened.reviewed.write_parquet(seen := BytesIO())
    pl.DataFrame(list(opened.titles.items()), ["item", "title"], orient="row").write_parquet(
        titles := BytesIO()
    )
    return {SEEN: seen.getvalue(), TITLES: titles.getvalue() if opened.titles else None}
