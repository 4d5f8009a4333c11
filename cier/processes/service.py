"""Programs that a command starts, watches and stops."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from cier.errors import UserError
from cier.processes.tether import tethered

_START_SECONDS = 180
_STOP_SECONDS = 20


class Service:
    """A Python module run as a program, with its output in a log file."""

    def __init__(
        self, name: str, arguments: Sequence[str], environment: Mapping[str, str], logs: Path
    ) -> None:
        self.name = name
        self.log = logs / f"{name.lower().replace(' ', '-')}.log"
        self.process = tethered(arguments, self.log, env=environment)

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            status = self.process.poll()  # before `ready`, which may wait for this very exit
            if ready():
                return
            if status is not None:
                self.check_running()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready within {_START_SECONDS} s")
            time.sleep(0.2)

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise self._failure(f"ended with status {self.process.returncode}")

    def stop(self) -> None:
        """Ask it to stop, then end whatever is left of it and of what it started."""
        family = []
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)
        for ending in (signal.SIGTERM, signal.SIGKILL):
            # The group holds the orphans of a service that died; `family`, any that left the group.
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, ending)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(ending)
            _, family = psutil.wait_procs(family, timeout=5)
        self.process.wait()

    def _failure(self, what: str) -> UserError:
        ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return UserError(f"The {self.name} {what}. Its log, {self.log}, ends:\n{ending}")
