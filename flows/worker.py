"""The process that trains and infers.

DeepSpeed keeps process-wide state and prints to standard output, and a kill for lack of memory
should leave the flow alive to report it. So jobs run here, one after another.
"""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import psutil

from cier.errors import UserError
from cier.progress import Listener, Progress

if TYPE_CHECKING:
    from cier.job import Job, Outcome
    from cier.sentiment.job import ClassifierJob
    from cier.training.runtime import Runtime

# glibc returns each large freed tensor to the kernel, and faulting the pages in again costs a tenth
# of a training step on a CPU.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 * 2**30)}


class Worker:
    """Starts at once, so that its slow imports overlap the flow's first tasks."""

    def __init__(self, log: Path, runtime: "Runtime") -> None:
        self.log, self._runtime = log, runtime
        self._start()

    def run(
        self, job: "Job | ClassifierJob", stage: Literal["train", "infer"], listener: Listener
    ) -> "Outcome":
        if self._process.poll() is not None:
            self._start()
        try:
            self._connection.send((job, stage))
            while isinstance(message := self._connection.recv(), Progress):
                listener(message)
        except (EOFError, ConnectionResetError, BrokenPipeError):
            raise self._death() from None
        except BaseException:
            self.close()
            raise
        if isinstance(message, Exception):
            self.close()  # the next job gets a clean process
            raise message
        outcome: Outcome = message
        return outcome

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs, self.log.open("a") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())],
                env=_KEEP_FREED_MEMORY | os.environ,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._connection.send(self._runtime)

    def _death(self) -> UserError:
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return UserError(
                "The training process was killed, which usually means that memory ran out. Lower "
                "batch_size or inference_batch_size, or choose a smaller preset."
            )
        return UserError(f"The training process ended with status {status}. See {self.log}.")


class _PeakMemory:
    """Since it was made. Freed memory is kept, so reading it at each report misses no peak."""

    def __init__(self) -> None:
        import torch

        gc.collect()  # the last job's backbone goes before the next one's comes
        ctypes.CDLL(None).malloc_trim(0)
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        self._process, self._resident = psutil.Process(), 0

    def read(self) -> None:
        self._resident = max(self._resident, self._process.memory_info().rss)

    def measures(self) -> dict[str, float]:
        import torch

        self.read()
        measures = {"peak_memory_gb": self._resident / 1e9}
        if torch.cuda.is_initialized():
            measures["peak_gpu_memory_gb"] = torch.cuda.max_memory_allocated() / 1e9
        return measures


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the flow decides what Ctrl-C ends
    import peft  # noqa: F401 (the slowest imports are made while the flow is still validating)
    import torch

    from cier.training.engines import import_engine

    with suppress(Exception):  # the first job that needs the engine meets it again, and reports it
        import_engine(connection.recv())

    def report(progress: Progress) -> None:
        memory.read()
        connection.send(progress)

    current = None
    while True:
        job, stage = connection.recv()
        if job != current:
            current = job
            memory = _PeakMemory()
        try:
            started = time.perf_counter()
            reply = getattr(current, stage)(report)
            measures = memory.measures() | {"stage_seconds": time.perf_counter() - started}
            reply = replace(reply, measures=reply.measures | measures)
        except UserError as error:
            reply = error
        except torch.OutOfMemoryError:
            reply = UserError(
                "The GPU ran out of memory. Lower batch_size or inference_batch_size, or choose a "
                "smaller preset."
            )
        except Exception:
            # As text: a library's own exception may not survive pickling.
            reply = RuntimeError(f"The {stage} stage failed.\n{traceback.format_exc()}")
        connection.send(reply)


if __name__ == "__main__":
    # When the flow is gone the connection fails, at the next report at the latest.
    _serve(Connection(int(sys.argv[1])))
