from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from cier.errors import UserError
from deployments.presets import automatic_preset
from flows.plan import make_plan


def test_overrides_as_typed_reach_their_settings():
    overrides = {"cier.epochs": "7", "epochs": "5", "lora_learning_rate": "5e-4", "zero_stage": "1"}
    plan = make_plan(["CIER"], "smoke", 0, overrides | {"max_training_rows": "None"})
    assert (plan.configs["cier"].epochs, plan.configs["cier"].lora_learning_rate) == (7, 5e-4)
    assert (plan.runtime.zero_stage, plan.protocol.max_training_rows) == (1, None)
    assert "preset smoke with cier.epochs=7" in plan.describe()


def test_another_backbone_leaves_the_reference_tokenizer():
    plan = make_plan([], "small", 0, {"backbone": "openai-community/gpt2", "engine": "torch"})
    parameters = plan.shared_parameters()
    assert parameters["reference_tokenizer"] == "HuggingFaceTB/SmolLM2-135M"
    assert (parameters["engine"], parameters["zero_stage"]) == ("torch", 0)


@pytest.mark.parametrize(
    ("models", "seed", "overrides", "message"),
    [
        (["ceir"], 0, {}, "no model named 'ceir'. Choose from: cier"),
        ([], -1, {}, "seed must be"),
        ([], 0, {"epoch": 1}, "Did you mean 'epochs'"),
        ([], 0, {"epochs": "0"}, "epochs=0: Input should be greater than 0"),
        ([], 0, {"rating_weight": "nan"}, "rating_weight=nan"),
        ([], 0, {"engine": "jax"}, "'deepspeed' or 'torch'"),
    ],
)
def test_a_mistake_names_its_fix(models, seed, overrides, message):
    with pytest.raises(UserError, match=message):
        make_plan(models, "smoke", seed, overrides)


def test_without_a_gpu_the_preset_is_small():
    plan = make_plan([], "auto", 0, {"device": "cpu"})
    assert (plan.preset, plan.preset_reason) == ("small", "no GPU is in use")


@pytest.mark.parametrize(
    ("gib", "bf16", "preset"), [(39, True, "paper"), (24, True, "small"), (48, False, "small")]
)
def test_paper_needs_a_gpu_that_can_hold_it(monkeypatch, gib, bf16, preset):
    gpu = SimpleNamespace(name="card", total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bf16)
    assert automatic_preset("cuda")[0] == preset


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    plan = make_plan([], "paper", 0, {})
    for config in (plan.protocol, plan.runtime, *plan.configs.values()):
        assert [name for name in config.model_dump() if f"`{name}`" not in page] == []
