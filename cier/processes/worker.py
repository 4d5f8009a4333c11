"""The processes that run stages, as a task sees them.

DeepSpeed keeps process-wide state and prints to standard output, a kill for lack of memory should
leave the flow alive to report it, and Dask kills a worker whose own process grows.
"""

import os
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any
from uuid import uuid4

from cier.errors import UserError
from cier.jobs.base import BaseJob
from cier.jobs.outcome import Outcome, Stage
from cier.processes import LESS_MEMORY
from cier.processes.liveness import POLL_SECONDS, Owner
from cier.processes.tether import tethered
from cier.progress import Listener, Progress
from cier.training.runtime import Runtime

# glibc returns each large freed tensor to the kernel, and faulting the pages in again costs a tenth
# of a training step on a CPU.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 * 2**30)}


class Worker:
    """A process for each rank, kept from stage to stage with its imports and judges."""

    def __init__(self, runtime: Runtime, owner: Owner, environment: Mapping[str, str]) -> None:
        self._runtime, self._owner = runtime, owner
        self._log = owner.home / "logs" / f"stages-{owner.flow_run_id}.log"
        self._rendezvous = self._log.with_name(f"ranks-{uuid4().hex}")
        self._environment = {**environment, **_KEEP_FREED_MEMORY}
        self._environment.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")  # they hold memory
        if runtime.processes > 1:
            share = max(1, len(os.sched_getaffinity(0)) // runtime.processes)
            self._environment.setdefault("OMP_NUM_THREADS", str(share))
        self._ranks: dict[Connection, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        """Unless its processes are all running."""
        if self._ranks and all(each.poll() is None for each in self._ranks.values()):
            return
        self.close()
        for rank in range(self._runtime.processes):
            ours, theirs = Pipe()
            with theirs:
                self._ranks[ours] = tethered(
                    ["cier.processes.stage_process", str(theirs.fileno())],
                    self._log,
                    env=self._environment,
                    pass_fds=[theirs.fileno()],
                )
            ours.send((self._runtime, self._rendezvous, rank))

    def run(
        self, job: BaseJob, stage: Stage, listener: Listener, gpu: int | None = None
    ) -> Outcome:
        """`gpu` numbers the one to use among those that it sees, if not its own."""
        self.start()
        outcomes: dict[Any, Outcome] = {}
        next_check = 0.0
        try:
            for connection in self._ranks:
                with suppress(ConnectionError):  # reading will tell why
                    connection.send((job, stage, gpu))
            while len(outcomes) < len(self._ranks):
                if time.monotonic() > next_check:  # it may ask a shared disk
                    self._owner.check()
                    next_check = time.monotonic() + POLL_SECONDS
                for ready in wait(list(self._ranks), POLL_SECONDS):
                    message = self._receive(ready, stage)
                    if isinstance(message, Progress):
                        listener(message)
                    else:
                        outcomes[ready] = message
        except BaseException:
            self.close()  # the next job gets clean processes
            raise
        return outcomes[next(iter(self._ranks))]

    def close(self) -> None:
        for connection, process in self._ranks.items():
            process.kill()
            process.communicate()
            connection.close()
        self._ranks = {}
        self._rendezvous.unlink(missing_ok=True)

    def _receive(self, connection: Any, stage: Stage) -> Any:
        try:
            message = connection.recv()
        except EOFError, OSError:
            raise self._death(self._ranks[connection].wait(), stage) from None
        if not isinstance(message, Exception):
            return message
        if len(self._ranks) > 1 and not isinstance(message, UserError):
            time.sleep(POLL_SECONDS)  # the error may only be that another rank is dying
            for status in filter(None, (each.poll() for each in self._ranks.values())):
                raise self._death(status, stage)
        raise message

    def _death(self, status: int, stage: Stage) -> UserError:
        if status == -signal.SIGKILL:
            return UserError(
                f"The {stage} stage was killed, which usually means that memory ran out. "
                f"{LESS_MEMORY} If it was not that, the same command goes on where this stopped."
            )
        return UserError(f"The {stage} stage ended with status {status}. See {self._log}.")
