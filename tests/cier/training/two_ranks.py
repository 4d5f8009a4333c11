"""Trains in several ways, alone or as one of two ranks. test_ranks.py compares the two."""

import sys
from dataclasses import replace
from pathlib import Path

from cier.data.sample import synthetic_sample
from cier.models import model_class
from cier.training import ranks
from cier.training.runtime import Runtime
from tests.support import DEVICE, Interrupted, make_job, stopping_at, tiny_config

# 33 training rows: the last batch has one, so a rank gets none. Keywords and sentences differ in
# length, so the ranks hold different numbers of target tokens.
DATASET = synthetic_sample(records=42, users=9, items=7)
_SHARED = {"epochs": 2, "batch_size": 8, "inference_batch_size": 3, "max_gradient_norm": 0.5}
CASES = {
    "stage 1": ("cier", {"zero_stage": 1}),
    "stage 2": ("cier", {"zero_stage": 2}),
    "stage 3": ("cier", {"zero_stage": 3}),
    "stage 1, accumulated": ("cier", {"zero_stage": 1, "accumulation_steps": 2}),
    "stage 2, accumulated, offloaded": (
        "cier",
        {"accumulation_steps": 3, "offload_optimizer": True},
    ),
    "stage 3, accumulated, offloaded": (
        "cier",
        {"zero_stage": 3, "accumulation_steps": 2, "offload_optimizer": True},
    ),
    "cier-plus": ("cier-plus", {"zero_stage": 3, "accumulation_steps": 2}),
    "peter": ("peter", {"zero_stage": 3, "accumulation_steps": 2}),
    "svdpp": ("svdpp", {}),
}


def job_of(model, backbone, folder):
    config = tiny_config(backbone, lora_learning_rate=3e-3, id_learning_rate=1e-2, decay_share=0.5)
    if model != "cier":
        config = model_class(model).presets["smoke"]
    own = {
        "peter": {"dropout": 0},
        "cier-plus": {"backbone": backbone, "lora_dropout": 0, "lora_learning_rate": 3e-3},
    }
    changes = _SHARED | own.get(model, {})
    config = config.model_copy(update=changes)
    return make_job(folder, DATASET, config, model=model, steerability_rows=2, max_tokens=8)


def _as_rank(rank, backbone, folder):
    ranks.join(DEVICE, folder / "rendezvous", rank, 2)
    for name, (model, settings) in CASES.items():
        runtime = Runtime(device=DEVICE, precision="fp32", checkpoint_seconds=0, **settings)
        job = job_of(model, backbone, folder / f"{name} {rank}")
        job = replace(job, runtime=runtime, folder=folder / name)
        if name in ("stage 2", "stage 3"):
            job.checkpoints = folder / f"{name} checkpoints"
            try:
                job.train(stopping_at(7))
            except Interrupted:
                ranks.gathered("the first rank has written its checkpoint")
        assert job.train().measures.get("resumed_at_step") == (job.checkpoints and 6)
        job.infer()


if __name__ == "__main__":
    _as_rank(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
