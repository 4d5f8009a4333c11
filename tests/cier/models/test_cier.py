from dataclasses import replace

import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cier.data.predictions import read_predictions
from cier.data.sample import synthetic_sample
from cier.decoding import greedy_decode
from cier.inference import predict
from cier.models.base import UNSEEN, Pairs, joint_loss
from cier.models.cier import (
    Cier,
    expected_rating,
    rating_distribution,
    smooth_ratings,
    soft_rating_embedding,
)
from cier.scoring import score
from tests.support import EXAMPLES, inferred, make_job, tiny_cier, tiny_config


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_the_paper_preset_holds_the_published_settings():
    assert Cier.presets["paper"].model_dump() == {
        "backbone": "openlm-research/open_llama_7b_v2",
        "backbone_revision": None,
        "backbone_layers": None,
        "lora_targets": "query_key",
        "lora_rank": 4,
        "lora_alpha": 32,
        "lora_dropout": 0.05,
        "lora_learning_rate": 1e-4,
        "id_width": 1024,
        "id_start": "random",
        "slot_start": "random",
        "id_init_gain": 1,
        "id_learning_rate": 1e-3,
        "projection_learning_rate": None,
        "weight_decay": 0.01,
        "rating_weight": 0.1,
        "smoothing_probability": 0.2,
        "epochs": 3,
        "min_steps": 0,
        "patience": 1,
        "batch_size": 64,
        "inference_batch_size": 64,
        "max_gradient_norm": 1,
        "decay_share": 0,
        "setback_decay": 1,
        "schedule": "curriculum",
        "rating_slot": "sr2we",
        "mask_rating": False,
    }


def test_a_fractional_rating_is_split_between_its_neighbours():
    distribution = rating_distribution(torch.tensor([1.0, 3.25, 5.0]))
    assert distribution.tolist() == [[1, 0, 0, 0, 0], [0, 0, 0.75, 0.25, 0], [0, 0, 0, 0, 1]]


@given(st.lists(st.floats(1, 5, width=32), min_size=1), st.floats(0, 1), st.integers(0, 99))
def test_smoothing_keeps_a_distribution_with_the_same_mean(ratings, probability, seed):
    ratings = torch.tensor(ratings)
    smoothed = smooth_ratings(rating_distribution(ratings), probability, seeded(seed))
    assert (smoothed >= 0).all()
    torch.testing.assert_close(smoothed.sum(1), torch.ones(len(ratings)))
    torch.testing.assert_close(expected_rating(smoothed), ratings)


def test_smoothing_follows_equation_5():
    ratings = torch.arange(1.0, 6.0).repeat(4000)
    smoothed = smooth_ratings(rating_distribution(ratings), 0.2, seeded())
    alpha = 1 - smoothed.gather(1, ratings.long()[:, None] - 1)[:, 0]
    assert (alpha[(ratings == 1) | (ratings == 5)] == 0).all()
    for rating in (2, 3, 4):
        own = alpha[ratings == rating]
        assert (own > 0).float().mean() == pytest.approx(0.2, abs=0.02)
        assert own[own > 0].mean() == pytest.approx(1 / 3, abs=0.02)
        assert own.max() < 2 / 3
        torch.testing.assert_close(smoothed[ratings == rating, rating], own / 2)


def test_the_soft_rating_mixes_the_digits_embeddings():
    digits = torch.arange(10.0).view(5, 2)
    assert soft_rating_embedding(torch.tensor([[0, 0.5, 0.5, 0, 0]]), digits).tolist() == [[3, 4]]


def test_the_curriculum_is_drawn_per_row_and_smoothing_spares_the_target(backbones):
    model = tiny_cier(backbones["sentencepiece"])
    rows = {name: torch.cat([column] * 1000) for name, column in model.encode(EXAMPLES).items()}
    batch = model.training_batch(rows, 30, 100, seeded())
    assert batch.explains.float().mean() == pytest.approx(0.3, abs=0.02)
    assert (batch.target[batch.explains] == rows["explanation"][batch.explains]).all()
    assert (batch.target[~batch.explains] == rows["keyword"][~batch.explains]).all()
    assert batch.rating_target.equal(rating_distribution(rows["rating"]))
    assert not batch.rating_input.equal(batch.rating_target)

    validation = model.validation_batch(rows)
    assert validation.explains.all()
    assert validation.rating_input.equal(batch.rating_target)


