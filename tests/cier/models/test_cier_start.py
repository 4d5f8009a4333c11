"""CIER at `small` must learn to read its IDs and its rating in few steps."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cosine_similarity

from cier.data.sample import synthetic_sample
from cier.layers.biases import fit_biases
from cier.layers.id_start import rating_facts
from cier.layers.ratings import RATING_WORDS, rating_distribution
from cier.models.base import Dimensions, Examples, Pairs
from cier.models.cier import Cier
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


def without_bias(model, rows, side):
    biases = getattr(fit_biases(rows), side).biases.float()
    return model.ids[side](torch.arange(len(biases)), -biases).detach()


def cost_of_shuffling_the_ids(backbones, folder, **changes):
    """In validation text loss."""
    config = small(backbone=backbones["tied"], epochs=10, lora_learning_rate=3e-3, **changes)
    job = make_job(folder, DATASET, config, max_tokens=3)
    job.train()
    model = job._trained.model
    rows = model.encode(examples(DATASET.part(1, "validation"), IDS))

    def loss(*shuffled):
        changed = rows | {name: rows[name].roll(1) for name in shuffled}
        return float(validation_losses(model, changed)["text"].mean)

    return loss("user_idx", "item_idx") - loss()


def test_shuffling_the_ids_raises_a_trained_models_text_loss(backbones, tmp_path):
    assert cost_of_shuffling_the_ids(backbones, tmp_path) > 0.3


@pytest.mark.slow
def test_from_a_random_start_it_does_not(backbones, tmp_path):
    assert cost_of_shuffling_the_ids(backbones, tmp_path, id_start="random") < 0.03


@pytest.mark.parametrize("id_width", [None, 24, 100])
def test_an_item_starts_nearest_to_the_feature_that_it_is_known_for(backbones, id_width):
    model = started(backbone=backbones["smollm2"], id_width=id_width)
    features = sorted(set(ROWS.features))
    words = model._words([model.tokenizer.encode(f" {each}")[0] for each in features])
    vectors = without_bias(model, ROWS, "item")
    nearest = cosine_similarity(vectors[:, None], words, dim=-1).argmax(dim=1)
    known_for = dict(TRAINING.group_by("item").agg(TRAINING["feature"].name).rows())
    right = [
        features[guess] == max(known_for[item], key=known_for[item].count)
        for item, guess in zip(IDS.items, nearest, strict=True)
    ]
    assert sum(right) >= 0.9 * len(right)


def test_the_ids_start_around_the_mean_word(backbones):
    model = started(backbone=backbones["smollm2"])
    mean_word = model._words(torch.arange(len(model.tokenizer))).mean(0)
    assert torch.equal(model.ids["user"].projection.bias, mean_word)


def test_users_of_the_same_words_start_apart_if_they_open_with_different_ones(backbones):
    users = torch.arange(4)
    sentences = ["bed pool", "bed pool", "pool bed", "quiet street"]
    rows = Examples(Pairs(users, users % 1), torch.ones(4), sentences, ["bed"] * 4)
    written = without_bias(started(rows, backbone=backbones["smollm2"]), rows, "user")
    assert torch.equal(written[0], written[1])
    assert (written[0] - written[2]).norm() > 0.5 * written[0].norm()


def test_a_sentence_that_only_restates_its_rating_is_not_in_its_writers_vector(backbones):
    """Every user has one row, so their vector could give its rating away."""
    users = torch.arange(40)
    ratings = (users % 2) * 4.0 + 1
    things = [("bed", "pool")[user // 2 % 2] for user in range(40)]
    sentences = [
        f"{thing} {'dirty noisy' if rating == 1 else 'clean quiet'}"
        for thing, rating in zip(things, ratings, strict=True)
    ]
    rows = Examples(Pairs(users, users % 1), ratings, sentences, things)
    model = started(rows, backbone=backbones["smollm2"])
    written = without_bias(model, rows, "user")

    def gap(is_of_one_kind):
        return float((written[is_of_one_kind].mean(0) - written[~is_of_one_kind].mean(0)).norm())

    assert gap(ratings == 1) < 0.01 * gap(users // 2 % 2 == 0)


@pytest.mark.parametrize("id_width", [None, 24])
def test_whatever_the_linear_map_learns_a_shift_cannot_be_told_from_a_bias(backbones, id_width):
    """The difference of the two is the row's own rating."""
    ids = (
        started(backbone=backbones["smollm2"], id_width=id_width).ids["user"].requires_grad_(False)
    )
    ids.projection.weight.normal_()
    first = torch.tensor([0])
    shifted = ids(first, torch.tensor([0.5]))
    ids.table.weight[0] += 0.5 * ids.star
    assert ids.star.norm() > 0
    torch.testing.assert_close(shifted, ids(first))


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
def test_the_slot_starts_as_the_word_for_its_rating_and_nothing_else_moves(slot):
    model = started(backbone_layers=1, rating_slot=slot)
    layer, added = model.language_model.first_feed_forward_output(), []
    layer.lora_B["default"].register_forward_hook(lambda *call: added.append(call[2][0]))
    batch = model.validation_batch(model.encode(examples(DATASET.part(1, "test")[:5], IDS)))
    with torch.no_grad():
        model(replace(batch, rating_input=rating_distribution(torch.arange(1.0, 6.0))))
    sizes = added[0].norm(dim=1)
    at_slots = added[0][sizes > sizes.max() / 8][:5]  # spare tokens may repeat one
    assert sizes.topk(6).values[-1] < sizes.topk(5).values[-1] / 4
    words = model._word_vectors(RATING_WORDS)
    likeness = (at_slots - at_slots.mean(0)) @ (words - words.mean(0)).T
    assert likeness.argmax(dim=0).tolist() == [0, 1, 2, 3, 4]
    rates = {
        g["lr"]
        for g in model.optimizer().param_groups
        for w in g["params"]
        if w is layer.lora_B["default"].weight
    }
    assert rates == {0}


def test_one_row_or_equal_rows_start_finite(backbones):
    for count in (1, 3):
        nobody = torch.zeros(count, dtype=torch.long)
        rows = Examples(Pairs(nobody, nobody), torch.ones(count), ["ok"] * count, ["ok"] * count)
        model = started(rows, backbone=backbones["sentencepiece"])
        assert all(weight.isfinite().all() for weight in model.parameters())
