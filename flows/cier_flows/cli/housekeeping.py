"""`cier runs`, `cier models`, `cier clean`, `cier name` and `cier retrain`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from cier.display import say, show
from cier.errors import UserError
from cier.settings import Preset
from cier_flows.cli.options import AnyCase, Json, option
from cier_flows.cli.training import run_flow
from cier_flows.home import home

_Run = Annotated[str | None, option("A benchmark's or job's id. Default: the latest benchmark.")]
_Model = Annotated[str | None, option("Which of a benchmark's models. Default: cier.")]


def runs(*, as_json: Json = False) -> None:
    """List the runs and their models, the newest last."""
    from cier_flows.listing import described, listed_runs, run_table
    from cier_flows.tracking.store import Tracker, has_store

    found = [described(each) for each in reversed(listed_runs(Tracker()))] if has_store() else []
    if not found:
        say(f"{home()} has no runs. Run `cier benchmark`, or set CIER_HOME.")
    show(map(run_table, found), found, as_json)


def models(
    name: Annotated[str | None, option("A model, or FILE.py:CLASS.")] = None,
    /,
    *,
    preset: Annotated[Preset, option("Whose settings to print."), AnyCase] = "auto",
    check: Annotated[bool, option("Instead, hold the model to the contract.")] = False,
    as_json: Json = False,
) -> None:
    """List the models, print one's settings, or check one of your own."""
    if check:
        return _check(name, as_json)
    from cier.settings.descriptions import listed_models, settings_table

    table, content = listed_models() if name is None else settings_table(name, preset)
    return show([table], content, as_json)


def _check(name: str | None, as_json: bool) -> None:
    from cier.contract import findings

    if name is None:
        raise UserError("Give the model to check, such as my_file.py:MyModel.")
    with redirect_stdout(sys.stderr):  # DeepSpeed prints there
        found = findings(name)
    if as_json:
        show([], found, as_json)
    else:
        print(
            "\n".join(
                f"{'failed' if fault else 'ok':8}{check}. {fault or ''}"
                for check, fault in found.items()
            )
        )
    if any(found.values()):
        raise UserError("The model breaks the contract. See above.")


def clean(
    *run: Annotated[str, option("Default: those deleted in MLflow, or that finished nothing.")],
    older_than: Annotated[
        float | None,
        option("Take the runs that began over this many days ago.", metavar="DAYS"),
        Parameter(validator=Number(gte=0)),
    ] = None,
    yes: Annotated[bool, option("Remove it. Without this, nothing is removed.")] = False,
    as_json: Json = False,
) -> None:
    """Show what removing runs would free, and with --yes remove them."""
    from cier.report.table import Cell, Table
    from cier_flows import cleaning
    from cier_flows.listing import SHORT_ID, megabytes, size_of
    from cier_flows.tracking.store import Tracker, has_store

    if not has_store():
        raise UserError(f"{home()} has no runs. Set CIER_HOME to the folder to clean.")
    tracker = Tracker()
    plan = cleaning.plan_cleaning(tracker, run, older_than)
    parts = {
        f"{each.run.id[:SHORT_ID]} {each.run.info.run_name}": plan.folders_of(each)
        for each in plan.runs
    } | plan.others
    rows: list[list[str | Cell]] = [[k, megabytes(size_of(v, True))] for k, v in parts.items()]
    freed = size_of(plan.folders, freed=True)
    if yes:
        cleaning.clean(tracker, plan)
    for each, reason in plan.spared:
        say(f"{each.run.id[:SHORT_ID]} is kept: {reason}.")
    total = f"{'Freed' if yes else 'It would free'} {megabytes(freed).text} MB."
    table = Table("Removed" if yes else "To remove", ["What", "MB"], rows, [total])
    content = {"runs": [each.run.id for each in plan.runs], "bytes": freed, "removed": yes}
    show([table] if rows else [], content, as_json)
    if not rows:
        say("There is nothing to remove. Give runs' ids from `cier runs`, or --older-than DAYS.")
    elif not yes:
        say("Nothing was removed. Add --yes to remove it.")


def name(
    name: Annotated[str, option("Such as shop. Using it again makes a new version.")],
    run: _Run = None,
    /,
    *,
    model: _Model = None,
) -> None:
    """Give a trained model a name, by which to ask it."""
    from cier_flows.querying import find_job, model_folder
    from cier_flows.tracking.names import give_name
    from cier_flows.tracking.store import Tracker

    tracker = Tracker()
    job, _ = find_job(tracker, run, model, prefers_named=False)
    model_folder(job)
    say(f"It is now {give_name(tracker, name, job)}. To ask it: cier recommend {name} --user USER")


def retrain(
    run: _Run = None,
    /,
    *,
    model: _Model = None,
    name: Annotated[str | None, option("Also give it this name.")] = None,
    as_json: Json = False,
) -> None:
    """Train a final model on every row, with a benchmark's settings and epochs."""
    result = run_flow("retrain", run=run or "", model=model or "", name=name or "")
    show([], {key: getattr(result, key) for key in ("dataset", "model", "run_id")}, as_json)
