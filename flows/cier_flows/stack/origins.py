"""Closing a server on loopback to the pages of other origins."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cier_flows.addresses import OWN_NAMES


def only_own_origin(app: ASGIApp) -> ASGIApp:
    """CORS stops neither forms nor websockets, nor a page whose name resolves to this machine."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan" and not _is_own(Headers(scope=scope)):
            answer = PlainTextResponse("Open this server as 127.0.0.1 or localhost.", 403)
        await answer(scope, receive, send)

    return guarded


def _is_own(headers: Headers) -> bool:
    """At any port, since a tunnel may change it."""
    own = f"http://{headers.get('host')}"
    return urlsplit(own).hostname in OWN_NAMES and headers.get("origin", own) == own
