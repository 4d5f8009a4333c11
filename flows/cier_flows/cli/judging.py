"""`cier score` and `cier annotate`."""

from pathlib import Path
from typing import Annotated

from cier.display import say, show, showing_progress
from cier.settings.typed import names
from cier_flows.cli.options import Count, Json, Llm, Metrics, Runs, option
from cier_flows.cli.training import run_flow, set_up_quiet_prefect
from cier_flows.home import home


def score(
    file: Annotated[Path, option("Parquet, CSV, JSON Lines or a generated.txt.")],
    /,
    *,
    coherence: Annotated[bool, option("Also run the local judges.")] = False,
    no_calibrated: Annotated[bool, option("Of those, only the paper's.")] = False,
    metrics: Metrics = None,
    html: Annotated[Path | None, option("Also write a page, with the coherence plot.")] = None,
    llm: Llm = Llm(),
    as_json: Json = False,
) -> None:
    """Score predictions made by anything."""
    from cier.report.file_score import score_file

    with showing_progress(file.name) as listener:
        figures, tables = score_file(
            file,
            coherence=coherence,
            calibrated=not no_calibrated,
            metrics=metrics or [],
            llm=llm.checked(),
            llm_replies=home("llm"),
            html=html,
            say=say,
            listener=listener,
        )
    show(tables, figures, as_json)


def export_sheets(
    *runs: Runs,
    out: Annotated[Path, option("A new folder.")] = Path("sheets"),
    annotators: Annotated[list[str] | None, option("Names. Default: two new.", names)] = None,
    models: Annotated[
        list[str] | None, option("Default: all that rate and explain.", names)
    ] = None,
    rows: Annotated[Count, option("For each model.")] = 100,
) -> None:
    """Write a shuffled, blind sheet for each person."""
    from cier.report.label_samples import export_for_people
    from cier_flows.tracking.finished import jobs_of
    from cier_flows.tracking.store import Tracker

    results, keys = jobs_of(Tracker(), runs).results, home("annotations")
    say(export_for_people(results, models or [], rows, annotators or [], out, keys))


def import_sheets(
    *sheets: Annotated[Path, option("CSV files, workbooks, or their folder.", required=True)],
    as_json: Json = False,
) -> None:
    """Read the sheets back, and report agreement."""
    set_up_quiet_prefect()
    from cier_flows.labelling import import_from_people

    finished = run_flow("report", runs=import_from_people(sheets))
    tables = [table for table in finished.brief_tables if table.name.startswith("5-")]
    show(tables, [{"title": t.title, "rows": t.as_frame().to_dicts()} for t in tables], as_json)
