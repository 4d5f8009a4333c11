"""The commands that run a flow: `benchmark`, `ablate`, `grid`, `sentiment-cf` and `report`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cier.display import say, show
from cier.errors import JobsFailed
from cier.models import expanded, label_of
from cier.sentiment import ROWS
from cier.settings.typed import assignments, model_list, names
from cier_flows.cli.options import (
    Datasets,
    Json,
    Llm,
    Metrics,
    Reading,
    Runs,
    Source,
    Splits,
    Training,
    option,
)

if TYPE_CHECKING:
    from cier.report.build import Report

_Models = Annotated[
    list[str] | None,
    option(
        "Names, FILE.py:CLASS, 'ablations' or 'all'. Default: every model and cier-m, or the "
        "ablations.",
        model_list,
    ),
]
_TRY = "A setting's values. May be repeated. Default: the paper's lambda and gamma."


def benchmark(
    *datasets: Datasets,
    models: _Models = None,
    splits: Splits = None,
    metrics: Metrics = None,
    training: Training = Training(),
    llm: Llm = Llm(),
    summary: Annotated[bool, option("Print one table and examples. The files have all.")] = False,
    as_json: Json = False,
) -> None:
    """Train, infer, score and report."""
    asked = expanded(models or [])
    with _printing_despite_failures(as_json, asked, summary):
        finished = run_benchmark(datasets, models or [], splits or [], metrics or [], training, llm)
    _print_report(finished, as_json, asked, summary)
    if not as_json:
        say(f"To ask this run's model: {_how_to_ask(finished)}")


def run_benchmark(
    datasets: Sequence[str],
    models: list[str],
    splits: list[int],
    metrics: list[str],
    training: Training,
    llm: Llm,
) -> Report:
    """An earlier run's report if that did all of it, and otherwise the flow's."""
    from cier.settings.plan import make_plan

    sources, judge, seeds = _checked(datasets), llm.checked(), training.seed or [0]
    plan = make_plan(models, **_planning(training, seeds), metrics=metrics)
    if not (training.fresh or judge.enabled):
        from cier_flows.repeats import earlier_report

        if earlier := earlier_report(plan, sources, splits):
            return earlier
    asked = {"datasets": sources, "models": models, "splits": splits, "metrics": metrics}
    finished: Report = run_flow("benchmark", **asked, seed=seeds, llm_judge=judge, **_how(training))
    return finished


def ablate(*datasets: Datasets, **options: Any) -> None:
    """Benchmark CIER beside its ablations."""
    benchmark(*datasets, **{"models": ["ablations"], **options})


ablate.__wrapped__ = benchmark  # type: ignore[attr-defined]  # so that it has the same options


def grid(
    *datasets: Datasets,
    model: Annotated[str, option("The model to tune.")] = "cier",
    tried: Annotated[
        list[Any] | None, option(_TRY, assignments, name="--try", metavar="KEY=A,B")
    ] = None,
    metric: Annotated[str | None, option("What chooses. Default: rougeL, or else rmse.")] = None,
    splits: Splits = None,
    training: Training = Training(),
    as_json: Json = False,
) -> None:
    """Choose a model's settings on validation rows, and test the choice."""
    from cier.settings.grid import make_search

    values: dict[str, list[str]] = {}
    for key, listed in tried or []:
        values.setdefault(key, []).extend(filter(None, map(str.strip, listed.split(","))))
    asked = {"datasets": _checked(datasets), "splits": splits or [1]}
    search = make_search(model, values, metric or "", **_planning(training, training.only_seed))
    asked |= {"model": model, "values": values, "metric": metric or "", "seed": search.plan.seed}
    _run_and_print("grid", training, as_json, [search.model], **asked)


