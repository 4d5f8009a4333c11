import gc
import os
import weakref

import pytest
import torch

from cier.errors import UserError
from cier.inference import predict
from cier.models.base import Examples, joint_loss
from cier.settings.presets import deepspeed_settings
from cier.training.engines import open_engine
from cier.training.loop import fit, validation_losses
from cier.training.runtime import Runtime
from tests.support import EXAMPLES, tiny_cier

TORCH = Runtime(engine="torch", device="cpu")


def train(model, runtime=TORCH, validation=EXAMPLES):
    reports = []
    with open_engine(model, runtime, deepspeed_settings()) as engine:
        result = fit(model, engine, EXAMPLES, validation, seed=0, listener=reports.append)
    curve = [r.curves["validation_loss"] for r in reports if "validation_loss" in r.curves]
    return result, curve


def trained_weights(model):
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("stage", [1, 2])
def test_zero_gives_the_weights_of_plain_torch(backbones, stage):
    settings = {"batch_size": 4, "decay_share": 0.5, "max_gradient_norm": 0.3, "patience": 3}
    plain, zero, untrained = (tiny_cier(backbones["sentencepiece"], **settings) for _ in range(3))
    train(plain)
    train(zero, Runtime(zero_stage=stage, device="cpu"))
    torch.testing.assert_close(trained_weights(zero), trained_weights(plain), atol=1e-5, rtol=0)
    for name, weight in trained_weights(untrained).items():
        assert (trained_weights(zero)[name] - weight).abs().max() > 1e-4


@pytest.mark.parametrize(("min_steps", "epochs"), [(3, 2), (7, 4), (1000, 20)])
def test_few_rows_get_more_epochs(backbones, min_steps, epochs):
    settings = {"batch_size": 4, "epochs": 2, "patience": None, "min_steps": min_steps}
    assert train(tiny_cier(backbones["sentencepiece"], **settings))[0].epochs_run == epochs


def test_the_default_engine_is_deepspeed_zero_and_it_lets_the_model_go(backbones):
    model = tiny_cier(backbones["sentencepiece"])
    with open_engine(model, Runtime(device="cpu")) as engine:
        assert type(engine).__name__ == "DeepSpeedEngine"
        assert os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] == "0"  # see cier/training/__init__.py
        assert engine.zero_optimization_stage() == 2
        assert [group["lr"] for group in engine.optimizer.param_groups] == [1e-3, 1e-3, 1e-4]
        fit(model, engine, EXAMPLES, EXAMPLES, seed=0)
    frozen = weakref.ref(model.language_model.model.get_input_embeddings().weight)
    del model, engine
    gc.collect()
    assert frozen() is None


def test_bf16_is_for_frozen_weights_only(backbones):
    model = tiny_cier(backbones["sentencepiece"], torch.bfloat16, id_learning_rate=0.01)
    _, curve = train(model, Runtime(device="cpu", precision="bf16"))
    assert curve[-1] < curve[0]
    assert {w.dtype for w in trained_weights(model).values()} == {torch.float32}
    assert {w.dtype for w in model.parameters() if not w.requires_grad} == {torch.bfloat16}
    model.prepare_inference()
    assert all(1 <= rating <= 5 for rating in predict(model, EXAMPLES.pairs)[0])


@pytest.mark.parametrize("engine", ["torch", "deepspeed"])
def test_it_stops_at_the_first_worse_epoch_and_restores_the_best(backbones, engine):
    # Training fits ratings that validation contradicts, so validation must turn worse.
    opposite = Examples(
        EXAMPLES.pairs, 6 - EXAMPLES.ratings, EXAMPLES.explanations, EXAMPLES.features
    )
    model = tiny_cier(backbones["sentencepiece"], epochs=40, rating_weight=5, id_learning_rate=0.02)
    result, curve = train(model, Runtime(engine=engine, device="cpu"), opposite)

    assert len(curve) == result.epochs_run == result.best_epoch + 1 < 40
    assert curve[:-1] == sorted(curve[:-1], reverse=True)
    assert curve[-1] > curve[-2] == result.best_validation_loss
    restored = joint_loss(validation_losses(model, model.encode(opposite)))
    assert restored.item() == pytest.approx(curve[-2], abs=1e-6)


def test_the_validation_loss_depends_on_neither_batch_size_nor_dropout(backbones):
    models = [tiny_cier(backbones["gpt2"], batch_size=size, lora_dropout=0.5) for size in (1, 4)]
    first, second = (joint_loss(validation_losses(m.train(), m.encode(EXAMPLES))) for m in models)
    assert first.item() == pytest.approx(second.item(), abs=1e-5)


def test_learning_rates_fall_over_the_last_share_of_steps(backbones):
    model = tiny_cier(backbones["sentencepiece"], epochs=1, batch_size=1, decay_share=0.5)
    rates = {}
    with open_engine(model, TORCH) as engine:

        def note(progress):
            rates[progress.step] = engine.optimizer.param_groups[0]["lr"] * 1000

        fit(model, engine, EXAMPLES, EXAMPLES, seed=0, listener=note)
    assert [rates[step] for step in range(1, 7)] == pytest.approx([1, 1, 1, 1, 2 / 3, 1 / 3])


def test_a_loss_that_is_not_a_number_stops_training(backbones):
    model = tiny_cier(backbones["sentencepiece"])
    torch.nn.init.constant_(model.ids["user"].table.weight, float("nan"))
    with pytest.raises(UserError, match="loss became nan at step 1"):
        train(model)
