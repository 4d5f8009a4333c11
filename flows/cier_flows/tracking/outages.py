"""Riding out a tracking server that goes away for a while."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException

from cier.display import say
from cier.errors import RunStopped
from cier_flows import addresses

_MOST_HOURS = 12
_SECONDS_BETWEEN_TRIES = 3


def is_away(uri: str) -> bool:
    return addresses.is_http(uri) and not addresses.answers(uri)


class PatientClient:
    """An `MlflowClient` whose calls wait for the server. MLflow's own retries last four minutes."""

    def __init__(self, uri: str) -> None:
        self._uri, self._client = uri, MlflowClient(uri)
        self.check: Callable[[], None] = lambda: None  # raises to give up waiting

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method, secret = getattr(self._client, name), urlsplit(self._uri).netloc.rpartition("@")[0]

        def call(*arguments: Any, **options: Any) -> Any:
            may_be_just_back = True
            while True:
                try:
                    return method(*arguments, **options)
                except (MlflowException, requests.RequestException) as error:
                    # A RestException is the server's own answer.
                    if isinstance(error, RestException) or not addresses.is_http(self._uri):
                        raise
                    if is_away(self._uri):
                        self._wait()
                    elif may_be_just_back:
                        may_be_just_back = False
                    else:  # MLflow quotes the address whole
                        said = str(error).replace(f"{secret}@", "") if secret else str(error)
                        raise MlflowException(said) from None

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
            self.check()
            time.sleep(_SECONDS_BETWEEN_TRIES)
