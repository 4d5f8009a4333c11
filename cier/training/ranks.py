"""The processes that share a job. A process that has joined none is the only rank."""

import os
import socket
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import distributed


def join(
    device: str,
    rendezvous: Path | None = None,
    number: int = 0,
    size: int = 1,
    on_machine: int | None = None,
) -> None:
    """For as long as this process lasts. `rendezvous` is a new file that every rank can reach.

    Ranks talk over loopback, unless `on_machine` numbers this one among those of its machine.
    """
    if on_machine is None:
        on_machine, loopback = number, socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    os.environ.update(RANK=str(number), LOCAL_RANK=str(on_machine), WORLD_SIZE=str(size))
    if device == "cuda":
        torch.cuda.set_device(on_machine)
    # Not the default store, which listens on every network interface.
    stores: Any = distributed
    store = stores.FileStore(str(rendezvous), size) if rendezvous else stores.HashStore()
    backend = "nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=number, world_size=size)


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gathered[T](own: T) -> list[T]:
    """What each rank gave, in their order. It waits for all of them, but not for a GPU."""
    if count() == 1:
        return [own]
    everyones: list[Any] = [None] * count()
    distributed.all_gather_object(everyones, own, group=_between_hosts())
    return everyones


def share_of(total: int) -> range:
    """This rank's part of `range(total)`. The parts differ in length by at most one."""
    return range(-(-total * rank() // count()), -(-total * (rank() + 1) // count()))


@cache
def _between_hosts() -> Any:
    return distributed.new_group(backend="gloo")
