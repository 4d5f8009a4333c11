from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from cier.errors import UserError
from cier.settings.grid import make_search
from cier.settings.plan import make_plan
from cier.settings.presets import automatic_preset
from cier.training.runtime import Runtime


def test_overrides_as_typed_reach_their_settings():
    overrides = {"cier.epochs": "7", "epochs": "5", "lora_learning_rate": "5e-4", "zero_stage": "1"}
    plan = make_plan(["CIER"], "smoke", 0, overrides | {"max_training_rows": "None"})
    assert (plan.configs["cier"].epochs, plan.configs["cier"].lora_learning_rate) == (7, 5e-4)
    assert (plan.runtime.zero_stage, plan.protocol.max_training_rows) == (1, None)
    assert "cier.epochs=7" in plan.parameters()["overrides"]


def test_the_floors_always_run_and_groups_expand():
    plan = make_plan(["nrt", "ablations", "cier"], "smoke", 0, {})
    ablations = ["m", "two-stage", "vanilla", "no-rs", "no-sr2we", "no-ra"]
    assert plan.asked == ["nrt", "cier", *(f"cier-{name}" for name in ablations)]
    assert list(plan.configs) == ["biases", "constant", "item-sentence", "popular", *plan.asked]


def test_the_epochs_that_a_user_gives_are_not_stretched():
    def epochs(**overrides):
        return make_plan(["nrt"], "small", 0, overrides).configs["nrt"].epochs_for(20)

    assert (epochs(), epochs(epochs=3), epochs(epochs=3, min_steps=100)) == (27, 3, 5)


def test_a_variant_takes_its_models_overrides_but_stays_what_it_is():
    overrides = {"cier-m.lora_rank": 9, "cier.lora_rank": 2, "smoothing_probability": 0.7}
    configs = make_plan(["cier", "cier-m", "cier-no-rs"], "smoke", 0, overrides).configs
    chosen = [(each.lora_rank, each.smoothing_probability) for each in list(configs.values())[4:]]
    assert chosen == [(2, 0.7), (9, 0.7), (2, 0)]


def test_the_grid_is_the_papers_unless_told_otherwise():
    search = make_search("cier", {}, "", "smoke", 0, {"epochs": 9})
    tried = {(each.rating_weight, each.smoothing_probability) for each in search.candidates}
    assert tried == set(product([0.01, 0.1, 1, 10], [0, 0.2, 0.5, 0.8, 1]))
    assert {each.epochs for each in search.candidates} == {9}
    search = make_search("NRT", {"width": ["8", 8, 4]}, "ROUGEL", "smoke", 0, {})
    assert ([each.width for each in search.candidates], search.metric) == ([8, 4], "rougeL")


@pytest.mark.parametrize(
    ("model", "values", "metric", "message"),
    [
        ("ablations", {}, "", "tunes one model"),
        ("nrt", {}, "", "no setting named 'smoothing_probability'"),
        ("nrt", {"max_tokens": [5]}, "", "no setting named 'max_tokens'"),
        ("nrt", {"width": []}, "", "0 combinations"),
        ("nrt", {"width": range(1, 99), "epochs": range(1, 99)}, "", "9,604 combinations"),
        ("nrt", {"width": [4, "wide"]}, "", "width=wide"),
        ("nrt", {"width": [4]}, "coherence_chance", "cannot choose"),
    ],
)
def test_a_mistake_in_a_grid_is_found_before_training(model, values, metric, message):
    with pytest.raises(UserError, match=message):
        make_search(model, values, metric, "smoke", 0, {})


def test_another_backbone_leaves_the_reference_tokenizer():
    plan = make_plan([], "small", 0, {"backbone": "openai-community/gpt2", "engine": "torch"})
    parameters = dict(plan.protocol) | plan.runtime.as_parameters()
    assert parameters["reference_tokenizer"] == "HuggingFaceTB/SmolLM2-135M"
    assert (parameters["engine"], parameters["zero_stage"]) == ("torch", 0)


@pytest.mark.parametrize(
    ("models", "seed", "overrides", "message"),
    [
        (["ceir"], 0, {}, "no model named 'ceir'. Choose from: biases"),
        ([], -1, {}, "seed must be"),
        ([], 0, {"epoch": 1}, "Did you mean 'epochs'"),
        ([], 0, {"epochs": "0"}, "epochs=0: Input should be greater than 0"),
        ([], 0, {"rating_weight": "nan"}, "rating_weight=nan"),
        (["peter"], 0, {"heads": 5}, "of peter: .*width=16 must be a multiple of heads=5"),
        (["cier-no-rs"], 0, {"smoothing_probability": 1}, "to change in this run"),
        (["nrt"], 0, {"peter.epochs": 1}, "no setting named 'peter.epochs'"),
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
    ("gib", "precision", "preset"),
    [
        (22.0, "bf16", "paper"),  # what a 24 GB card with ECC has
        (15.6, "bf16", "medium"),
        (31.7, "fp32", "medium"),
        (14.6, "fp32", "small"),
        (7.6, "bf16", "small"),
    ],
)
def test_auto_is_the_largest_preset_that_the_gpu_holds(monkeypatch, gib, precision, preset):
    gpu = SimpleNamespace(name="card", total_memory=gib * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    assert automatic_preset(Runtime(device="cuda", precision=precision))[0] == preset


def test_medium_enlarges_only_the_backbones():
    small, medium = (make_plan(["all"], preset, 0, {}) for preset in ("small", "medium"))
    changed = {name for name, config in medium.configs.items() if config != small.configs[name]}
    assert changed == {name for name in small.configs if name.startswith("cier")}
    assert {medium.configs[name].backbone for name in changed} == {"HuggingFaceTB/SmolLM2-1.7B"}
    assert medium.protocol == small.protocol


def test_every_setting_is_documented():
    docs = Path(__file__).parents[3] / "docs"
    page = "".join(
        (docs / f"{name}.md").read_text() for name in ("settings", "cier-plus", "baselines")
    )
    plan = make_plan(["all", "prompted"], "paper", 0, {})
    for config in (plan.protocol, plan.runtime, *plan.configs.values()):
        assert [name for name in config.model_dump() if f"`{name}`" not in page] == []
