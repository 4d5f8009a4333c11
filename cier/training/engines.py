"""The two ways to take an optimizer step: DeepSpeed ZeRO and plain PyTorch."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from cier.layers.dropout import quicken_dropout
from cier.models.base import Loss, Trainable
from cier.training.runtime import Runtime


class Engine(Protocol):
    optimizer: torch.optim.Optimizer

    def __call__(self, batch: Any) -> dict[str, Loss]: ...

    def backward(self, loss: Tensor) -> None: ...

    def step(self) -> None:
        """Clip the gradients, update the weights and clear the gradients."""


class TorchEngine:
    def __init__(self, model: Trainable) -> None:
        self.model = model
        self.optimizer = model.optimizer()

    def __call__(self, batch: Any) -> dict[str, Loss]:
        return self.model.forward(batch)

    def backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)

    def step(self) -> None:
        if limit := self.model.config.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit)
        self.optimizer.step()
        self.optimizer.zero_grad()


@contextmanager
def open_engine(
    model: Trainable, runtime: Runtime, deepspeed_settings: Mapping[str, Any] | None = None
) -> Iterator[Engine]:
    """An engine for a model that is already on its device."""
    quicken_dropout(model)
    if runtime.engine == "torch":
        yield TorchEngine(model)
        return
    settings = dict(deepspeed_settings or {})
    settings |= {
        "train_micro_batch_size_per_gpu": model.config.batch_size,
        "gradient_clipping": model.config.max_gradient_norm or 0.0,
        "zero_allow_untested_optimizer": True,  # SGD; the tests hold it to plain PyTorch
        "zero_optimization": {**settings.get("zero_optimization", {}), "stage": runtime.zero_stage},
    }
    deepspeed = _deepspeed_alone(runtime.resolved().device)
    # DeepSpeed's own bf16 mode stays off: it would round the trained weights too.
    engine, *_ = deepspeed.initialize(model=model, optimizer=model.optimizer(), config=settings)
    try:
        yield engine
    finally:
        engine.destroy()


def import_engine(runtime: Runtime) -> None:
    """Pay for the engine's imports now, so that they are in no model's training time."""
    if runtime.engine == "deepspeed":
        _deepspeed_alone(runtime.resolved().device)


@cache
def _deepspeed_alone(device: str) -> Any:
    """DeepSpeed in a process group of one, which lasts as long as the process."""
    loopback = socket.if_indextoname(1)
    os.environ.update(
        DS_ACCELERATOR=device,  # read when DeepSpeed is imported
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
        RANK="0",
        LOCAL_RANK="0",
        WORLD_SIZE="1",
    )
    import deepspeed

    # Avoids a long compile, which needs g++, of an operation that one process has no use for.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    backend = "nccl" if device == "cuda" else "gloo"
    # A store in memory, since the default one listens on every network interface.
    store = torch.distributed.HashStore()  # type: ignore[attr-defined]
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    deepspeed.init_distributed(backend, auto_mpi_discovery=False)
    return deepspeed