@pytest.mark.parametrize(
    ("schedule", "explains"), [("two_stage", [0, 0, 1, 1, 1, 1]), ("vanilla", [1] * 6)]
)
def test_the_ablated_schedules(backbones, schedule, explains):
    model = tiny_cier(backbones["sentencepiece"], schedule=schedule)
    batches = [model.training_batch(model.encode(EXAMPLES), step, 6, seeded()) for step in range(6)]
    assert [batch.explains.float().mean() for batch in batches] == explains


def test_only_lora_and_the_id_parts_train_each_at_its_own_rate(backbone):
    model = tiny_cier(backbone)
    names = {weight: name for name, weight in model.named_parameters() if weight.requires_grad}
    groups = model.optimizer().param_groups
    rates = {names[weight]: group["lr"] for group in groups for weight in group["params"]}
    assert rates == {name: 1e-3 if name.startswith("ids.") else 1e-4 for name in names.values()}
    adapted = {name.partition(".lora_")[0].split(".")[-1] for name in rates if rates[name] == 1e-4}
    assert adapted == ({"c_attn"} if "gpt2" in backbone else {"q_proj", "k_proj"})


def test_batch_size_does_not_change_predictions(backbone):
    outputs = []
    for size in (1, 4):
        model = tiny_cier(backbone, inference_batch_size=size)
        model.prepare_inference()
        outputs.append(predict(model, EXAMPLES.pairs))
    assert outputs[0][0] == pytest.approx(outputs[1][0], abs=1e-5)
    assert outputs[0][1] == outputs[1][1]
    assert model.rate(EXAMPLES.pairs).tolist() == pytest.approx(outputs[0][0], abs=1e-5)


def test_an_unseen_id_is_the_average_one(backbones):
    users = tiny_cier(backbones["sentencepiece"]).ids["user"]
    vectors = users(torch.tensor([0, 1, 2, 3, UNSEEN]))
    torch.testing.assert_close(vectors[4], vectors[:4].mean(0))


def learn(dataset, folder, backbone, epochs, **protocol):
    config = tiny_config(
        backbone,
        lora_targets="all_linear",
        lora_rank=8,
        lora_learning_rate=2e-3,
        id_learning_rate=1e-2,
        rating_weight=1,
        batch_size=32,
        epochs=epochs,
        patience=epochs,
        decay_share=0.5,
    )
    job = make_job(folder, dataset, config, **protocol)
    job.train()
    mean = dataset.part(1, "train")["rating"].mean()
    error_of_mean = dataset.part(1, "test").select(((pl.col("rating") - mean) ** 2).mean().sqrt())
    return job, score(read_predictions(inferred(job))), error_of_mean.item()


@pytest.mark.parametrize(
    "kind",
    ["sentencepiece", *(pytest.param(k, marks=pytest.mark.slow) for k in ("smollm2", "gpt2"))],
)
def test_it_predicts_planted_ratings_far_better_than_their_mean(backbones, kind, tmp_path):
    planted = synthetic_sample(records=1000, users=40, items=32)
    _, metrics, error_of_mean = learn(planted, tmp_path, backbones[kind], epochs=6, max_tokens=2)
    assert metrics["rmse"] < 0.6 * error_of_mean


def test_it_names_the_planted_feature_and_follows_the_rating(backbones, tmp_path):
    # Shuffled, the ratings owe nothing to the IDs, so the verdict can come only from the slot.
    verdict = pl.when(pl.col("rating") > 3).then(pl.lit("wonderful")).otherwise(pl.lit("terrible"))
    planted = synthetic_sample(records=2500, users=100, items=32)
    records = planted.records.with_columns(pl.col("rating").shuffle(seed=0)).with_columns(
        explanation=pl.format("{} {}", verdict, "feature")
    )
    dataset = replace(planted, records=records)
    job, metrics, _ = learn(dataset, tmp_path, backbones["sentencepiece"], epochs=8)
    assert metrics["fmr"] > 50  # the commonest feature gives about 15

    model = job._trained.model
    for rating, word in ((5.0, "wonderful"), (1.0, "terrible")):
        _, state = model.start(Pairs(torch.arange(32), torch.arange(32)), torch.full((32,), rating))
        texts = model.texts(greedy_decode(state, model.eos, 20))
        assert sum(text.startswith(word) for text in texts) >= 28


def test_a_training_step_reads_nothing_back_from_the_device(backbones):
    """The meta device holds no values, so whatever would wait for a GPU fails on it."""
    model = tiny_cier(backbones["smollm2"], lora_dropout=0.1).train()
    batch = model.training_batch(model.encode(EXAMPLES), 1, 2, torch.Generator())
    model.to("meta")
    joint_loss(model(batch)).backward()
    assert {weight.grad.device.type for weight in model.parameters() if weight.requires_grad} == {
        "meta"
    }
