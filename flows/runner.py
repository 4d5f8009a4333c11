"""What every flow that trains is made of: a worker, a parent run, checked datasets, and jobs."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from prefect.runtime import flow_run

from cier.coherence.calibrated import load_tone_reader
from cier.coherence.llm_settings import LlmSettings
from cier.coherence.sentiment import load_judge
from cier.data.dataset import Part
from cier.data.sample import SAMPLE_NAME
from cier.data.sources import find_datasets, name_sources
from cier.errors import UserError
from cier.job import Job, Outcome
from cier.models import model_class
from cier.models.base import ModelConfig, Trainable
from cier.pretrained import loaded_revision
from cier.report.build import Report
from cier.training.loop import Fit
from data_checks.results import Validation
from deployments.home import home
from deployments.presets import deepspeed_settings
from flows import tasks
from flows.display import announce
from flows.errors import JobsFailed
from flows.finished import REUSED, finished_job, jobs_of, mark_as_latest
from flows.job_keys import files_of, job_key
from flows.labelling import ask_llm
from flows.plan import Plan
from flows.reporting import parent_run, publish
from flows.tasks import StoredDataset
from flows.tracking import Run, Tracker, versions
from flows.worker import Worker

_COST = (
    "training_rows",
    "training_seconds",
    "peak_memory_gb",
    "peak_gpu_memory_gb",
    *(each.name for each in fields(Fit)),
)


class _Weights(NamedTuple):
    run_id: str
    training: Outcome


def _same_weights(dataset: Path, split: int, model: str, config: ModelConfig) -> tuple[object, ...]:
    return dataset, split, model_class(model), config.model_dump_json(exclude=config.inference_only)


@contextmanager
def open_runner(
    plan: Plan, datasets: Sequence[str], splits: Sequence[int], parameters: Mapping[str, Any]
) -> Iterator["Runner"]:
    sources = name_sources(datasets or find_datasets(Path("data")) or [SAMPLE_NAME])
    announce(
        f"Running {', '.join(plan.configs)} on {', '.join(sources)}. Preset: {plan.preset} "
        f"({plan.preset_reason}). Device: {plan.runtime.device}, {plan.runtime.precision}."
    )
    files = {model: files_of(plan, model) for model in plan.configs}
    with closing(Worker(home("logs") / f"train-{flow_run.id}.log", plan.runtime)) as worker:
        tracker = Tracker()
        with parent_run(tracker, f"{', '.join(sources)[:200]} · {plan.preset}") as parent:
            chosen = {"datasets": list(sources), "models": plan.asked, "splits": splits or "all"}
            parent.log_parameters(chosen | plan.shared_parameters() | versions() | dict(parameters))
            runner = Runner(plan, worker, tracker, parent, sources, files)
            runner.prepare(sorted(set(splits)))
            yield runner


@dataclass
class Runner:
    plan: Plan
    worker: Worker
    tracker: Tracker
    parent: Run
    sources: Mapping[str, str]
    files: Mapping[str, str]  # of each model, as they were before the worker read them
    splits: list[tuple[StoredDataset, int]] = field(default_factory=list)
    _validations: dict[str, Validation] = field(default_factory=dict)
    _trained: dict[tuple[object, ...], _Weights] = field(default_factory=dict)
    _failures: list[str] = field(default_factory=list)

    def prepare(self, splits: Sequence[int]) -> None:
        """Everything that can fail for all jobs alike, before any of them trains."""
        for dataset in [tasks.load(source, name) for name, source in self.sources.items()]:
            self._validations[dataset.name] = tasks.validate(dataset, splits, self.parent)
            self.splits += [(dataset, n) for n in self.plan.splits_of(dataset.splits, splits)]
        announce("Loading the judges. A pretrained model is downloaded on its first use.")
        load_judge(self.plan.protocol.judge, self.plan.runtime.device)
        if self.plan.protocol.calibrated_judge:
            load_tone_reader(self.plan.runtime.device)

    def reuse(self, dataset: StoredDataset, split: int, model: str) -> str | None:
        """The id of a finished job with the same key, which becomes one of this run's."""
        earlier = finished_job(self.tracker, self._key(dataset, split, model))
        if earlier is None:
            return None
        run_id = str(earlier.info.run_id)
        self.parent.set_tags({REUSED + run_id: earlier.info.run_name})
        if (saved := home("runs") / run_id / "model").exists():
            cost = {key: value for key, value in earlier.data.metrics.items() if key in _COST}
            weights = _same_weights(dataset.folder, split, model, self.plan.configs[model])
            self._trained.setdefault(weights, _Weights(run_id, Outcome(saved, cost)))
        return run_id

    def run(
        self,
        dataset: StoredDataset,
        split: int,
        model: str,
        config: ModelConfig,
        part: Part = "test",
        tuned: Sequence[str] = (),
        tuned_by: str = "",
    ) -> dict[str, float] | None:
        """A job's metrics, or None if it failed: the other jobs go on."""
        label = f"{dataset.name} · {model} · split {split}"
        if part != "test":
            label += " · " + ", ".join(f"{key}={getattr(config, key)}" for key in tuned)
        try:
            with self.tracker.run(label, {}, self.parent) as run:
                run.log_parameters(self._parameters(dataset, split, model, config))
                run.log_parameters(
                    {"scored_part": part, "tuned": " ".join(tuned), "tuned.by": tuned_by}
                )
                run.log_json("validation.json", self._validations[dataset.name].as_json())
                job = Job(
                    dataset.folder,
                    split,
                    model,
                    config,
                    self.plan.protocol,
                    self.plan.runtime,
                    self.plan.seed,
                    home("runs") / run.id,
                    deepspeed_settings(),
                    scored_part=part,
                )
                metrics = self._run_stages(label, job, run)
                # After an edit in mid-run, nobody knows which version the job ran.
                if not tuned and files_of(self.plan, model) == self.files[model]:
                    run.log_parameters({"job_key": self._key(dataset, split, model)})
                return metrics
        except Exception as error:
            self._fail(f"{label}: {error}")
            return None

    def ask_llm(self, settings: LlmSettings) -> None:
        """A failure here still leaves the report of the jobs."""
        try:
            ask_llm(
                jobs_of(self.tracker, [self.parent.id]).results, settings, self.tracker, self.parent
            )
        except UserError as error:
            again = shlex.join(["cier", "report", self.parent.id, *settings.as_options()])
            self._fail(f"LLM judge: {error} `{again}` does so without training.")

    def report(self) -> Report:
        """Of the jobs that finished. If any failed, the report comes inside `JobsFailed`."""
        report = publish(jobs_of(self.tracker, [self.parent.id]), self.parent)
        if report.results:
            mark_as_latest(self.tracker, self.parent.id)
        if self._failures:
            raise JobsFailed.of(self._failures, report)
        return report

    def _key(self, dataset: StoredDataset, split: int, model: str) -> str:
        return job_key(
            self.plan, dataset.name, dataset.folder.name, split, model, self.files[model]
        )

    def _fail(self, message: str) -> None:
        self._failures.append(message)
        announce(f"FAILED {message}", is_error=True)

    def _run_stages(self, label: str, job: Job, run: Run) -> dict[str, float]:
        same_weights = _same_weights(job.dataset, job.split, job.model, job.config)
        earlier = self._trained.get(same_weights)
        if earlier:
            job.weights_from = earlier.training.path
            run.log_parameters({"weights_from": earlier.run_id})
        training = tasks.train(label, job, self.worker, run, earlier and earlier.training)
        self._trained.setdefault(same_weights, _Weights(run.id, training))
        predictions = tasks.infer(label, job, self.worker, run, training)
        return tasks.score(label, predictions, job, run)

    def _parameters(
        self, dataset: StoredDataset, split: int, model: str, config: ModelConfig
    ) -> dict[str, Any]:
        no_engine = {"engine": "none", "zero_stage": 0}
        return (
            # A parameter is logged once, and training logs the revisions that it really loaded.
            {key: value for key, value in config if not key.endswith("_revision")}
            | {"dataset": dataset.name, "model": model, "split": split}
            | {"data_fingerprint": dataset.fingerprint, "synthetic_data": dataset.synthetic}
            | {f"data.{name}": count for name, count in dataset.sizes.items()}
            | {"judge_revision": loaded_revision(self.plan.protocol.judge)}
            | self.plan.shared_parameters()
            | ({} if issubclass(model_class(model), Trainable) else no_engine)
            | versions()
        )
