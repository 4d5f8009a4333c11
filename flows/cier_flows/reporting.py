"""The last task of a run: its report, for CIER_HOME, MLflow and Prefect."""

from dataclasses import replace

from prefect import task
from prefect.artifacts import create_link_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from cier.files import link_files
from cier.report.build import PAGE, Report, build_report
from cier.report.render import markdown
from cier_flows.home import home
from cier_flows.messages import announce
from cier_flows.tracking.finished import Jobs, origin_of
from cier_flows.tracking.flow_runs import Parent

# In characters: what fits beside Prefect's side panel in a window of 1280 pixels.
_PREFECT_TABLE_WIDTH = 72


@task(name="report", task_run_name="report", cache_policy=NO_CACHE)
def publish(jobs: Jobs, parent: Parent) -> Report:
    run = parent.run
    report = build_report(jobs.results, jobs.failures, [*jobs.origins, origin_of(run)])
    folder = home("reports", run.id)
    report.save(folder)
    link_files(folder, run.folder)
    run.write_tables({f"{name}.json": frame for name, frame in report.frames()})
    page = run.url(f"/artifacts/{PAGE}")
    link = f" · [The report, with plots]({page})"
    parent.describe(link, [each for each in report.brief_tables if each.name != "3-examples"])
    create_link_artifact(page, "Open the report", "report", "The report, with plots")
    tables = markdown(report.brief_tables, _PREFECT_TABLE_WIDTH)
    create_markdown_artifact(
        f"[Open in MLflow]({run.url()}){link}\n\n{tables}", "results", "Results"
    )
    announce(f"The report, with plots: {folder / PAGE}")
    return replace(report, run_id=run.id)
