"""The two ways to take an optimizer step: DeepSpeed ZeRO and plain PyTorch."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from cier.devices import tensor_cores
from cier.layers.dropout import quicken_dropout
from cier.models.base import Loss, Trainable
from cier.training import ranks
from cier.training.runtime import Runtime
from cier.training.weights import unpartition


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
    with tensor_cores(runtime.dtype != torch.float32):
        if runtime.engine == "torch":
            yield TorchEngine(model)
        else:
            with _zero_engine(model, runtime, deepspeed_settings) as engine:
                yield engine


@contextmanager
def _zero_engine(
    model: Trainable, runtime: Runtime, deepspeed_settings: Mapping[str, Any] | None
) -> Iterator[Engine]:
    settings = dict(deepspeed_settings or {})
    zero = {**settings.get("zero_optimization", {}), "stage": runtime.zero_stage}
    if runtime.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    settings |= {
        "train_micro_batch_size_per_gpu": model.config.batch_size,  # only for its statistics
        "managed_gradient_accumulation": False,  # each `step` is one, as in PyTorch
        "gradient_clipping": model.config.max_gradient_norm or 0.0,
        "zero_allow_untested_optimizer": True,  # SGD; the tests hold it to plain PyTorch
        "zero_force_ds_cpu_optimizer": False,  # PyTorch's fused one needs no compiler
        "zero_optimization": zero,
    }
    deepspeed = _deepspeed(runtime.resolved().device)
    # DeepSpeed's own bf16 mode stays off: it would round the trained weights too.
    engine, *_ = deepspeed.initialize(model=model, optimizer=model.optimizer(), config=settings)
    try:
        yield engine
    finally:
        engine.destroy()
    if runtime.zero_stage == 3:
        unpartition(model)


def optimizer_state(engine: Engine) -> dict[str, Any]:
    """This rank's moments and step counts, on the CPU, without ZeRO's copy of the weights."""
    state = engine.optimizer.state_dict()
    state = state[key] if (key := _inner_key(state)) else state
    on_cpu: dict[str, Any] = tree_map_only(Tensor, Tensor.cpu, state)
    return on_cpu


def restore_optimizer(engine: Engine, state: dict[str, Any]) -> None:
    optimizer: Any = engine.optimizer
    fresh = optimizer.state_dict()
    if key := _inner_key(fresh):
        # ZeRO takes a list with every rank's state, and reads its own.
        optimizer.load_state_dict([fresh | {key: state}] * ranks.count(), True, True)
    else:
        optimizer.load_state_dict(state)


def _inner_key(state: Mapping[str, Any]) -> str | None:
    """Where ZeRO 1 and 2, or ZeRO 3, keep the state of the optimizer that they wrap."""
    return next(
        (key for key in ("base_optimizer_state", "optimizer_state_dict") if key in state), None
    )


def import_engine(runtime: Runtime) -> None:
    """Pay for the engine's imports now, so that they are in no model's training time."""
    if runtime.engine == "deepspeed":
        _deepspeed(runtime.resolved().device)


@cache
def _deepspeed(device: str) -> Any:
    os.environ["DS_ACCELERATOR"] = device  # read when DeepSpeed is imported
    if not torch.distributed.is_initialized():
        ranks.join(device)
    import deepspeed

    # ZeRO 3 would repeat this for every weight at every step.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    # Avoids a long compile, which needs g++.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
    return deepspeed
