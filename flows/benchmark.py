"""The `cier` flow: load, validate, then for each split train, infer and score; then report."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from prefect import flow
from prefect.artifacts import create_link_artifact
from prefect.runtime import flow_run

from cier.coherence.sentiment import load_judge
from cier.data.sample import SAMPLE_NAME
from cier.data.sources import find_datasets, name_sources
from cier.job import Job
from cier.pretrained import loaded_revision
from cier.report.summary import Result, Table
from data_checks.results import Validation
from deployments.home import home
from deployments.presets import deepspeed_settings
from flows import tasks
from flows.display import clock
from flows.plan import Plan, make_plan
from flows.tasks import StoredDataset, announce
from flows.tracking import Run, Tracker, versions
from flows.worker import Worker


@dataclass(frozen=True)
class Report:
    results: list[Result]
    tables: list[Table]


@flow(name="cier", persist_result=False)
def benchmark(
    # Plain lists rather than optional ones make a simpler form in Prefect's UI. None is changed.
    datasets: list[str] = [],  # noqa: B006
    models: list[str] = [],  # noqa: B006
    splits: list[int] = [],  # noqa: B006
    preset: Literal["auto", "smoke", "small", "paper"] = "auto",
    seed: int = 0,
    overrides: dict[str, Any] = {},  # noqa: B006
) -> Report:
    """Train, run and score recommenders that predict a rating and explain it.

    Args:
        datasets: Dataset folders. Empty: every dataset in ./data, or else the synthetic sample.
        models: Model names. Empty: every model.
        splits: Split numbers. Empty: every split.
        preset: auto is paper where a GPU can hold it, and small otherwise.
        seed: Seeds the weights, the order of rows, the curriculum and the smoothing.
        overrides: Settings that replace the preset's, such as {"epochs": 2}.
    """
    plan = make_plan(models, preset, seed, overrides)
    sources = name_sources(datasets or find_datasets(Path("data")) or [SAMPLE_NAME])
    announce(
        f"Running {', '.join(plan.configs)} on {', '.join(sources)}. Preset: {plan.preset} "
        f"({plan.preset_reason}). Device: {plan.runtime.device}, {plan.runtime.precision}."
    )
    with closing(Worker(home("logs") / f"train-{flow_run.id}.log")) as worker:
        tracker = Tracker()
        tags = {"prefect_flow_run_id": str(flow_run.id), "prefect_flow_run": str(flow_run.name)}
        with tracker.run(f"{', '.join(sources)[:200]} · {plan.preset}", tags) as parent:
            create_link_artifact(parent.url, "Open in MLflow", "mlflow-run", "The MLflow run")
            announce(f"MLflow run {parent.id}: {parent.url}")
            return _Benchmark(plan, worker, tracker, parent).run(sources, splits)


@dataclass
class _Benchmark:
    plan: Plan
    worker: Worker
    tracker: Tracker
    parent: Run
    validations: dict[str, Validation] = field(default_factory=dict)

    def run(self, sources: dict[str, str], splits: Sequence[int]) -> Report:
        plan, splits = self.plan, sorted(set(splits))
        chosen = {
            "datasets": list(sources),
            "models": list(plan.configs),
            "splits": splits or "all",
        }
        self.parent.log_parameters(
            chosen | {"overrides": plan.overrides} | plan.shared_parameters() | versions()
        )
        datasets = [tasks.load(source, name) for name, source in sources.items()]
        for dataset in datasets:
            self.validations[dataset.name] = tasks.validate(dataset, splits, self.parent)
        announce("Loading the judge. A pretrained model is downloaded on its first use.")
        load_judge(plan.protocol.judge, plan.runtime.device)  # fails now rather than after training

        jobs = [
            (dataset, model, split)
            for dataset in datasets
            for model in plan.configs
            for split in splits or dataset.splits
        ]
        results: list[Result] = []
        started = time.monotonic()
        try:
            for done, (dataset, model, split) in enumerate(jobs):
                left = (time.monotonic() - started) / max(done, 1) * (len(jobs) - done)
                announce(
                    f"Job {done + 1} of {len(jobs)}: {model} on {dataset.label}, split {split}."
                    + (f" About {clock(left)} remaining in all." if done else "")
                )
                results.append(self._run_job(dataset, model, split))
        except Exception:
            if results:
                tasks.report(results, datasets, plan, self.parent)
                announce(f"{len(results)} of {len(jobs)} jobs finished, and are in MLflow.")
            raise
        return Report(results, tasks.report(results, datasets, plan, self.parent))

    def _run_job(self, dataset: StoredDataset, model: str, split: int) -> Result:
        plan, label = self.plan, f"{dataset.name} · {model} · split {split}"
        # A parameter is logged once, and training logs the revisions that it really loaded.
        settings = {
            key: value for key, value in plan.configs[model] if not key.endswith("_revision")
        }
        with self.tracker.run(label, {}, self.parent) as run:
            run.log_parameters(
                {"dataset": dataset.name, "model": model, "split": split}
                | {"data_fingerprint": dataset.fingerprint, "synthetic_data": dataset.synthetic}
                | {"judge_revision": loaded_revision(plan.protocol.judge)}
                | plan.shared_parameters()
                | settings
                | versions()
            )
            run.log_json("validation.json", self.validations[dataset.name].as_json())
            job = Job(
                dataset.folder,
                split,
                model,
                plan.configs[model],
                plan.protocol,
                plan.runtime,
                plan.seed,
                home("runs") / run.id,
                deepspeed_settings(),
            )
            saved = tasks.train(label, job, self.worker, run)
            predictions = tasks.infer(label, job, self.worker, run, wait_for=[saved])
            judge = load_judge(plan.protocol.judge, plan.runtime.device)
            metrics = tasks.score(label, predictions, judge, run)
            return Result(dataset.name, model, split, run.id, metrics, predictions)