def sentiment_cf(
    source: Source,
    /,
    *,
    models: Annotated[list[str] | None, option(f"Default: {', '.join(ROWS)}.", names)] = None,
    published: Annotated[bool, option("Also score on training rows, as the paper did.")] = False,
    reading: Reading = Reading(),
    training: Training = Training(),
    as_json: Json = False,
) -> None:
    """Fill hidden ratings in from text, train ALS, and rank."""
    from cier.data.fetch import SECRET_URL, is_url, public_name
    from cier.data.reviews import file_of
    from cier.files import checked
    from cier.settings.study import make_study_plan

    if not is_url(source):
        checked(Path(file_of(source)).expanduser())
    elif public_name(source) != source:
        os.environ[SECRET_URL], source = source, public_name(source)  # Prefect stores parameters
    plan = make_study_plan(models or [], **_planning(training, training.only_seed))
    asked = {key: value for key, value in vars(reading).items() if value}
    asked |= {"source": source, "models": models or [], "seed": plan.seed}
    _run_and_print("sentiment_cf", training, as_json, plan.asked, published=published, **asked)


def report(
    *runs: Runs,
    add: Annotated[
        list[str] | None, option("A row from anyone's predictions: NAME=FILE. Repeatable.")
    ] = None,
    metrics: Metrics = None,
    llm: Llm = Llm(),
    as_json: Json = False,
) -> None:
    """Rebuild the tables and plots from finished runs."""
    finished = run_flow(
        "report", runs=list(runs), add=add or [], metrics=metrics or [], llm_judge=llm.checked()
    )
    _print_report(finished, as_json, [])


def run_flow(name: str, /, **parameters: Any) -> Any:
    """The flow of this name in `cier_flows.pipelines`."""
    from cier_flows.stack.prefect_client import named_server, talking_to, temporary_server

    set_up_quiet_prefect()
    with redirect_stdout(sys.stderr):
        server: Any = nullcontext({}) if named_server() else temporary_server()
        with server as variables:
            # Slow, and free while the server starts.
            flow = getattr(import_module(f"cier_flows.pipelines.{name}"), name)
            if name not in ("report", "retrain"):
                import_module("cier_checks.validate")
        with talking_to(variables):
            return flow(**parameters)


def set_up_quiet_prefect() -> None:
    from cier_flows.stack.prefect_client import set_up_prefect

    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # we say it all
    set_up_prefect()


def _checked(datasets: Sequence[str]) -> list[str]:
    """The flow checks these too, and the plan, but only after its server has started."""
    from cier.data.sample import SAMPLE_NAME
    from cier.data.sources import name_sources

    name_sources(datasets)
    return list(datasets) or [SAMPLE_NAME]


def _planning(training: Training, seed: int | list[int]) -> dict[str, Any]:
    """The arguments that every kind of plan takes."""
    arguments = {"preset": training.preset, "seed": seed, "overrides": training.overrides}
    if training.dask:
        set_up_quiet_prefect()
        arguments["on_machine"] = import_module("cier_flows.cluster").on_machine(training.dask)
    return arguments


def _how(training: Training) -> dict[str, Any]:
    return {key: getattr(training, key) for key in ("preset", "overrides", "fresh", "dask")}


def _run_and_print(
    name: str, how: Training, as_json: bool, shown: list[str], /, **asked: Any
) -> None:
    with _printing_despite_failures(as_json, shown):
        _print_report(run_flow(name, **asked, **_how(how)), as_json, shown)


@contextmanager
def _printing_despite_failures(
    as_json: bool, shown: list[str], summary: bool = False
) -> Iterator[None]:
    try:
        yield
    except JobsFailed as error:
        _print_report(error.report, as_json, shown, summary)
        raise


def _how_to_ask(finished: Report) -> str:
    """It names one job, so that it asks the same model whatever runs later."""
    from cier.querying.choice import suggested_job
    from cier_flows.listing import SHORT_ID

    return f"cier recommend {suggested_job(finished.results).run_id[:SHORT_ID]} --user USER"


def _print_report(
    finished: Report, as_json: bool, models: Sequence[str], summary: bool = False
) -> None:
    """JSON lists only `models`, if any are given."""
    keys = ("dataset", "model", "split", "seed", "run_id", "metrics")
    labels = set(map(label_of, models))
    results = [each for each in finished.results if not labels or each.model in labels]
    tables = finished.summary if summary else finished.brief_tables
    show(tables, [{k: getattr(each, k) for k in keys} for each in results], as_json)
    if not as_json:
        say("To browse and compare runs in MLflow: cier up")
