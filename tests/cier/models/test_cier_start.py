"""CIER at `small` must learn to read its IDs and its rating in few steps."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cosine_similarity

from cier.data.sample import synthetic_sample
from cier.layers.biases import fit_biases
from cier.layers.id_start import rating_facts
from cier.models.base import Dimensions, Examples, Pairs
from cier.models.cier import Cier, rating_distribution
from cier.training.fitting import examples
from cier.training.loop import validation_losses
from cier.training.saved import KnownIds
from tests.support import make_job

DATASET = synthetic_sample(records=800)
TRAINING = DATASET.part(1, "train")
IDS = KnownIds(TRAINING["user"], TRAINING["item"])
ROWS = examples(TRAINING, IDS)


def small(**changes):
    return Cier.presets["small"].model_copy(update=changes)


def started(rows=ROWS, **changes):
    users, items = (int(idx.max()) + 1 for idx in (rows.pairs.user_idx, rows.pairs.item_idx))
    config, dimensions = small(**changes), Dimensions(users=users, items=items, max_tokens=20)
    return Cier(config, dimensions, Cier.survey(config, dimensions, rows, "cpu"), torch.float32)


def test_shuffling_the_ids_raises_a_trained_models_text_loss(backbones, tmp_path):
    """From a random start, it moves by 0.001."""
    config = small(backbone=backbones["sentencepiece"], epochs=10, lora_learning_rate=3e-3)
    job = make_job(tmp_path, DATASET, config, max_tokens=3)
    job.train()
    model = job._trained.model
    rows = model.encode(examples(DATASET.part(1, "validation"), IDS))

    def loss(*shuffled):
        changed = rows | {name: rows[name].roll(1) for name in shuffled}
        return float(validation_losses(model, changed)["text"].mean)

    assert loss("user_idx", "item_idx") > loss() + 0.3


@pytest.mark.parametrize("id_width", [None, 24, 100])
def test_an_item_starts_nearest_to_the_feature_that_it_is_known_for(backbones, id_width):
    model = started(backbone=backbones["smollm2"], id_width=id_width)
    features = sorted(set(ROWS.features))
    words = model._words([model.tokenizer.encode(f" {each}")[0] for each in features])
    vectors = model.ids["item"](torch.arange(len(IDS.items)))
    nearest = cosine_similarity(vectors[:, None], words, dim=-1).argmax(dim=1)
    known_for = dict(TRAINING.group_by("item").agg(TRAINING["feature"].name).rows())
    right = [
        features[guess] == max(known_for[item], key=known_for[item].count)
        for item, guess in zip(IDS.items, nearest, strict=True)
    ]
    assert sum(right) >= 0.9 * len(right)


def test_a_rows_shifted_biases_are_those_without_its_rating():
    fitted, facts = fit_biases(ROWS), rating_facts(ROWS)
    for column, (own, other) in enumerate([(fitted.user, fitted.item), (fitted.item, fitted.user)]):
        residuals = ROWS.ratings - fitted.mean - other.biases[other.owners]
        for row in range(5):
            rest = (own.owners == own.owners[row]) & (torch.arange(len(residuals)) != row)
            expected = residuals[rest].sum() / (rest.sum() + own.penalty)
            shifted = own.biases[own.owners[row]] + facts["training_bias_shifts"][row, column]
            assert float(shifted) == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize("slot", ["sr2we", "linear"])
def test_the_slots_start_moves_the_slot_alone_and_in_step_with_the_rating(slot):
    model = started(backbone_layers=1, rating_slot=slot)
    layer, read = model.language_model.first_feed_forward_output(), []
    layer.lora_A["default"].register_forward_hook(lambda *call: read.append(call[2][..., 0]))
    batch = model.validation_batch(model.encode(examples(DATASET.part(1, "test")[:4], IDS)))
    ratings = torch.tensor([1.0, 2.5, 4.0, 5.0])
    with torch.no_grad():
        model(replace(batch, rating_input=rating_distribution(ratings)))
    stars = read[0][0] / read[0].max() * 2
    torch.testing.assert_close(stars[stars.abs() > 0.25], ratings - 3, atol=0.15, rtol=0)


def test_one_row_or_equal_rows_start_finite(backbones):
    for count in (1, 3):
        nobody = torch.zeros(count, dtype=torch.long)
        rows = Examples(Pairs(nobody, nobody), torch.ones(count), ["ok"] * count, ["ok"] * count)
        model = started(rows, backbone=backbones["sentencepiece"])
        assert all(weight.isfinite().all() for weight in model.parameters())
