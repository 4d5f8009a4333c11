"""What a device can do, and moving tensors and models to it."""

import ctypes
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import Tensor, nn

_M_MMAP_MAX, _USUAL_MMAP_MAX = -4, 65_536  # glibc's


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain `.to` would make the host wait until the GPU has finished all that is queued."""
    return tensor.to(device, non_blocking=device.type != "cpu")


@contextmanager
def visiting(model: nn.Module, device: str) -> Iterator[None]:
    """The model is on the device only while it works, so that it takes no memory from training."""
    try:
        model.to(device)
        yield
    finally:
        model.cpu()


def has_fast_bf16(device: str) -> bool:
    """Without instructions for it, bf16 saves memory but no time."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def free_memory(device: torch.device) -> int:
    """The bytes that this process could still take there."""
    if device.type == "cpu":
        # Weights that are mapped from their file count as available, though they are in use.
        return int(psutil.virtual_memory().available - psutil.Process().memory_info().shared)
    free, total = torch.cuda.mem_get_info()
    allowed = int(total * torch.cuda.get_per_process_memory_fraction())
    return min(free + torch.cuda.memory_reserved(), allowed) - torch.cuda.memory_allocated()


def trim_heap() -> None:
    """Give the system the gaps that freed tensors have left in the host's memory."""
    ctypes.CDLL(None).malloc_trim(0)


def give_back_memory() -> None:
    """All that this process no longer uses, on the host and on a GPU."""
    gc.collect()
    trim_heap()
    torch.cuda.empty_cache()


@contextmanager
def without_heap_gaps() -> Iterator[None]:
    """Each large tensor gets pages of its own, and returns them when it is freed.

    A stage's process otherwise reuses its heap, which is quicker but can double a step's memory.
    """
    mallopt = ctypes.CDLL(None).mallopt
    trim_heap()
    mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
    try:
        yield
    finally:
        mallopt(_M_MMAP_MAX, int(os.environ.get("MALLOC_MMAP_MAX_", _USUAL_MMAP_MAX)))


@contextmanager
def tensor_cores(allowed: bool) -> Iterator[None]:
    """Whether a GPU may round fp32 to TF32. PyTorch's default is yes for cuDNN, no for the rest."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn]
    before = [backend.allow_tf32 for backend in backends]
    for backend in backends:
        backend.allow_tf32 = allowed
    try:
        yield
    finally:
        for backend, was_allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = was_allowed
