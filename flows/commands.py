"""What each `cier` command does. Each imports only what it needs, since imports take seconds."""

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rich.console import Console

from cier.data.sample import SAMPLE_NAME
from cier.data.sources import load_dataset, name_sources
from cier.errors import UserError
from cier.report.render import print_tables
from cier.report.styles import METRIC_STYLES
from cier.report.table import Table
from deployments.home import point_prefect_at_home, set_defaults
from flows.display import say, showing_progress


def benchmark(
    datasets: list[str],
    models: list[str],
    splits: list[int],
    preset: str,
    seed: int,
    overrides: list[tuple[str, str]],
    as_json: bool,
) -> None:
    from flows.plan import make_plan

    datasets, settings = datasets or [SAMPLE_NAME], dict(overrides)
    # The flow checks these too, but only after its server has started.
    name_sources(datasets)
    plan = make_plan(models, preset, seed, settings)
    arguments = datasets, models, splits, preset, seed, settings
    _run_flow("flows.benchmark:benchmark", arguments, as_json, plan.asked)


def ablate(models: list[str], **options: Any) -> None:
    benchmark(models=models or ["ablations"], **options)


def grid(
    datasets: list[str],
    model: str,
    values: list[tuple[str, str]],
    metric: str,
    splits: list[int],
    preset: str,
    seed: int,
    overrides: list[tuple[str, str]],
    as_json: bool,
) -> None:
    from flows.search import make_search

    datasets, settings = datasets or [SAMPLE_NAME], dict(overrides)
    tried: dict[str, list[str]] = {}
    for key, listed in values:
        tried.setdefault(key, []).extend(filter(None, map(str.strip, listed.split(","))))
    name_sources(datasets)
    search = make_search(model, tried, metric, preset, seed, settings)
    arguments = datasets, model, tried, metric, splits or [1], preset, seed, settings
    _run_flow("flows.grid:grid", arguments, as_json, [search.model])


def report(runs: list[str], add: list[str], as_json: bool) -> None:
    _run_flow("flows.reporting:report", (runs, add), as_json)


def validate(dataset: str | None, as_json: bool) -> None:
    loaded = load_dataset(dataset or SAMPLE_NAME)
    from data_checks.validate import validate as run_checks

    validation = run_checks(loaded)
    if as_json:
        _print_json(validation.as_json())
    if validation.failures:
        raise UserError(validation.describe())
    if not as_json:
        print(validation.describe())


def score(file: Path, coherence: bool, as_json: bool) -> None:
    from cier import scoring
    from cier.coherence.verdicts import has_coherence
    from cier.data.predictions import SCORED_COLUMNS, read_predictions

    predictions = read_predictions(file)
    if absent := [name for name in SCORED_COLUMNS if name not in predictions.table]:
        say(f"{file.name} has no {', '.join(absent)}: the metrics that need them are left out.")
    judge = None
    if coherence:
        if not has_coherence(predictions.table):
            raise UserError(
                f"Coherence needs explanations and predicted ratings, and {file} lacks one of "
                "them. Add it, or leave out --coherence."
            )
        from cier.coherence.sentiment import load_judge

        judge = load_judge()
    with showing_progress(file.name) as show:
        metrics = scoring.score(predictions, judge, show)
    if as_json:
        _print_json(metrics)
        return
    rows = [
        [style.label, f"{metrics[key]:.4f}"]
        for key, style in METRIC_STYLES.items()
        if key in metrics
    ]
    title = f"{file.name}, {len(predictions.table):,} rows"
    print_tables([Table(title, ["Metric", "Value"], rows)], Console())


def up(prefect_port: int | None, mlflow_port: int | None) -> None:
    from deployments.stack import serve

    serve(_prefect_api(), prefect_port, mlflow_port)


def _run_flow(
    name: str, arguments: Sequence[object], as_json: bool, models: Sequence[str] = ()
) -> None:
    """Print the flow's report, also when some of its jobs failed. JSON lists only `models`."""
    # The flow reports for itself. Prefect would add a traceback to each of the user's mistakes.
    set_defaults({"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"})
    failure = None
    with redirect_stdout(sys.stderr):
        with nullcontext() if _prefect_api() else _starting_temporary_server():
            flow = resolve_name(name)  # slow, and free while the server starts
            if models:
                import data_checks.validate  # noqa: F401
            from flows.finished import JobsFailed

        try:
            finished = flow(*arguments)
        except JobsFailed as error:
            finished, failure = error.report, error
    if as_json:
        keys = ("dataset", "model", "split", "run_id", "metrics")
        results = [each for each in finished.results if not models or each.model in models]
        _print_json([{key: getattr(result, key) for key in keys} for result in results])
    else:
        say("")
        print_tables(finished.brief_tables, Console())
        say("To browse and compare runs in MLflow: cier up")
    if failure:
        raise failure


def _prefect_api() -> str | None:
    """Set Prefect up, and give the address of the server that it has been told of, if any."""
    from deployments import addresses

    point_prefect_at_home()
    addresses.remove_stale_pointer()
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    api = get_current_settings().api.url
    if api:
        try:
            with get_client(sync_client=True) as client:
                client.api_version()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise UserError(
                f"No Prefect server answers at {addresses.without_credentials(api)} "
                f"({type(error).__name__}). Check that it runs, that the address ends in /api, and "
                "any credentials; or remove PREFECT_API_URL from the environment, .env or "
                "prefect.toml."
            ) from error
    return api


@contextmanager
def _starting_temporary_server() -> Iterator[None]:
    """Start, meanwhile, the server that Prefect would start for a flow and stops at exit."""
    from prefect.server.api.server import SubprocessASGIServer

    def start() -> None:
        # The server inherits this mask. Ctrl-C reaches it too, and were it to stop first, the flow
        # would spend minutes trying to report its own end.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        SubprocessASGIServer().start()

    with ThreadPoolExecutor(1) as thread:
        started = thread.submit(start)
        yield
        started.result()


def _print_json(content: object) -> None:
    print(json.dumps(content, indent=2))
