"""A flow run's parent run in MLflow, and closing both when their process has died."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock, FileLock
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE
from mlflow.utils.validation import MAX_TAG_VAL_LENGTH
from prefect.artifacts import create_link_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.runtime import flow_run
from prefect.states import Crashed

from cier import __version__
from cier.files import remove_unfinished
from cier.processes.liveness import Owner
from cier.report.render import preformatted
from cier.report.table import Table
from cier_flows import addresses
from cier_flows.home import home, writable_home
from cier_flows.messages import announce
from cier_flows.tracking.finished import COMMAND, POSITION, VERSION
from cier_flows.tracking.run import Run
from cier_flows.tracking.store import Tracker

_FLOW_RUN_ID = "prefect_flow_run_id"


class Parent(NamedTuple):
    run: Run
    tracker: Tracker
    owner: Owner
    life: BaseFileLock  # releasing it stops every job of the run, wherever it is

    def child(self, name: str, position: int) -> AbstractContextManager[Run]:
        tags = {MLFLOW_PARENT_RUN_ID: self.run.id, _FLOW_RUN_ID: self.owner.flow_run_id}
        return self.tracker.new_run(name, tags | {POSITION: str(position)})

    def describe(self, links: str = "", tables: Iterable[Table] = ()) -> None:
        """Its page in MLflow: the link back to Prefect, and as many whole tables as fit."""
        text = f"[Open in Prefect]({addresses.prefect_page(self.owner.flow_run_id)}){links}"
        for table in tables:
            longer = f"{text}\n\n{preformatted(table, width=100)}"
            text = longer if len(longer) <= MAX_TAG_VAL_LENGTH else text
        self.run.set_tags({MLFLOW_RUN_NOTE: text})


@contextmanager
def parent_run(kind: str, subject: str, command: str = "") -> Iterator[Parent]:
    """The MLflow run of the flow run that this is called in. Each links to the other."""
    tracker, owner = Tracker(), Owner(home(), str(flow_run.id))
    close_dead_runs(tracker)
    tags = {"kind": kind, _FLOW_RUN_ID: owner.flow_run_id, "prefect_flow_run": str(flow_run.name)}
    tags |= {COMMAND: command[:MAX_TAG_VAL_LENGTH], VERSION: __version__}
    with FileLock(writable_home("locks") / owner.flow_run_id, thread_local=False) as life:
        writable_home("running").joinpath(owner.flow_run_id).touch()
        tracker.patient.check = owner.check
        with tracker.new_run(f"{kind} · {subject[:200]}", tags) as run:
            create_link_artifact(run.url(), "Open in MLflow", "mlflow-run", "The MLflow run")
            announce(f"MLflow run {run.id}: {run.url()}")
            parent = Parent(run, tracker, owner, life)
            parent.describe()
            yield parent
        owner.marker.unlink()  # after a failure, the next run sees to what is left open
    Path(life.lock_file).unlink(missing_ok=True)


def close_dead_runs(tracker: Tracker) -> None:
    """Those whose process was killed, or could not reach MLflow at its end."""
    for marker in home("running").glob("????????-????-????-????-????????????"):
        if not Owner(home(), marker.name).is_alive():
            condition = f"tags.{_FLOW_RUN_ID} = '{marker.name}' and status = 'RUNNING'"
            for run in list(tracker.search(condition)):
                tracker.client.set_terminated(run.id, "KILLED")
                remove_unfinished(run.folder)
            if marker.name != flow_run.id:  # Retry in Prefect's UI keeps the id
                crash_in_prefect(id={"any_": [marker.name]})
            marker.unlink(missing_ok=True)
            home("locks", marker.name).unlink(missing_ok=True)


def crash_in_prefect(**conditions: Any) -> None:
    """End these flow runs and their tasks, which have no process, if they have begun."""
    begun: Any = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    crashed: Any = Crashed(message="Its process was stopped. Start it again, not fresh, to go on.")
    with get_client(sync_client=True) as client:
        runs = FlowRunFilter(**conditions)
        for task in client.read_task_runs(
            flow_run_filter=runs, task_run_filter=TaskRunFilter(state=begun)
        ):
            client.set_task_run_state(task.id, crashed, force=True)
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter(state=begun, **conditions)):
            client.set_flow_run_state(run.id, crashed, force=True)
