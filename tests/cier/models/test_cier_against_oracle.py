import pytest
import torch

from cier.inference import predict
from cier.models.base import Pairs, joint_loss
from cier.oracle import PlainCier
from tests.support import EXAMPLES, SMOLLM2, tiny_cier

EVERY_PAIR = Pairs(*torch.cartesian_prod(torch.arange(4), torch.arange(3)).T)


def gradients(model):
    return [weight.grad for weight in model.parameters() if weight.requires_grad]


def assert_same_loss_and_gradients(fast, step):
    plain = PlainCier(fast).train()
    rows = fast.encode(EXAMPLES) | {"row": torch.arange(6)}
    batch = fast.train().training_batch(rows, step, 2, torch.Generator().manual_seed(1))
    assert set(batch.explains.tolist()) == [{False}, {False, True}, {True}][step]

    losses = fast(batch)
    joint_loss(losses).backward()
    joint, text, rating = plain(batch)
    joint.backward()

    ours = [joint_loss(losses), *(loss.total / loss.size for loss in losses.values())]
    torch.testing.assert_close(ours, [joint, text, rating], atol=1e-4, rtol=0)
    for got, expected in zip(gradients(fast), gradients(plain), strict=True):
        assert (got - expected).abs().max() <= 1e-4 * min(1, expected.abs().max() * 10)
        assert expected.abs().max() > 0


def assert_same_predictions(fast):
    expected_ratings, sentences = PlainCier(fast).eval().predict(EVERY_PAIR)
    fast.prepare_inference()
    ratings, texts = predict(fast, EVERY_PAIR)
    assert ratings == pytest.approx(expected_ratings, abs=1e-4)
    assert texts == fast.texts(sentences)
    return sentences


@pytest.mark.parametrize("step", [0, 1, 2], ids=["keywords", "mixed", "explanations"])
def test_loss_and_gradients(backbone, step):
    assert_same_loss_and_gradients(tiny_cier(backbone, smoothing_probability=1), step)


@pytest.mark.parametrize("targets", ["attention", "all_linear"])
def test_loss_and_gradients_with_wider_lora(backbone, targets):
    assert_same_loss_and_gradients(tiny_cier(backbone, lora_targets=targets), step=1)


def test_loss_and_gradients_after_a_start_from_the_training_rows(backbone):
    starts = {"id_start": "training_rows", "slot_start": "sentiment", "lora_targets": "all_linear"}
    assert_same_loss_and_gradients(tiny_cier(backbone, **starts), step=1)


@pytest.mark.parametrize(
    "ablation", [{"rating_slot": "linear"}, {"rating_slot": "absent"}, {"mask_rating": True}]
)
def test_the_ablated_rating_slots(backbone, ablation):
    fast = tiny_cier(backbone, **ablation)
    assert_same_loss_and_gradients(fast, step=1)
    assert_same_predictions(fast)


def test_greedy_text_while_rows_finish_at_different_steps(backbone):
    # A random model never says EOS, so a token that it does say stands in for it.
    probe = PlainCier(tiny_cier(backbone)).eval().predict(EVERY_PAIR)[1]
    eos = max(
        sorted({token for row in probe for token in row}),
        key=lambda token: len({row.index(token) for row in probe if token in row}),
    )
    fast = tiny_cier(backbone, inference_batch_size=7)
    fast.eos = eos
    assert len({len(sentence) for sentence in assert_same_predictions(fast)}) >= 3


def test_bf16_gradients_lose_no_more_than_the_plain_versions(backbones):
    def gradient(model, loss_of):
        rows = {name: torch.cat([column] * 8) for name, column in exact.encode(EXAMPLES).items()}
        loss_of(
            model(exact.training_batch(rows, 1, 2, torch.Generator().manual_seed(1)))
        ).backward()
        return torch.cat([each.flatten() for each in gradients(model)])

    backbone = backbones["sentencepiece"]
    exact, fast = (tiny_cier(backbone, dtype) for dtype in (torch.float32, torch.bfloat16))
    plain = gradient(PlainCier(fast), lambda losses: losses[0])
    ours, expected = gradient(fast, joint_loss), gradient(exact, joint_loss)
    assert (ours - expected).norm() <= 1.25 * (plain - expected).norm() < 0.2 * expected.norm()


@torch.no_grad()
def test_bf16_inference_keeps_an_adapter_too_small_for_bf16_weights_to_hold(backbone):
    model = tiny_cier(backbone, torch.bfloat16, lora_rank=1).eval()
    name, layer = next(each for each in model.named_modules() if hasattr(each[1], "lora_A"))
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    up *= 1e-4 / layer.get_delta_weight("default").float().abs().mean()
    # Inputs that lie along what the adapter reads, as those do that it was trained on.
    inputs = (down.sign() * torch.rand(2000, down.shape[1]).to(down)).bfloat16()
    frozen = layer.base_layer(inputs).float()
    wanted = inputs.float() @ down.T @ up.T * layer.scaling["default"]

    def share_kept():
        added = model.get_submodule(name)(inputs).float() - frozen
        return (added * wanted).sum() / wanted.square().sum()

    plain = share_kept()
    model.prepare_inference()
    assert share_kept() >= 0.98 * plain > 0.5


@pytest.mark.slow
def test_the_pretrained_backbone():
    fast = tiny_cier(SMOLLM2)
    assert_same_loss_and_gradients(fast, step=1)
    assert_same_predictions(fast)
