"""What each preset fixes for all models. A model's own settings are in its file."""

import json
from importlib.resources import files
from typing import Any

import torch

from cier.protocol import Protocol
from cier.training.runtime import Runtime

_SMALL_TOKENIZER = "HuggingFaceTB/SmolLM2-135M"

PROTOCOLS = {
    "smoke": Protocol(
        reference_tokenizer=_SMALL_TOKENIZER,
        max_training_rows=48,
        max_held_out_rows=16,
        steerability_rows=4,
    ),
    "small": Protocol(reference_tokenizer=_SMALL_TOKENIZER),
    "medium": Protocol(reference_tokenizer=_SMALL_TOKENIZER),
    "paper": Protocol(reference_tokenizer="openlm-research/open_llama_7b_v2"),
}

# The least memory of a GPU, in GiB, in bf16 and in fp32. Training fits itself into less; it is
# the weights and a batch of inference that decide.
_LEAST_GIB = {"paper": {"bf16": 19, "fp32": 38}, "medium": {"bf16": 9, "fp32": 18}}


def automatic_preset(runtime: Runtime) -> tuple[str, str]:
    """The largest preset that the device holds, with the reason."""
    if runtime.device != "cuda":
        return "small", "no GPU is in use"
    gpu = torch.cuda.get_device_properties(0)
    gib = gpu.total_memory / 2**30
    fitting = (name for name, least in _LEAST_GIB.items() if gib >= least[runtime.precision])
    held = f"the largest that the {gib:.0f} GiB of the {gpu.name} hold in {runtime.precision}"
    return next(fitting, "small"), held


def deepspeed_settings() -> dict[str, Any]:
    """The engine adds the stage, the batch size and the clipping to these."""
    return dict(json.loads(files("cier.settings").joinpath("deepspeed.json").read_text()))
