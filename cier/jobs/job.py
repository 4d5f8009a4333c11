"""One model on one split of one dataset: train it, write its predictions, and score them.

Where several ranks share a stage, each makes the same call, and the first writes the files.
"""

from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from cier.data.dataset import Dataset, Part, optional_table
from cier.data.predictions import PREDICTIONS
from cier.files import staged
from cier.jobs.base import BaseJob, unpinned
from cier.jobs.catalogue import write_catalogue
from cier.jobs.judging import judge_and_score, judges_of
from cier.jobs.keys import code_key, digest, functions_key, pretrained_key, settings_key
from cier.jobs.outcome import Outcome, Stage
from cier.jobs.predicting import predict_rows
from cier.jobs.ranking import ranked_lists, ranking_key
from cier.jobs.rows import part_keys, part_rows, tables_key, training_inputs
from cier.metrics.cost import INFERENCE_RATE
from cier.metrics.further import own_metrics
from cier.metrics.top_ten import LISTS, list_metrics
from cier.models import is_address, label_of, model_class, reads_tables, variant
from cier.models.base import UNSEEN, ModelConfig, Trainable
from cier.pretrained import Parts, loaded_revision, pretrained_parts
from cier.progress import Listener, ignore
from cier.protocol import Protocol
from cier.training import ranks
from cier.training.checkpoints import Checkpoints
from cier.training.fitting import fit_model
from cier.training.saved import TrainedModel, rename_saved


@dataclass(kw_only=True)
class Job(BaseJob):
    """`dataset` is a folder written by `Dataset.save`, whose data checks have passed."""

    config: ModelConfig
    protocol: Protocol
    scored_part: Part = "test"
    metrics: tuple[str, ...] = ()  # asked for beside the usual ones
    # Kept from `train` for `infer`, so that the backbone loads once.
    _trained: TrainedModel | None = field(default=None, init=False, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        """The settings' class may be in a user's file, which another process has yet to run."""
        return vars(self) | ({"config": dict(self.config)} if is_address(self.model) else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if is_address(self.model):
            self.config = type(model_class(self.model).presets["paper"])(**state["config"])

    def train(self, listener: Listener = ignore) -> Outcome:
        runtime = self.runtime.resolved()
        inputs = training_inputs(self.dataset, self.split, self.protocol, reads_tables(self.model))
        self._trained, measures = fit_model(
            self.model,
            self.config,
            inputs.training,
            inputs.validation,
            items=inputs.items,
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
                write_catalogue(temporary, self.dataset, self.split, self.protocol)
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
        write_catalogue(self.folder_of("train"), self.dataset, self.split, self.protocol)

    def trained(self) -> TrainedModel:
        return self._trained or TrainedModel.open(self.folder_of("train"), self.runtime, self.model)

    def infer(self, listener: Listener = ignore) -> Outcome:
        trained = self.trained()
        protocol, part = self.protocol, self.scored_part
        rows = part_rows(Dataset.open(self.dataset), self.split, part, protocol)
        references = protocol.cut(rows["explanation"].to_list())
        table, rate = predict_rows(
            trained, rows, references, self.split, protocol.steerability_rows, listener
        )
        tables = {PREDICTIONS: table}
        ranks_items = trained.model.ranks_by_popularity or not table["predicted_rating"].has_nulls()
        if part == "test" and ranks_items and trained.model.rating_cost != "high":
            tables[LISTS] = ranked_lists(trained, self.dataset, self.split, protocol, listener)
        if ranks.rank() == 0:
            for name, each in tables.items():
                with staged(self.folder_of("infer") / name) as temporary:
                    each.write_parquet(temporary)
        pairs = trained.ids.pairs(rows["user"], rows["item"])
        unseen = int(((pairs.user_idx == UNSEEN) | (pairs.item_idx == UNSEEN)).sum())
        counts = {f"{part}_rows": len(rows), f"unseen_{part}_rows": unseen}
        return Outcome(measures=counts | {INFERENCE_RATE.key: rate})

    def score(self, listener: Listener = ignore) -> Outcome:
        lists = optional_table(self.folder_of("infer") / LISTS)
        of_lists = {} if lists is None else list_metrics(lists)
        if model_class(self.model).ranks_by_popularity:
            return Outcome(measures=of_lists)
        metrics = judge_and_score(
            self.folder_of("infer") / PREDICTIONS,
            self.folder_of("score"),
            protocol=self.protocol,
            metrics=self.metrics,
            dataset=self.dataset,
            split=self.split,
            device=self.runtime.resolved().device,
            listener=listener,
            memo=self.memo,
        )
        return Outcome(measures=metrics | of_lists)

    def key(self, stage: Stage) -> str:
        depends_on = {"train": self._train_key, "infer": self._infer_key, "score": self._score_key}
        return digest(functions_key(__name__, stage), depends_on[stage]())

    def _train_key(self) -> list[object]:
        kind, protocol = model_class(self.model), self.protocol
        rows = part_keys(self.dataset, self.split, protocol)
        unused = ["cier.decoding", "cier.inference"]
        return [
            code_key("cier.training.fitting", kind.__module__, without=unused),
            [label_of(variant(self.model).model), kind.__qualname__],
            settings_key(self.config, exclude=self.config.inference_only),
            [pretrained_key(protocol.reference_tokenizer), protocol.max_tokens],
            [rows["train"], rows["validation"]],
            reads_tables(self.model) and tables_key(self.dataset, self.split, protocol),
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
            self.scored_part == "test" and ranking_key(self.dataset, self.split, protocol),
        ]

    def _score_key(self) -> list[object]:
        # Invented features are counted against every training row, whatever the cap.
        uncapped = self.protocol.model_copy(update={"max_training_rows": None})
        return [
            code_key("cier.jobs.judging", without=["cier.data.dataset"]),
            code_key("cier.metrics.top_ten"),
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
