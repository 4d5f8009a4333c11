"""Riding out a tracking server that goes away for a while."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException

from cier.errors import RunStopped
from deployments import addresses
from flows.display import say

_MOST_HOURS = 12
_SECONDS_BETWEEN_TRIES = 3


def is_away(uri: str) -> bool:
    return addresses.is_http(uri) and not addresses.answers(uri)


class PatientClient:
    """An `MlflowClient` whose calls wait for the server. MLflow's own retries last four minutes."""

    def __init__(self, uri: str, check: Callable[[], None] | None) -> None:
        """`check` is called while waiting, and raises to give up."""
        self._uri, self._client, self._check = uri, MlflowClient(uri), check

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._client, name)

        def call(*arguments: Any, **options: Any) -> Any:
            secret = urlsplit(self._uri).netloc.rpartition("@")[0]
            may_be_just_back = addresses.is_http(self._uri)
            while True:
                try:
                    return method(*arguments, **options)
                except (MlflowException, requests.RequestException) as error:
                    if isinstance(error, RestException):  # the server's own answer
                        raise
                    if is_away(self._uri):
                        self._wait()
                    elif may_be_just_back:
                        may_be_just_back = False
                    elif addresses.is_http(self._uri) and secret:
                        # MLflow quotes the address whole.
                        raise MlflowException(str(error).replace(f"{secret}@", "")) from None
                    else:
                        raise

        return call

    def _wait(self) -> None:
        server = addresses.without_credentials(self._uri)
        deadline = time.monotonic() + 3600 * _MOST_HOURS
        say(f"The MLflow server at {server} is away. Waiting up to {_MOST_HOURS} hours for it.")
        while is_away(self._uri):
            if time.monotonic() > deadline:
                raise RunStopped(
                    f"The MLflow server at {server} did not come back. Start it and run the same "
                    "command again: finished jobs and checkpoints are kept."
                )
            if self._check:
                self._check()
            time.sleep(_SECONDS_BETWEEN_TRIES)
