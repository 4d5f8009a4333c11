"""Prefect's server on loopback, closed to web pages: whoever can start a run can run any command.

`python -m cier_flows.stack.prefect_server PORT [temporary]`
"""

import sys

from cier_flows.addresses import LOOPBACK
from cier_flows.stack.origins import only_own_origin


def _serve(port: int, temporary: bool) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    app = only_own_origin(create_app(ephemeral=temporary, final=True))
    uvicorn.run(app, host=LOOPBACK, port=port, log_level="warning", timeout_graceful_shutdown=3)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), temporary="temporary" in sys.argv)
