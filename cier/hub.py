"""Reaching Hugging Face or its cache, with failures that name the fix."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from cier.errors import UserError

# In seconds. httpcore2 2.19 overflows on a longer wait to connect, as is set to mean "never".
LONGEST_TIMEOUT = 2**31 // 1000

_refusals: list[str] = []  # by a proxy, in this process
_hub_lock = Lock()


@cache
def _replace_hub_client() -> None:
    """The hub and transformers use the cache when offline, but raise when a proxy refuses."""
    from urllib.request import getproxies

    from huggingface_hub import errors, get_session, set_client_factory
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    class Client(httpx.Client):
        def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
            if (limits := request.extensions.get("timeout")) and limits.get("connect"):
                limits["connect"] = min(limits["connect"], LONGEST_TIMEOUT)
            try:
                return super().send(request, **options)
            except httpx.ProxyError as error:
                proxies = getproxies()
                proxy = proxies.get(request.url.scheme) or proxies.get("all", "")
                address = proxy.rpartition("@")[2].rpartition("://")[2]  # without its password
                refusal = f"The proxy {address} refuses {request.url.host} ({error})"
                _refusals.append(refusal)
                raise errors.OfflineModeIsEnabled(refusal) from error
            except httpx.RemoteProtocolError as error:
                # A proxy may just hang up. Under this name it is retried, then the cache is used.
                raise httpx.ReadError(str(error), request=request) from error

    usual = get_session()
    kept = {key: getattr(usual, key) for key in ("event_hooks", "follow_redirects", "timeout")}
    set_client_factory(partial(Client, **kept))


def _watch_proxy() -> Callable[[], str]:
    """Make a refusing proxy count as no network. The result names the fix, if one refuses from now.

    Refusals are noted apart, since transformers reports a missing file without its cause.
    """
    with _hub_lock:  # replacing the client closes the one that another thread may be using
        _replace_hub_client()
    earlier = len(_refusals)
    return lambda: (
        f"{_refusals[-1]}, so only what is already downloaded can be used. Check HTTPS_PROXY, or "
        "give the folder of a copy."
        if len(_refusals) > earlier
        else ""
    )


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Load quietly: transformers' bars and reports would break up our own progress."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    proxy_fix = _watch_proxy()
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        fix = proxy_fix() or (
            "Give a Hugging Face model name or the folder of a saved model. The first use of a "
            "name needs the network, and a gated model needs `hf auth login`."
        )
        raise UserError(f"Could not load '{name}': {reason}\n{fix}") from error


def fetch_config(name: str, revision: str | None) -> dict[str, Any]:
    """The quickest proof that a model can be had. Without a network, the cache's copy serves."""
    from huggingface_hub import errors, hf_hub_download

    proxy_fix = _watch_proxy()
    try:
        if Path(name).is_dir():
            return dict(json.loads(Path(name, "config.json").read_bytes()))
        return dict(
            json.loads(Path(hf_hub_download(name, "config.json", revision=revision)).read_bytes())
        )
    except (OSError, ValueError) as error:
        fix = "Give a Hugging Face model's name and revision, or the folder of a saved model."
        if isinstance(error, errors.GatedRepoError):
            fix = "It is gated. Accept its terms on Hugging Face, then run `hf auth login`."
        elif isinstance(error, errors.LocalEntryNotFoundError):
            fix = (
                "It is not downloaded yet, and Hugging Face is out of reach or refuses it. Check "
                "the name and the network, or give the folder of a copy."
            )
        raise UserError(f"Could not load '{name}'. {proxy_fix() or fix}") from error
