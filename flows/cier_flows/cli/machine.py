"""`cier doctor` and `cier up`."""

from typing import Annotated

from cier.display import show
from cier.errors import UserError
from cier_flows.cli.options import Json, option
from cier_flows.home import home


def doctor(*, as_json: Json = False) -> None:
    """Check the device, training on it, model access and free disk."""
    from cier.doctor import examine

    findings = list(examine(home()))
    if as_json:
        show([], [finding._asdict() for finding in findings], as_json)
    else:
        print("\n".join(f"{state:8} {check}: {detail}" for check, state, detail in findings))
    if failed := [finding.check for finding in findings if finding.state == "failed"]:
        raise UserError(f"The default benchmark cannot run here. See above: {', '.join(failed)}.")


def up(
    *,
    prefect_port: Annotated[int | None, option("Default: 4200, or any if that is taken.")] = None,
    mlflow_port: Annotated[int | None, option("Default: 5000, or any if that is taken.")] = None,
    page_port: Annotated[int | None, option("Default: 8501, or any if that is taken.")] = None,
) -> None:
    """Serve a page to try models on, MLflow, and Prefect with a worker, until Ctrl-C."""
    from cier_flows.stack.prefect_client import named_server, set_up_prefect

    set_up_prefect()
    from cier_flows.stack.up import serve

    serve(named_server(), prefect_port, mlflow_port, page_port)
