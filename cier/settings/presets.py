"""What each preset fixes for all models. A model's own settings are in its file."""

import json
from importlib.resources import files
from typing import Any

from cier.protocol import Protocol

_SMALL_TOKENIZER = "HuggingFaceTB/SmolLM2-135M"

PROTOCOLS = {
    "smoke": Protocol(
        reference_tokenizer=_SMALL_TOKENIZER,
        max_training_rows=48,
        max_held_out_rows=16,
        steerability_rows=4,
    ),
    "small": Protocol(reference_tokenizer=_SMALL_TOKENIZER),
    "paper": Protocol(reference_tokenizer="openlm-research/open_llama_7b_v2"),
}

# An estimate, which a 40 GB card meets: 13 GiB of bf16 weights, and as much again for the
# activations of a batch of 64.
_PAPER_GPU_GIB = 36


def automatic_preset(device: str) -> tuple[str, str]:
    """`paper` where a GPU can hold it and `small` otherwise, with the reason."""
    import torch

    from cier.training.runtime import has_fast_bf16

    if device != "cuda":
        return "small", "no GPU is in use"
    gpu = torch.cuda.get_device_properties(0)
    if gpu.total_memory >= _PAPER_GPU_GIB * 2**30 and has_fast_bf16(device):
        return "paper", f"the {gpu.name} can hold its 7B backbone"
    return "small", f"`paper` needs bf16 and {_PAPER_GPU_GIB} GiB, which the {gpu.name} lacks"


def deepspeed_settings() -> dict[str, Any]:
    """The engine adds the stage, the batch size and the clipping to these."""
    return dict(json.loads(files("cier.settings").joinpath("deepspeed.json").read_text()))
