"""What each `cier` command does. Each imports only what it needs, since imports take seconds."""

import json
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from rich.console import Console

from cier.data.sample import SAMPLE_NAME
from cier.data.sources import load_dataset, name_sources
from cier.errors import UserError
from cier.report.render import print_tables
from cier.report.summary import METRIC_STYLES, Table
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
    make_plan(models, preset, seed, settings)
    # The flow reports for itself. Prefect would add a traceback to each of the user's mistakes.
    set_defaults({"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"})
    with redirect_stdout(sys.stderr):
        with nullcontext() if _prefect_api() else _starting_temporary_server():
            import data_checks.validate  # noqa: F401 (slow, and free while the server starts)
            from flows.benchmark import benchmark as flow

        report = flow(datasets, models, splits, preset, seed, settings)  # type: ignore[call-overload]
    if as_json:
        keys = ("dataset", "model", "split", "run_id", "metrics")
        _print_json([{key: getattr(result, key) for key in keys} for result in report.results])
    else:
        say("")
        print_tables(report.tables, Console())
        say("To browse and compare runs in MLflow: cier up")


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
    from cier.data.predictions import SCORED_COLUMNS, read_predictions

    predictions = read_predictions(file)
    if absent := [name for name in SCORED_COLUMNS if name not in predictions.table]:
        say(f"{file.name} has no {', '.join(absent)}: the metrics that need them are left out.")
    judge = None
    if coherence:
        if not scoring.has_coherence(predictions):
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
