"""Where and how a model runs, kept apart from its hyperparameters."""

from typing import Annotated, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from cier.config import Config
from cier.devices import has_fast_bf16
from cier.errors import UserError


class Runtime(Config):
    engine: Literal["deepspeed", "torch"] = "deepspeed"
    zero_stage: Annotated[int, Field(ge=1, le=3)] = 2
    processes: Annotated[int, Field(ge=1, le=64)] = 1  # that share a job, each with its own GPU
    accumulation_steps: PositiveInt = 1  # the parts in which each process takes its rows of a batch
    offload_optimizer: bool = False  # to the host's memory
    checkpoint_seconds: NonNegativeFloat = 300
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @model_validator(mode="after")
    def _sharing_needs_deepspeed(self) -> Self:
        if self.engine == "torch" and (self.processes > 1 or self.offload_optimizer):
            raise ValueError("processes and offload_optimizer need engine=deepspeed")
        return self

    def resolved(self) -> Runtime:
        """These settings with each `auto` decided for this machine."""
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UserError("device=cuda was set, but PyTorch finds no GPU. Use device=auto.")
        device, precision = self.device, self.precision
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if precision == "auto":
            precision = "bf16" if has_fast_bf16(device) else "fp32"
        return self.model_copy(update={"device": device, "precision": precision})

    def as_parameters(self) -> dict[str, object]:
        return self.model_dump() | ({} if self.engine == "deepspeed" else {"zero_stage": 0})

    @property
    def dtype(self) -> torch.dtype:
        """Of the frozen weights. Trained weights and their optimizer are always fp32."""
        return torch.bfloat16 if self.resolved().precision == "bf16" else torch.float32
