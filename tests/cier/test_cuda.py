"""What only a GPU can show. `make test-gpu` runs these, and the models' other tests, on one."""

import os
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from cier.coherence.sentiment import SentimentJudge
from cier.data.sample import synthetic_sample
from cier.layers.retrieval import SentenceEncoder
from cier.processes.machine import Machine
from cier.progress import ignore
from cier.self_check import check_fast_path
from cier.sentiment.classifier import ClassifierConfig, RatingClassifier
from cier.training.runtime import Runtime
from tests.support import DEVICE, living_owner, make_job, tiny_config

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="`make test-gpu` runs it, on a GPU")

DATASET = synthetic_sample(records=42, users=9, items=7)
TEXTS = DATASET.records["explanation"].to_list()


@pytest.fixture
def job(backbones, tmp_path):
    def make(name, **runtime):
        config = tiny_config(backbones["sentencepiece"], epochs=2, batch_size=8)
        made = make_job(tmp_path / name, DATASET, config, max_tokens=8, steerability_rows=2)
        return replace(made, runtime=Runtime(**{"precision": "fp32"} | runtime).resolved())

    return make


def weights(job):
    return {path.name: load_file(path) for path in job.folder.rglob("*.safetensors")}


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_on_a_gpu_gives_the_weights_of_pytorch_on_a_cpu(job, stage, offload):
    expected = job("cpu", device="cpu", engine="torch")
    ours = job("gpu", zero_stage=stage, offload_optimizer=offload, accumulation_steps=2)
    expected.train()
    ours.train()
    torch.testing.assert_close(weights(ours), weights(expected), atol=5e-5, rtol=0)


def test_a_slot_trains_and_infers_on_its_gpu(job, tmp_path):
    ours = job("job", precision="auto")
    with living_owner(tmp_path) as owner, Machine(ours.runtime, owner, os.environ) as machine:
        trainer = machine.take().trainer
        trained, inferred = (trainer.run(ours, stage, ignore) for stage in ("train", "infer"))
    assert trained.parameters["device"] == "cuda"
    assert trained.measures["peak_gpu_memory_gb"] > 0
    assert inferred.measures["test_rows"] == 4


def test_a_batch_too_large_for_the_gpu_trains_in_what_there_is(job):
    ours = job("job")
    ours.config = ours.config.model_copy(update={"batch_size": 20_000})
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(6e9 / total)
    try:
        assert ours.train().measures["recomputed_share"] > 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_judges_and_encoders_agree_with_the_cpu(encoders, tmp_path):
    classifier = RatingClassifier(ClassifierConfig(backbone=encoders["bert"])).eval()
    classifier.model.save_pretrained(tmp_path)
    classifier.tokenizer.save_pretrained(tmp_path)
    on_cpu, on_gpu = (
        [
            torch.tensor(SentimentJudge(str(tmp_path), device).probabilities(TEXTS)),
            SentenceEncoder(str(tmp_path), None, device)(TEXTS),
            classifier.to(device).logits(classifier._encode(TEXTS)).cpu(),
        ]
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_doctors_check(precision):
    assert "as the plain version" in check_fast_path(Runtime(precision=precision).resolved())
