"""What each `cier` command does. Each imports only what it needs, since imports take seconds."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rich.console import Console

from cier.data.sample import SAMPLE_NAME
from cier.data.sources import load_dataset, name_sources
from cier.errors import UserError
from cier.report.render import print_tables
from deployments.home import point_prefect_at_home, set_defaults
from flows.display import say, showing_progress
from flows.errors import JobsFailed

if TYPE_CHECKING:
    from cier.coherence.llm_settings import LlmSettings
    from cier.report.build import Report


def prepare(
    source: str,
    out: Path,
    fill_ratings: str | None,
    preset: str,
    overrides: list[tuple[str, str]],
    as_json: bool,
    **options: Any,
) -> None:
    from cier.preparing.prepare import prepare as make_dataset

    if fill_ratings or overrides or preset != "auto":
        from flows.study_plan import make_filler

        options["fill_ratings"] = make_filler(fill_ratings, preset, dict(overrides))
    with showing_progress(out.name) as show:
        prepared = make_dataset(source, out, listener=show, **options)
    from data_checks.validate import validate as run_checks

    validation = run_checks(prepared.dataset)
    if validation.failures:
        raise UserError(validation.describe())
    if as_json:
        _print_json({"folder": str(prepared.folder), **prepared.summary.as_json()})
        return
    print_tables(prepared.tables(), Console())
    first = prepared.dataset.records.row(0, named=True)
    say(f"The first record: user {first['user']!r}, item {first['item']!r}.")
    say(f"The data checks passed. Dropped rows are in {out / 'dropped.parquet'}.")
    say(f"To train: cier benchmark {shlex.quote(str(out))} --models cier --splits 1")


def export(dataset: str, out: Path) -> None:
    from cier.preparing.prepare import export as write

    write(dataset, out)
    say(f"Wrote {out / 'reviews.pickle'} and the split folders beside it.")


def explain(**options: Any) -> None:
    from flows import querying

    querying.explain(**options)


def recommend(**options: Any) -> None:
    from flows import querying

    querying.recommend(**options)


def benchmark(
    datasets: list[str],
    models: list[str],
    splits: list[int],
    preset: str,
    seed: int,
    overrides: list[tuple[str, str]],
    fresh: bool,
    dask: str,
    as_json: bool,
    llm: dict[str, Any],
) -> None:
    from flows.plan import make_plan
    from flows.repeats import earlier_report

    datasets, settings = datasets or [SAMPLE_NAME], dict(overrides)
    # The flow checks these too, but only after its server has started.
    sources = name_sources(datasets)
    if dask:
        _set_up_prefect()  # before prefect-dask imports it
    plan = make_plan(models, preset, seed, settings, dask)
    arguments = datasets, models, splits, preset, seed, settings, _llm_settings(llm), fresh, dask
    if not (fresh or llm) and (earlier := earlier_report(plan, sources, splits)):
        _print_report(earlier, as_json, plan.asked)
    else:
        _run_and_print("flows.benchmark:benchmark", arguments, as_json, plan.asked)
    if not as_json:
        say("To ask this run's model: cier recommend --user USER")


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
    fresh: bool,
    dask: str,
    as_json: bool,
) -> None:
    from flows.search import make_search

    datasets, settings = datasets or [SAMPLE_NAME], dict(overrides)
    tried: dict[str, list[str]] = {}
    for key, listed in values:
        tried.setdefault(key, []).extend(filter(None, map(str.strip, listed.split(","))))
    name_sources(datasets)
    if dask:
        _set_up_prefect()  # before prefect-dask imports it
    search = make_search(model, tried, metric, preset, seed, settings, dask)
    arguments = datasets, model, tried, metric, splits or [1], preset, seed, settings, fresh, dask
    _run_and_print("flows.grid:grid", arguments, as_json, [search.model])


def sentiment_cf(
    source: str,
    models: list[str],
    preset: str,
    seed: int,
    overrides: list[tuple[str, str]],
    published: bool,
    columns: dict[str, str] | None,
    scale: tuple[float, float] | None,
    encoding: str | None,
    min_core: int | None,
    fresh: bool,
    as_json: bool,
) -> None:
    from cier.data.fetch import SECRET_URL, is_url, public_name
    from cier.data.reviews import file_of
    from cier.files import checked
    from flows.study_plan import make_study_plan

    if not is_url(source):
        checked(Path(file_of(source)).expanduser())
    elif public_name(source) != source:
        os.environ[SECRET_URL], source = source, public_name(source)  # Prefect stores parameters
    plan = make_study_plan(models, preset, seed, dict(overrides))
    reading = columns or {}, list(scale or ()), encoding or "", min_core or 1
    arguments = source, models, preset, seed, dict(overrides), published, *reading, fresh
    _run_and_print("flows.sentiment_cf:sentiment_cf", arguments, as_json, plan.asked)


def report(runs: list[str], add: list[str], as_json: bool, llm: dict[str, Any]) -> None:
    _run_and_print("flows.reporting:report", (runs, add, _llm_settings(llm)), as_json)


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


def score(
    file: Path,
    coherence: bool,
    calibrated: bool,
    html: Path | None,
    as_json: bool,
    llm: dict[str, Any],
) -> None:
    from flows.score_file import score_file

    metrics, tables = score_file(file, coherence, calibrated, _llm_settings(llm), html)
    if as_json:
        _print_json(metrics)
    else:
        print_tables(tables, Console())


def annotate_export(
    runs: list[str], models: list[str], rows: int, annotators: list[str], out: Path
) -> None:
    point_prefect_at_home()
    from flows.labelling import export_for_people

    export_for_people(runs, models, rows, annotators, out)


def annotate_import(sheets: list[Path], as_json: bool) -> None:
    _prefect_api()
    from flows.labelling import import_from_people

    finished = _run_flow("flows.reporting:report", (import_from_people(sheets),))
    tables = [table for table in finished.brief_tables if table.name.startswith("5-")]
    if as_json:
        _print_json([{"title": t.title, "rows": t.as_frame().to_dicts()} for t in tables])
    else:
        print_tables(tables, Console())


def doctor(as_json: bool) -> None:
    from flows.doctor import examine

    findings = list(examine())
    if as_json:
        _print_json([finding._asdict() for finding in findings])
    else:
        for check, state, detail in findings:
            print(f"{state:8} {check}: {detail}")
    if failed := [finding.check for finding in findings if finding.state == "failed"]:
        raise UserError(f"The default benchmark cannot run here. See above: {', '.join(failed)}.")


def up(prefect_port: int | None, mlflow_port: int | None) -> None:
    from deployments.stack import serve

    serve(_prefect_api(quiet=False), prefect_port, mlflow_port)


def _llm_settings(options: dict[str, Any]) -> "LlmSettings":
    from pydantic import ValidationError

    from cier.coherence.llm_settings import LlmSettings

    if options and not options.get("enabled"):
        raise UserError(f"--llm-{next(iter(options))} has no effect without --llm-judge. Add that.")
    try:
        settings = LlmSettings(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise UserError(f"Invalid --llm-{problem['loc'][0]}: {message}.") from None
    if settings.enabled:
        settings.key()
    return settings


def _run_flow(name: str, arguments: Sequence[object], trains: bool = False) -> "Report":
    from deployments.services import temporary_prefect_server

    with redirect_stdout(sys.stderr):
        own_api = _prefect_api()
        with nullcontext(own_api) if own_api else temporary_prefect_server() as api:
            flow = resolve_name(name)  # slow, and free while the server starts
            if trains:
                import data_checks.validate  # noqa: F401
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: api}):
            finished: Report = flow(*arguments)
        return finished


def _run_and_print(
    name: str, arguments: Sequence[object], as_json: bool, models: Sequence[str] = ()
) -> None:
    """Print the flow's report, also when some of its jobs failed. JSON lists only `models`."""
    failure = None
    try:
        finished = _run_flow(name, arguments, trains=bool(models))
    except JobsFailed as error:
        finished, failure = error.report, error
    _print_report(finished, as_json, models)
    if failure:
        raise failure


def _print_report(finished: "Report", as_json: bool, models: Sequence[str]) -> None:
    if as_json:
        keys = ("dataset", "model", "split", "run_id", "metrics")
        results = [each for each in finished.results if not models or each.model in models]
        _print_json([{key: getattr(result, key) for key in keys} for result in results])
    else:
        say("")
        print_tables(finished.brief_tables, Console())
        say("To browse and compare runs in MLflow: cier up")


def _set_up_prefect(quiet: bool = True) -> None:
    if quiet:
        # The flow reports for itself. Prefect would add a traceback to each of the user's mistakes.
        set_defaults({"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"})
    point_prefect_at_home()


def _prefect_api(quiet: bool = True) -> str | None:
    """Set Prefect up, and give the address of the server that it has been told of, if any."""
    from deployments import addresses

    _set_up_prefect(quiet)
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


def _print_json(content: object) -> None:
    print(json.dumps(content, indent=2))
