"""What every benchmark and grid is made of: a parent run, checked datasets, and jobs."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cier.coherence.calibrated import load_tone_reader
from cier.coherence.llm_settings import LlmSettings
from cier.coherence.sentiment import load_judge
from cier.data.dataset import Part
from cier.data.sample import SAMPLE_NAME
from cier.data.sources import find_datasets, name_sources
from cier.errors import UserError
from cier.job import Job
from cier.models import model_class
from cier.models.base import ModelConfig, Trainable
from cier.pretrained import load_tokenizer, loaded_revision
from cier.report.build import Report
from data_checks.results import Validation
from deployments.home import home
from deployments.presets import deepspeed_settings
from flows import tasks
from flows.cluster import Cluster
from flows.display import announce
from flows.errors import JobsFailed
from flows.finished import REUSED, jobs_of, mark_as_latest
from flows.job_keys import files_of, job_key, weights_key
from flows.jobs import Done, Order
from flows.labelling import ask_llm
from flows.plan import Plan
from flows.preflight import check_disk, refusals
from flows.reporting import parent_run, publish
from flows.reuse import finished_job
from flows.sites import Site, ThisMachine
from flows.tasks import StoredDataset
from flows.tracking import Run, Tracker, versions


@contextmanager
def open_runner(
    plan: Plan,
    datasets: Sequence[str],
    splits: Sequence[int],
    parameters: Mapping[str, Any],
    fresh: bool,
) -> Iterator["Runner"]:
    sources = name_sources(datasets or find_datasets(Path("data")) or [SAMPLE_NAME])
    announce(
        f"Running {', '.join(plan.configs)} on {', '.join(sources)}. Preset: {plan.preset} "
        f"({plan.preset_reason}). Device: {plan.runtime.device}, {plan.runtime.precision}."
    )
    check_disk()
    files = {model: files_of(plan, model) for model in plan.configs}
    site: Site = Cluster(plan.dask) if plan.dask else ThisMachine(plan.runtime)
    with closing(site):
        tracker = Tracker()
        with parent_run(tracker, f"{', '.join(sources)[:200]} · {plan.preset}") as parent:
            chosen = {"datasets": list(sources), "models": plan.asked, "splits": splits or "all"}
            parent.log_parameters(chosen | plan.shared_parameters() | versions() | dict(parameters))
            runner = Runner(plan, site, tracker, parent, sources, files, fresh)
            runner.prepare(sorted(set(splits)))
            yield runner


@dataclass
class Runner:
    plan: Plan
    site: Site
    tracker: Tracker
    parent: Run
    sources: Mapping[str, str]
    files: Mapping[str, str]  # of each model, as they were before any worker read them
    fresh: bool
    splits: list[tuple[StoredDataset, int]] = field(default_factory=list)
    _validations: dict[str, Validation] = field(default_factory=dict)
    _refusals: dict[str, str] = field(default_factory=dict)
    _failures: list[str] = field(default_factory=list)

    def prepare(self, splits: Sequence[int]) -> None:
        """Everything that can be known to fail, before any job trains."""
        plan = self.plan
        for dataset in [tasks.load(source, name) for name, source in self.sources.items()]:
            self._validations[dataset.name] = tasks.validate(dataset, splits, self.parent)
            self.splits += [(dataset, n) for n in plan.splits_of(dataset.splits, splits)]
        self._refusals = refusals(plan.configs, None if plan.dask else plan.runtime)
        if self._refusals.keys() >= set(plan.asked):
            raise UserError(self._refusals[plan.asked[0]])
        for model, reason in self._refusals.items():
            announce(f"{model} cannot run; the other models will. {reason}", is_error=True)
        announce("Loading the judges. A pretrained model is downloaded on its first use.")
        load_tokenizer(plan.protocol.reference_tokenizer)
        load_judge(plan.protocol.judge, "cpu")  # no GPU is this process's until a job has one
        if plan.protocol.calibrated_judge:
            load_tone_reader("cpu")

    def order(
        self,
        dataset: StoredDataset,
        split: int,
        model: str,
        config: ModelConfig | None = None,
        part: Part = "test",
        tuned: Sequence[str] = (),
        tuned_by: str = "",
    ) -> Order:
        plan, config = self.plan, config or self.plan.configs[model]
        label = f"{dataset.name} · {model} · split {split}"
        if part != "test":
            label += " · " + ", ".join(f"{key}={getattr(config, key)}" for key in tuned)
        role = {"scored_part": part, "tuned": " ".join(tuned), "tuned.by": tuned_by}
        settings = config, plan.protocol, plan.runtime, plan.seed, home("runs")
        identity = dataset.folder.name, split, model, self.files[model]
        return Order(
            label,
            Job(dataset.folder, split, model, *settings, deepspeed_settings(), scored_part=part),
            plan,
            self._parameters(dataset, split, model, config) | role,
            self._validations[dataset.name].as_json(),
            self.files[model],
            job_key(plan, dataset.name, *identity, config, role if tuned else None),
            weights_key(plan, *identity, config),
            self.parent.id,
            self.fresh,
            self._refusals.get(model),
        )

    def run(self, orders: Sequence[Order]) -> list[Mapping[str, float]]:
        """Each job's metrics, which are empty if it failed: the other jobs go on."""
        metrics: dict[str, Mapping[str, float]] = {}

        def note(order: Order, done: Done) -> None:
            metrics[order.key] = done.metrics
            if done.error is not None:
                self._fail(f"{order.label}: {done.error}")
            elif self.tracker.parent_of(done.run_id) != self.parent.id:
                self.parent.set_tags({REUSED + done.run_id: order.label})

        for order in [] if self.fresh else orders:
            if earlier := finished_job(self.tracker, order.key):
                note(order, Done(*earlier))
        if metrics:
            announce(f"{len(metrics)} of {len(orders)} jobs were finished by earlier runs.")
        missing = [order for order in orders if order.key not in metrics]
        for order, done in self.site.run(missing, self.tracker, self.parent):
            note(order, done)
        return [metrics[order.key] for order in orders]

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
        self.tracker.close_abandoned_runs()
        report = publish(jobs_of(self.tracker, [self.parent.id]), self.parent)
        if report.results:
            mark_as_latest(self.tracker, self.parent.id)
        if self._failures:
            raise JobsFailed.of(self._failures, report)
        return report

    def _fail(self, message: str) -> None:
        self._failures.append(message)
        announce(f"FAILED {message}", is_error=True)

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
