"""A command's Prefect server: the user's own, that of `cier up`, or a temporary one."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cier.errors import UserError
from cier.processes.service import Service
from cier_flows import addresses
from cier_flows.databases import opening_database
from cier_flows.home import home, point_prefect_at_home


def set_up_prefect() -> None:
    """Must come before Prefect is imported."""
    point_prefect_at_home()
    addresses.remove_stale_pointer()


def named_server() -> str | None:
    """The address of the server that Prefect has been told of, if any. Raises if it is down."""
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if api := get_current_settings().api.url:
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
def temporary_server() -> Iterator[dict[str, str]]:
    """The variables that lead to it. It starts meanwhile, and lasts until Prefect's last logs."""
    with opening_database("prefect"):
        port, login = addresses.free_port(), addresses.new_login()
        arguments = ["cier_flows.stack.prefect_server", str(port), "temporary"]
        environment = os.environ | {"PREFECT_SERVER_API_AUTH_STRING": login}
        server = Service("temporary Prefect server", arguments, environment, home("logs"))
        atexit.register(server.stop)
        api = f"http://{addresses.LOOPBACK}:{port}/api"
        yield {
            "PREFECT_API_URL": api,
            "PREFECT_API_AUTH_STRING": login,
            # It has no UI, but shares its database with that of `cier up`.
            "PREFECT_UI_URL": addresses.ui_address("prefect"),
        }
        server.wait_until(lambda: addresses.answers(f"{api}/health"))


def talking_to(variables: dict[str, str]) -> Any:
    """A context in which Prefect has these settings, although it has read its environment."""
    from prefect import settings

    return settings.temporary_settings({getattr(settings, k): v for k, v in variables.items()})
