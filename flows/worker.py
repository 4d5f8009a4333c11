"""The processes that train and infer, as the flow sees them.

DeepSpeed keeps process-wide state and prints to standard output, and a kill for lack of memory
should leave the flow alive to report it. So jobs run in `flows.trainer`, one after another.
"""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

from cier.errors import UserError
from cier.progress import Listener, Progress
from deployments.gpus import Claim, Gpu, gpus_for
from deployments.home import home
from deployments.tether import tethered
from flows.display import say
from flows.errors import LESS_MEMORY

if TYPE_CHECKING:
    from cier.job import Job, Outcome
    from cier.sentiment.job import ClassifierJob
    from cier.training.runtime import Runtime

# glibc returns each large freed tensor to the kernel, and faulting the pages in again costs a tenth
# of a training step on a CPU.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 * 2**30)}
POLL_SECONDS = 0.5


def training_log() -> Path:
    from prefect.runtime import flow_run

    return home("logs") / f"train-{flow_run.id}.log"


class Worker:
    """A process for each rank. They start at once, so that their imports overlap other work."""

    def __init__(
        self,
        log: Path,
        runtime: "Runtime",
        gpus: Sequence[Gpu] = (),
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` is called during every wait, and raises to give up."""
        self.log, self._runtime, self._gpus, self._check = log, runtime, gpus, check
        self._ranks: dict[Connection, subprocess.Popen[bytes]] = {}
        self._start()

    @property
    def device(self) -> str:
        """As this process names it."""
        on_gpu = self._gpus and self._runtime.device == "cuda"
        return f"cuda:{self._gpus[0].number}" if on_gpu else self._runtime.device

    def run(
        self, job: "Job | ClassifierJob", stage: Literal["train", "infer"], listener: Listener
    ) -> "Outcome":
        if not self._ranks or any(each.poll() is not None for each in self._ranks.values()):
            self.close()
            self._start()
        outcomes: dict[Any, Outcome] = {}
        next_check = 0.0
        try:
            for connection in self._ranks:
                with suppress(ConnectionError):  # reading will tell why
                    connection.send((job, stage))
            while len(outcomes) < len(self._ranks):
                if time.monotonic() > next_check:  # it may ask a shared disk
                    self._check()
                    next_check = time.monotonic() + POLL_SECONDS
                for ready in wait(list(self._ranks), POLL_SECONDS):
                    message = self._receive(ready)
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
        self._meeting.unlink(missing_ok=True)

    def _receive(self, connection: Any) -> Any:
        try:
            message = connection.recv()
        except (EOFError, OSError):
            raise self._death(self._ranks[connection].wait()) from None
        if not isinstance(message, Exception):
            return message
        if len(self._ranks) > 1 and not isinstance(message, UserError):
            time.sleep(POLL_SECONDS)  # the error may only be that another rank is dying
            for status in filter(None, (each.poll() for each in self._ranks.values())):
                raise self._death(status)
        raise message

    def _start(self) -> None:
        size = self._runtime.processes
        self._meeting = self.log.with_name(f"ranks-{uuid4().hex}")
        environment = os.environ | _KEEP_FREED_MEMORY
        environment.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")  # kernels hold memory
        if size > 1:
            cores = len(os.sched_getaffinity(0))
            environment.setdefault("OMP_NUM_THREADS", str(max(1, cores // size)))
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.visible_as for gpu in self._gpus)
        for rank in range(size):
            ours, theirs = Pipe()
            with theirs, self.log.open("a") as output:
                self._ranks[ours] = tethered(
                    ["flows.trainer", str(theirs.fileno())],
                    output,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                )
            ours.send((self._runtime, self._meeting, rank))

    def _death(self, status: int) -> UserError:
        if status == -signal.SIGKILL:
            return UserError(
                "The training process was killed, which usually means that memory ran out. "
                f"{LESS_MEMORY} If it was not that, the same command goes on where this stopped."
            )
        return UserError(f"The training process ended with status {status}. See {self.log}.")


class Workers:
    """As many as the GPUs can take, each started when it is first needed. A CPU takes one."""

    def __init__(
        self, log: Path, runtime: "Runtime", check: Callable[[], None] = lambda: None
    ) -> None:
        self._log, self._runtime, self._check = log, runtime, check
        self._gpus = gpus_for(runtime.device)
        if 0 < len(self._gpus) < runtime.processes:
            raise UserError(
                f"processes={runtime.processes} needs as many GPUs, and this machine has "
                f"{len(self._gpus)}. Lower it."
            )
        self.capacity = len(self._gpus) // runtime.processes or 1
        self._claims: dict[Worker, Claim] = {}
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def start_one(self) -> None:
        with self._lock:
            if self._idle or len(self._claims) == self.capacity:
                return
            claim = Claim()
            if not self._gpus or claim.take(self._gpus, self._runtime.processes):
                self._idle.append(Worker(self._log, self._runtime, claim.gpus, self._check))
                self._claims[self._idle[-1]] = claim

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        if not (worker := self._take()):
            say("Waiting for a GPU that another run holds.")
        while not worker:
            self._check()
            time.sleep(POLL_SECONDS)
            worker = self._take()
        try:
            yield worker
        finally:
            self._idle.append(worker)

    def close(self) -> None:
        for worker, claim in self._claims.items():
            worker.close()
            claim.release()

    def _take(self) -> Worker | None:
        self.start_one()
        with self._lock:
            return self._idle.pop() if self._idle else None
