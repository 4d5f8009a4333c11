"""The program that a `Worker` starts: one rank, which runs stage after stage."""

import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import torch

from cier.devices import give_back_memory, trim_heap
from cier.errors import UserError
from cier.files import explaining_full_disk
from cier.metrics.cost import PEAK_GPU_MEMORY, PEAK_MEMORY
from cier.processes import LESS_MEMORY
from cier.processes.collector import collect_as_usual
from cier.progress import Progress
from cier.training import ranks
from cier.training.engines import import_engine
from cier.training.runtime import Runtime

_SECONDS_BETWEEN_TRIMS = 30


class _PeakMemory:
    """The peak since this was made. Freed memory is kept, so reading at each report finds it."""

    def __init__(self) -> None:
        self._trimmed_at = time.monotonic()
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        self._process, self._resident = psutil.Process(), 0

    def read(self) -> None:
        self._resident = max(self._resident, self._process.memory_info().rss)
        # Batches of ever new sizes leave gaps, which in time would double the peak.
        if time.monotonic() - self._trimmed_at > _SECONDS_BETWEEN_TRIMS:
            trim_heap()
            self._trimmed_at = time.monotonic()

    def measures(self) -> dict[str, float]:
        self.read()
        measures = {PEAK_MEMORY.key: self._resident / 1e9}
        if torch.cuda.is_initialized():
            measures[PEAK_GPU_MEMORY.key] = torch.cuda.max_memory_allocated() / 1e9
        return measures


def _explained(error: Exception, stage: str) -> Exception:
    if isinstance(error, UserError):
        return error
    if isinstance(error, torch.OutOfMemoryError):
        return UserError(f"The GPU ran out of memory. {LESS_MEMORY}")
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return UserError(f"The machine ran out of memory. {LESS_MEMORY}")
    # As text: a library's own exception may not survive pickling.
    return RuntimeError(f"The {stage} stage failed.\n{traceback.format_exc()}")


def _serve(connection: Connection, runtime: Runtime, rendezvous: Path, rank: int) -> None:
    if runtime.processes > 1:
        ranks.join(runtime.device, rendezvous, rank, runtime.processes)
    # The slowest imports are made while the data is still being checked.
    with suppress(Exception):  # the first job that needs the engine meets it again, and reports it
        import_engine(runtime)
    if runtime.engine == "deepspeed":
        import peft  # noqa: F401
    collect_as_usual()

    def report(progress: Progress) -> None:
        memory.read()
        if rank == 0:
            connection.send(progress)

    current = None
    while True:
        job, stage, gpu = connection.recv()
        if job != current:
            if current is not None:  # its backbone goes before the next one's comes
                current = None
                give_back_memory()
            current = job
            memory = _PeakMemory()
        try:
            if gpu is not None:
                torch.cuda.set_device(gpu)
            started = time.perf_counter()
            with explaining_full_disk(job.folder):
                reply = getattr(current, stage)(report)
            reply.measures[f"stage_seconds.{stage}"] = time.perf_counter() - started
            if stage != "score":  # the judges are no cost of the model
                reply.measures |= memory.measures()
        except Exception as error:
            reply = _explained(error, stage)
        if stage != "train":
            # The backbone makes room for the judges, and they for the next backbone.
            current = job = None
            give_back_memory()
        connection.send(reply)


if __name__ == "__main__":
    _connection = Connection(int(sys.argv[1]))
    _serve(_connection, *_connection.recv())
