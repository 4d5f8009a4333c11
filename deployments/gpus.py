"""Gives each GPU to one run at a time, among all those that share a CIER_HOME."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from deployments.home import home


class Gpu(NamedTuple):
    number: int  # in this process
    visible_as: str  # in CUDA_VISIBLE_DEVICES
    uuid: str  # a scheduler may call every job's GPU number 0


def gpus_for(device: str) -> list[Gpu]:
    import torch

    if device != "cuda":
        return []
    numbers = range(torch.cuda.device_count())
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else list(map(str, numbers))
    return [Gpu(n, names[n], str(torch.cuda.get_device_properties(n).uuid)) for n in numbers]


class Claim:
    """Ends with `release`, or with the process."""

    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        self._locks: list[BaseFileLock] = []

    def take(self, gpus: Sequence[Gpu], count: int) -> bool:
        """All `count`, or none: two jobs that each held some would wait for each other."""
        for gpu in gpus:
            lock = FileLock(home("locks") / f"gpu-{gpu.uuid}", blocking=False, thread_local=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            self.gpus.append(gpu)
            self._locks.append(lock)
            if len(self.gpus) == count:
                return True
        self.release()
        return False

    def release(self) -> None:
        for lock in self._locks:
            lock.release()
        self.gpus, self._locks = [], []
