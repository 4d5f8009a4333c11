"""The tasks that come before any job: load each dataset, and run its checks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from cier.data.dataset import Dataset
from cier.data.sample import SAMPLE_NAME
from cier.data.sources import find_datasets, name_sources
from cier.errors import UserError
from cier.files import write_json
from cier.jobs.orders import StoredData, store_dataset, with_splits
from cier.jobs.outcome import versions
from cier.models import model_class
from cier.report.studies import describe_seeds
from cier.settings.plan import Plan
from cier.settings.preflight import fetch_judges, refusals
from cier_flows.home import home
from cier_flows.messages import announce, for_the_form
from cier_flows.runner import Runner, open_runner
from cier_flows.tracking.flow_runs import parent_run
from cier_flows.tracking.run import Run


@contextmanager
def open_benchmark(
    kind: str,
    plan: Plan,
    datasets: Sequence[str],
    splits: Sequence[int],
    *,
    fresh: bool,
    dask: str,
    command: Callable[..., str],
) -> Iterator[tuple[Runner, list[StoredData]]]:
    """Everything that can be known to fail, before any job trains.

    `command` is `command_line`, with the name and the options that are the flow's own.
    """
    datasets = datasets or find_datasets(Path("data")) or [SAMPLE_NAME]
    sources, seeds = name_sources(datasets), plan.seeds
    typed = command(datasets, splits=splits, preset=plan.preset, seed=seeds, set=plan.overrides)
    announce(
        f"Running {', '.join(plan.configs)} on {', '.join(sources)}. Preset: {plan.preset} "
        f"({plan.preset_reason}). Device: {plan.runtime.device}, {plan.runtime.precision}."
    )
    with (
        parent_run(
            kind, f"{', '.join(sources)} · {plan.preset} · {describe_seeds(seeds)}", typed
        ) as parent,
        open_runner(parent, plan.runtime, dask, fresh) as runner,
    ):
        shared = plan.parameters() | dict(plan.protocol) | plan.runtime.as_parameters() | versions()
        asked = {
            "datasets": list(sources),
            "models": plan.asked,
            "seeds": seeds,
            "metrics": list(plan.metrics),
        }
        parent.run.log_parameters(shared | asked)
        loaded = [
            with_splits(_load(source, name), plan, splits) for name, source in sources.items()
        ]
        parent.run.log_parameters({"splits": sorted({n for each in loaded for n in each.splits})})
        for data in loaded:
            data.validation |= validate(data.name, Dataset.open(data.path), data.splits, parent.run)
        refused = refusals(plan.configs, None if dask else plan.runtime)
        if refused.keys() >= set(plan.asked):
            raise UserError(refused[plan.asked[0]])
        runner.refuse(refused)
        rows = sum(data.test_rows(plan.protocol) for data in loaded)
        for name, config in plan.configs.items():
            if notice := model_class(name).notice(config, rows):
                announce(notice)
        fetch_judges(plan.protocol, plan.metrics)
        announce("A pretrained model is downloaded on its first use.")
        yield runner, loaded


@task(name="load", task_run_name="load {name}", cache_policy=NO_CACHE)
@for_the_form
def _load(source: str, name: str) -> StoredData:
    return store_dataset(source, name, home("datasets"))


@task(name="validate", task_run_name="validate {name}", cache_policy=NO_CACHE)
def validate(name: str, data: Any, splits: Sequence[int], run: Run) -> dict[str, Any]:
    """Of a `Dataset` or the study's `Interactions`. Stops the run if it is not fit to train on."""
    from cier_checks import validate as checks

    run.log_dataset(name, data.fingerprint)
    if isinstance(data, Dataset):
        found = replace(checks.validate(data, splits), dataset=name)
    else:
        found = checks.validate_interactions(name, data.table)
    write_json(run.folder / "validation" / f"{data.fingerprint[:16]}.json", found.as_json())
    if found.failures:
        raise UserError(found.describe())
    announce(found.describe())
    return found.as_json()
