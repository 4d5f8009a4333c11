"""The `cier-retrain` flow: a final model, from every row."""

from prefect import flow

from cier.errors import UserError
from cier.jobs.final import check_repeatable, final_order
from cier.report.results import Result
from cier.settings.overrides import overridden
from cier.settings.preflight import refusals
from cier.training.runtime import Runtime
from cier.training.saved import saved_settings
from cier_flows.commands import command_line
from cier_flows.home import home
from cier_flows.messages import announce, for_the_form
from cier_flows.querying import find_job, model_folder
from cier_flows.runner import open_runner
from cier_flows.tracking.flow_runs import parent_run
from cier_flows.tracking.names import check_name, give_name
from cier_flows.tracking.store import Tracker

_KEPT_RUNTIME = ("engine", "accumulation_steps")


@flow(name="cier-retrain", persist_result=False)
@for_the_form
def retrain(run: str = "", model: str = "", name: str = "") -> Result:
    """Train a model on every row, with the settings and epochs that a benchmark chose.

    Args:
        run: The MLflow id of a benchmark or of one job. Empty: the latest benchmark.
        model: Which of a benchmark's models. Empty: cier, or its only one.
        name: What to call it in MLflow's registry, if anything.
    """
    if name:
        check_name(name)
    job, chosen = find_job(Tracker(), run or None, model or None, prefers_named=False)
    parameters = {**chosen.parameters, "settings_from": job.id}
    kept = {key: parameters[key] for key in _KEPT_RUNTIME if parameters.get(key, "none") != "none"}
    runtime = overridden(Runtime(), kept).resolved()
    address, config = saved_settings(model_folder(job))
    if refused := refusals({address: config}, runtime):
        raise UserError(refused[address])
    check_repeatable(address, config)
    epochs = int(chosen.figures.get("best_epoch", 0))
    order = final_order(address, config, parameters, epochs, runtime, home("datasets"))
    command = command_line("retrain", [job.id], name=name)
    with (
        parent_run("final model", f"{chosen.model} · {chosen.dataset}", command) as parent,
        open_runner(parent, runtime, dask="", fresh=False) as runner,
    ):
        [result] = runner.run([order])
        if not (result and (trained := parent.tracker.get(result.run_id))):
            raise UserError("The training failed. Its cause is above.")
        called = give_name(parent.tracker, name, trained).name if name else result.run_id
        announce(
            f"It trained on all {result.figures['training_rows']:,.0f} rows, so it has no test "
            f"figures. To ask it: cier recommend {called} --user USER"
        )
        return result
