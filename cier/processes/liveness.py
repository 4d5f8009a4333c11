"""Whether a flow run is alive, for any process that sees its CIER_HOME.

The run holds a file lock, which ends with its process however that ends.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from cier.display import say
from cier.errors import Abandoned

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Owner:
    """The flow run that a piece of work is for."""

    home: Path
    flow_run_id: str

    @property
    def marker(self) -> Path:
        """Exists until the run has been closed in MLflow."""
        return self.home / "running" / self.flow_run_id

    def try_lock(self, name: str) -> BaseFileLock | None:
        """The lock of this name in CIER_HOME, now held; or None if another has it."""
        lock = FileLock(self.home / "locks" / name, blocking=False, thread_local=False)
        with suppress(Timeout):
            lock.acquire()
            return lock
        return None

    def is_alive(self) -> bool:
        if not self.marker.exists():
            return False
        if lock := self.try_lock(self.flow_run_id):
            lock.release()
        return lock is None

    def check(self) -> None:
        if not self.is_alive():
            raise Abandoned(f"The run has ended, or this machine does not share {self.home}.")

    def wait_for[T](self, attempt: Callable[[], T | None], notice: str = "") -> T:
        """Repeat `attempt` until it gives something, for as long as the run is alive."""
        self.check()
        if (found := attempt()) is None and notice:
            say(notice)
        while found is None:
            time.sleep(POLL_SECONDS)
            self.check()
            found = attempt()
        return found
