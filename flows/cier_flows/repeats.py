"""A benchmark command with nothing left to do prints the earlier tables, and starts no server."""

from collections.abc import Sequence
from dataclasses import replace

from cier.data.sources import name_sources
from cier.display import say
from cier.errors import UserError
from cier.jobs.keys import digest
from cier.jobs.orders import Order, benchmark_orders, store_dataset, with_splits
from cier.jobs.outcome import STAGE_FOLDERS, Outcome
from cier.report.build import PAGE, Report, build_report
from cier.settings.plan import Plan
from cier.settings.preflight import fetch_judges, refusals
from cier_flows.home import home
from cier_flows.tracking.finished import jobs_of, mark_as_latest
from cier_flows.tracking.run import Run
from cier_flows.tracking.store import Tracker


def remember(benchmark: Run, plan: Plan, names: Sequence[str], orders: Sequence[Order]) -> None:
    benchmark.set_tags({"cier.request": _request(plan, names), "cier.work": _work(orders)})


def earlier_report(plan: Plan, datasets: Sequence[str], splits: Sequence[int]) -> Report | None:
    if not home().exists():
        return None
    sources, tracker = name_sources(datasets), Tracker()
    # By the request first, since the keys need the data to be read and the hub to be asked.
    runs = list(tracker.search(f"tags.`cier.request` = '{_request(plan, list(sources))}'"))
    if not runs or refusals(plan.configs, None):
        return None
    fetch_judges(plan.protocol, plan.metrics)
    stored = (store_dataset(source, name, home("datasets")) for name, source in sources.items())
    orders = benchmark_orders(plan, [with_splits(data, plan, splits) for data in stored])
    if any(home("checkpoints", order.checkpoint_key).exists() for order in orders):
        return None  # a fresh run was cut off
    if not (run := next((each for each in runs if each.tags["cier.work"] == _work(orders)), None)):
        return None
    try:
        results = jobs_of(tracker, [run.id]).results
    except UserError:  # its files are gone
        return None
    folders = (each.folder / name for each in results for name in STAGE_FOLDERS.values())
    page = home("reports", run.id, PAGE)
    if len(results) < len(orders) or not page.exists() or not all(map(Outcome.open, folders)):
        return None
    mark_as_latest(run)
    say(f"The run {run.id} has done all this; --fresh would do it again. Its report: {page}")
    return replace(build_report(results, with_plots=False), run_id=run.id)


def _request(plan: Plan, names: Sequence[str]) -> str:
    return digest(names, plan.asked, plan.parameters())


def _work(orders: Sequence[Order]) -> str:
    return digest([(order.label, order.job.dataset.name, order.keys) for order in orders])
