"""A benchmark command that has nothing left to do answers without starting a flow."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.files import staged
from deployments.home import home
from flows.display import say

if TYPE_CHECKING:
    from cier.report.build import Report
    from flows.plan import Plan


def _note(plan: "Plan", sources: Mapping[str, str], splits: Sequence[int]) -> Path:
    """Names the run that last did what was asked. Whether it still holds is for the keys to say."""
    asked = repr((dict(sources), sorted(set(splits)), plan.asked, plan.shared_parameters()))
    return home("finished") / sha256(asked.encode()).hexdigest()[:32]


def remember(plan: "Plan", sources: Mapping[str, str], splits: Sequence[int], run_id: str) -> None:
    with staged(_note(plan, sources, splits)) as temporary:
        temporary.write_text(run_id)


def earlier_report(
    plan: "Plan", sources: Mapping[str, str], splits: Sequence[int]
) -> "Report | None":
    note = _note(plan, sources, splits)
    if not note.exists():
        return None
    from cier.report.build import PAGE, build_report
    from flows.finished import jobs_of, mark_as_latest
    from flows.job_keys import files_of, has_current_commits, job_key
    from flows.tracking import Tracker

    run_id, tracker = note.read_text(), Tracker()
    try:
        jobs = jobs_of(tracker, [run_id])
    except UserError:  # deleted since, or in another store
        return None
    if not has_current_commits(plan):
        return None
    needed, files = set(), {model: files_of(plan, model) for model in plan.configs}
    for name, source in sources.items():
        dataset = load_dataset(source)
        for split in plan.splits_of(dataset.split_numbers, splits):
            needed |= {
                job_key(plan, name, dataset.contents, split, model, files[model])
                for model in plan.configs
            }
    page = home("reports") / run_id / PAGE
    if needed != {result.parameters.get("job_key") for result in jobs.results} or not page.exists():
        return None
    if tracker.client.get_run(run_id).info.lifecycle_stage != "active":
        return None
    mark_as_latest(tracker, run_id)
    say(f"The run {run_id} has done all this; --fresh would do it again. Its report: {page}")
    return build_report([result.with_labels() for result in jobs.results], with_plots=False)
