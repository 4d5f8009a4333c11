"""From a plan and its data to jobs, each with its name, its settings and its keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from cier.data.dataset import MANIFEST, SPLITS, Dataset, Part
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.files import staged
from cier.jobs.base import BaseJob
from cier.jobs.job import Job
from cier.jobs.outcome import Stage
from cier.jobs.study_job import StudyJob
from cier.models import FLOORS, label_of
from cier.models.base import ModelConfig
from cier.protocol import Protocol
from cier.sentiment.interactions import Interactions, StudyProtocol
from cier.settings.plan import Plan
from cier.settings.presets import deepspeed_settings
from cier.settings.study import StudyPlan


@dataclass
class StoredData:
    """A copy, so that a change to the source cannot reach a run that has begun."""

    name: str
    path: Path
    splits: list[int]
    parameters: dict[str, Any]
    validation: dict[str, Any] = field(default_factory=dict)  # what the data checks found

    def test_rows(self, protocol: Protocol) -> int:
        """Over the splits that will run."""
        parts = pl.read_parquet(self.path / SPLITS, glob=False).filter(part="test")["split"]
        counts = (int((parts == split).sum()) for split in self.splits)
        return sum(min(count, protocol.max_held_out_rows or count) for count in counts)


def store_dataset(source: str, name: str, copies: Path) -> StoredData:
    return store(load_dataset(source, with_reviews=True), name, copies)


def store(dataset: Dataset, name: str, copies: Path) -> StoredData:
    folder = copies / dataset.contents
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            dataset.save(folder)
    parameters = {"data_fingerprint": dataset.fingerprint, "synthetic_data": dataset.synthetic}
    parameters["data.copy"] = folder.name
    sizes = {f"data.{kind}": count for kind, count in dataset.sizes.items()}
    return StoredData(name, folder, dataset.split_numbers, parameters | sizes)


def store_interactions(
    data: Interactions, name: str, protocol: StudyProtocol, copies: Path
) -> StoredData:
    """The sentiment study's data. Its splits are its seeds, counted from 1."""
    path = copies / f"interactions-{data.fingerprint[:16]}.parquet"
    if not path.exists():
        with staged(path) as temporary:
            data.table.write_parquet(temporary)
    parameters = {"data_fingerprint": data.fingerprint, "data.records": len(data.table)}
    return StoredData(name, path, list(range(1, protocol.seeds + 1)), parameters)


def find_dataset(parameters: Mapping[str, Any], copies: Path) -> Path | None:
    """The copy that the job with these parameters read, if that folder has it.

    Copies with the same rows can differ in the rest. Runs of format 1 do not say which was theirs.
    """
    name = parameters.get("data.copy", f"{parameters['data_fingerprint'][:16]}*")
    return next((manifest.parent for manifest in sorted(copies.glob(f"{name}/{MANIFEST}"))), None)


@dataclass(frozen=True)
class Order:
    """A job that has no folder yet. Its keys are those of the code as it is now."""

    label: str
    job: BaseJob
    parameters: dict[str, Any]
    validation: dict[str, Any]
    keys: dict[Stage, str]
    checkpoint_key: str

    @classmethod
    def of(cls, job: BaseJob, data: StoredData, title: str, parameters: dict[str, Any]) -> Order:
        # The model first, since MLflow's list shows only the start of a name.
        split = f" · split {job.split}" if isinstance(job, Job) else ""
        label = f"{title} · seed {job.seed}{split} · {data.name}"
        own = {"dataset": data.name, "split": job.split, "seed": job.seed}
        own["model"] = label_of(job.model)
        keys = {stage: job.key(stage) for stage in job.stages}
        checkpoint_key = job.checkpoint_key() if "train" in keys else ""
        parameters = job.parameters() | data.parameters | parameters | own
        return cls(label, job, parameters, data.validation, keys, checkpoint_key)


def planned_job(plan: Plan, dataset: Path, split: int, model: str) -> Job:
    return Job(
        dataset=dataset,
        split=split,
        model=model,
        config=plan.configs[model],
        protocol=plan.protocol,
        runtime=plan.runtime,
        seed=plan.seed,
        metrics=plan.metrics,
        deepspeed_settings=deepspeed_settings(),
    )


def job_order(
    plan: Plan,
    data: StoredData,
    split: int,
    model: str,
    config: ModelConfig | None = None,
    part: Part = "test",
    tuned: Sequence[str] = (),
    tuned_by: str = "",
) -> Order:
    """A grid gives its own `config`, the settings that it `tuned`, and the metric that chooses."""
    config = config or plan.configs[model]
    job = replace(planned_job(plan, data.path, split, model), config=config, scored_part=part)
    title = f"{label_of(model)} (tuned)" if tuned else label_of(model)
    if part != "test":
        title = " ".join([label_of(model), *(f"{key}={getattr(config, key)}" for key in tuned)])
    role = {"tuned": " ".join(tuned), "tuned.by": tuned_by}
    return Order.of(job, data, title, plan.parameters() | role)


def benchmark_orders(plan: Plan, datasets: Sequence[StoredData]) -> list[Order]:
    """Split by split, so that a run that is cut short still has a whole table.

    Nothing in a floor is random, so it runs with the first seed alone.
    """
    return [
        job_order(replace(plan, seed=seed), data, split, model)
        for data in datasets
        for split in data.splits
        for seed in plan.seeds
        for model in plan.configs
        if seed == plan.seed or model not in FLOORS
    ]


def study_orders(plan: StudyPlan, data: StoredData, published: bool, study: str) -> list[Order]:
    """A classifier's seeds come together, since they share what its frozen layers computed."""
    return [
        Order.of(
            StudyJob(
                dataset=data.path,
                split=split,
                model=row,
                config=plan.classifiers.get(row),
                protocol=plan.protocol,
                als=plan.als,
                runtime=plan.runtime,
                seed=plan.seed + split - 1,
                deepspeed_settings=deepspeed_settings(),
                published=published,
            ),
            data,
            row,
            plan.parameters() | {"study": study},
        )
        for row in plan.rows
        for split in data.splits
    ]


def with_splits(data: StoredData, plan: Plan, asked: Sequence[int]) -> StoredData:
    """With only the splits that will run: those asked for, or else the preset's."""
    if missing := [split for split in asked if split not in data.splits]:
        raise UserError(
            f"{data.name} has no split {missing[0]}. Choose from: "
            f"{', '.join(map(str, data.splits))}."
        )
    usual = data.splits[:1] if plan.preset == "smoke" else data.splits
    return replace(data, splits=sorted(set(asked)) or usual)
