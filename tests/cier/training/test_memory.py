"""Training in little memory gives exactly what it gives in plenty."""

import pytest
import torch
from safetensors.torch import load_file

from cier.data.sample import synthetic_sample
from cier.models import model_class
from cier.models.base import joint_loss
from cier.training import memory
from cier.training.runtime import Runtime
from tests.support import EXAMPLES, make_job, tiny_cier, tiny_config

DATASET = synthetic_sample(records=40, users=9, items=7)


def allow(monkeypatch, activation_bytes):
    monkeypatch.setattr(memory, "_COPIES", 0)
    free = activation_bytes / memory._ACTIVATIONS_SHARE
    monkeypatch.setattr(memory, "free_memory", lambda device: free)


@pytest.mark.parametrize(
    ("model", "runtime"),
    [
        ("cier", {}),
        ("cier", {"zero_stage": 3, "precision": "bf16"}),
        ("cier-plus", {"accumulation_steps": 2}),
        ("pepler", {}),
    ],
)
def test_the_weights_are_the_same_even_with_dropout(
    backbones, tmp_path, monkeypatch, model, runtime
):
    config = tiny_config(backbones["sentencepiece"], lora_dropout=0.2, batch_size=8, epochs=1)
    if model != "cier":
        own = {"backbone": config.backbone, "gpt2": backbones["gpt2"], "epochs": 1}
        smoke = model_class(model).presets["smoke"]
        config = smoke.model_copy(update={k: v for k, v in own.items() if hasattr(smoke, k)})

    def train(name):
        job = make_job(tmp_path / name, DATASET, config, "deepspeed", model=model, max_tokens=8)
        job.runtime = job.runtime.model_copy(update=runtime)
        measures = job.train().measures
        weights = {path.name: load_file(path) for path in job.folder.rglob("*.safetensors")}
        return weights, measures.get("recomputed_share")

    expected, share = train("plenty")
    assert share is None
    allow(monkeypatch, 100_000)
    weights, share = train("little")
    assert share > 0.5
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)


def test_a_batch_keeps_what_fits_and_a_short_one_keeps_all(backbones, monkeypatch):
    model = tiny_cier(backbones["sentencepiece"], batch_size=32).train()
    batches = memory._longest_batches(model, EXAMPLES)
    assert (batches(32).target >= 0).all()
    whole, short = (memory._activation_bytes(model, batches(rows)) for rows in (32, 8))
    allow(monkeypatch, 0.9 * whole)
    with memory.fitted_to_memory(model, EXAMPLES, Runtime()):
        assert 0.4 * whole < memory._activation_bytes(model, batches(32)) < 0.9 * whole
        assert memory._activation_bytes(model, batches(8)) == short


def test_a_rehearsal_that_runs_out_of_memory_keeps_less(backbones, monkeypatch):
    model = tiny_cier(backbones["sentencepiece"]).train()
    batch = memory._longest_batches(model, EXAMPLES)(4)
    checkpointing = memory._Checkpointing(model.language_model.model.base_model)

    def rehearse(fitting_tokens):
        def loss(losses):
            if checkpointing.kept_tokens > fitting_tokens:
                raise torch.OutOfMemoryError
            return joint_loss(losses)

        checkpointing.kept_tokens = 100
        monkeypatch.setattr(memory, "joint_loss", loss)
        return memory._rehearse(model, batch, checkpointing, 0), checkpointing.kept_tokens

    assert [rehearse(tokens) for tokens in (100, 60, 10)] == [(1, 100), (0.5, 50), (0, 0)]
    assert all(weight.grad is None for weight in model.parameters())
    with pytest.raises(torch.OutOfMemoryError):
        rehearse(-1)
