"""A machine's devices, as slots that each run one job at a time."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from threading import Lock
from typing import NamedTuple

import torch

from cier.errors import Busy, UserError
from cier.jobs.base import BaseJob
from cier.jobs.outcome import Outcome, Stage
from cier.processes.liveness import POLL_SECONDS, Owner
from cier.processes.worker import Worker
from cier.progress import Listener
from cier.training.runtime import Runtime


class Gpu(NamedTuple):
    visible_as: str  # in CUDA_VISIBLE_DEVICES
    uuid: str  # a scheduler may call every job's GPU number 0


def gpus_for(device: str) -> list[Gpu]:
    numbers = range(torch.cuda.device_count() if device == "cuda" else 0)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else list(map(str, numbers))
    return [Gpu(names[n], str(torch.cuda.get_device_properties(n).uuid)) for n in numbers]


class Scorer(NamedTuple):
    """A slot's turn at the machine's one process of judges, which visit that slot's GPU."""

    worker: Worker
    turn: Lock
    gpu: int | None

    def run(self, job: BaseJob, stage: Stage, listener: Listener) -> Outcome:
        with self.turn:
            return self.worker.run(job, stage, listener, self.gpu)

    def close(self) -> None:
        with self.turn:
            self.worker.close()


class Slot(NamedTuple):
    """The judges have a process of their own, so that they count in no model's memory."""

    trainer: Worker  # which also infers, with the model that it still holds
    scorer: Scorer


class Machine(ExitStack):
    """A slot for each GPU, or for as many as a job's ranks need. A CPU is one slot."""

    def __init__(
        self, runtime: Runtime, owner: Owner, environment: Mapping[str, str] = os.environ
    ) -> None:
        super().__init__()
        self._runtime, self._owner, self._environment = runtime, owner, environment
        self._gpus = gpus_for(runtime.device)
        if 0 < len(self._gpus) < runtime.processes:
            raise UserError(
                f"processes={runtime.processes} needs as many GPUs, and this machine has "
                f"{len(self._gpus)}. Lower it."
            )
        self.capacity = len(self._gpus) // runtime.processes or 1
        self._opened = 0
        self._idle: SimpleQueue[Slot] = SimpleQueue()
        judges = Worker(Runtime(engine="torch", device=runtime.device), owner, environment)
        self._scorer = Scorer(judges, Lock(), None)
        self.callback(judges.close)

    def warm_up(self) -> None:
        """Start the first slot's processes, so that their imports overlap the caller's work."""
        if slot := self._open_slot():
            slot.trainer.start()
            slot.scorer.worker.start()
            self.give_back(slot)

    def take(self) -> Slot:
        if not self._opened:
            return self._owner.wait_for(self._open_slot, "Waiting for a GPU that another run has.")
        while True:
            self._owner.check()
            if self._idle.empty() and (slot := self._open_slot()):
                return slot
            with suppress(Empty):
                return self._idle.get(timeout=POLL_SECONDS)

    def take_now(self) -> Slot:
        if slot := self._open_slot():
            return slot
        raise Busy("Another run has this machine's GPUs.")

    def give_back(self, slot: Slot) -> None:
        self._idle.put(slot)

    def _open_slot(self) -> Slot | None:
        if self._opened == self.capacity or (self._gpus and not (gpus := self._claim_gpus())):
            return None
        environment, first_gpu = dict(self._environment), None
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.visible_as for gpu in gpus)
            first_gpu = self._gpus.index(gpus[0])
        trainer = Worker(self._runtime, self._owner, environment)
        slot = Slot(trainer, self._scorer._replace(gpu=first_gpu))
        self.callback(trainer.close)
        self._opened += 1
        return slot

    def _claim_gpus(self) -> Sequence[Gpu]:
        """All that a job needs, or none: two runs that each held some would wait for each other."""
        claimed = []
        with ExitStack() as locks:
            for gpu in self._gpus:
                if lock := self._owner.try_lock(f"gpu-{gpu.uuid}"):
                    locks.callback(lock.release)
                    claimed.append(gpu)
                if len(claimed) == self._runtime.processes:
                    self.push(locks.pop_all())
                    return claimed
        return []
