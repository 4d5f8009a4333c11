"""A model trained on every row, as a benchmark's job was on its split. It has no test figures."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from cier.data.dataset import Dataset, split_part
from cier.errors import UserError
from cier.jobs.job import Job
from cier.jobs.orders import Order, StoredData, find_dataset, store
from cier.jobs.outcome import Stage
from cier.models import label_of
from cier.models.base import ModelConfig, TrainingConfig
from cier.protocol import protocol_of
from cier.settings.presets import deepspeed_settings
from cier.training.runtime import Runtime

# The loop needs some rows to report a loss on. They are trained on too, and choose nothing.
_WATCHED_ROWS = 32


@dataclass(kw_only=True)
class FinalJob(Job):
    @property
    def stages(self) -> tuple[Stage, ...]:
        return ("train",)


def check_repeatable(model: str, config: ModelConfig) -> None:
    """Refuses a training that took more from the validation rows than one number of epochs."""
    if isinstance(config, TrainingConfig) and (config.stages > 1 or config.setback_decay < 1):
        raise UserError(
            f"{label_of(model)} changes its stage or its learning rate by the validation rows, and "
            "a final model has none. Use `cier name` on the benchmark's own model."
        )


def final_order(
    model: str,
    config: ModelConfig,
    chosen: dict[str, Any],
    best_epoch: int | None,
    runtime: Runtime,
    datasets: Path,
) -> Order:
    """`chosen` are the parameters of the job whose settings and number of epochs it takes."""
    if not (copy := find_dataset(chosen, datasets)):
        raise UserError(f"{datasets} no longer has {chosen['dataset']}. Run the benchmark again.")
    data = _with_every_row_for_training(copy, chosen["dataset"], datasets)
    if isinstance(config, TrainingConfig) and best_epoch:
        config = config.model_copy(update={"epochs": best_epoch, "min_steps": 0, "patience": None})
    job = FinalJob(
        dataset=data.path,
        split=1,
        model=model,
        config=config,
        protocol=protocol_of(chosen | {"max_training_rows": None}),
        runtime=runtime,
        seed=chosen["seed"],
        deepspeed_settings=deepspeed_settings(),
    )
    about = {key: chosen[key] for key in ("preset", "overrides", "settings_from")} | {"final": True}
    order = Order.of(job, data, "", about)
    label = f"{order.parameters['model']} · all rows, no test figures · {data.name}"
    return replace(order, label=label)


def _with_every_row_for_training(copy: Path, name: str, datasets: Path) -> StoredData:
    dataset = Dataset.open(copy, with_reviews=True)
    rows = list(range(len(dataset.records)))
    parts = split_part(1, "train", rows), split_part(1, "validation", rows[:_WATCHED_ROWS])
    return store(replace(dataset, splits=pl.concat(parts)), name, datasets)
