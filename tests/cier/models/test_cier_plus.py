from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cier.data.sample import synthetic_sample
from cier.layers.keywords import Keywords, keywords_of
from cier.layers.shared_biases import fit_shared_biases
from cier.models.base import UNSEEN, Dimensions, Examples, Pairs, joint_loss
from cier.models.biases import Biases, BiasesConfig
from cier.models.cier_plus import CierPlus, CierPlusConfig
from cier.training.fitting import examples
from cier.training.saved import KnownIds
from tests.support import EXAMPLES


def rows_of(*rows):
    """Each is a user, an item, a rating, a sentence and a feature."""
    users, items, ratings, sentences, features = zip(*rows, strict=True)
    pairs = Pairs(torch.tensor(users), torch.tensor(items))
    return Examples(pairs, torch.tensor(ratings, dtype=torch.float32), sentences, features)


def tiny(backbone, training=EXAMPLES, **settings):
    config = CierPlusConfig(backbone=backbone, **settings)
    dimensions = Dimensions(users=4, items=3, max_tokens=20)
    torch.manual_seed(0)
    facts = CierPlus.survey(config, dimensions, training, "cpu")
    return CierPlus(config, dimensions, facts, torch.float32)


def test_a_row_keeps_its_own_feature_and_the_first_others_in_order():
    rows = rows_of(
        (0, 0, 5, "the bed, pool, bar and view", "view"), (0, 0, 5, "a bed by a bed", "sea view")
    )
    assert keywords_of(rows, {"bed", "pool", "bar", "view"}) == [
        ["bed", "pool", "view"],
        ["bed", "sea view"],
    ]


def test_an_item_gets_its_own_features_and_an_unseen_one_the_commonest():
    rows = [(0, 0, 5, "bed and bar", "bed")] * 12 + [(0, 0, 5, "bar", "bar")] * 6
    rows += [(0, 1, 5, "pool and view", "pool")] * 5 + [(0, 1, 5, "view", "view")] * 4
    keywords = Keywords(Keywords.survey(rows_of(*rows), items=2))
    assert keywords.likeliest(torch.tensor([1, UNSEEN]), 3) == [["pool", "view"], ["bed", "bar"]]
    assert keywords.likeliest(torch.tensor([1]), 1) == [["pool"]]


def test_sentences_that_name_one_feature_lead_to_one_keyword():
    rows = rows_of(*[(0, 0, 5, name, name) for name in ("bed", "bed", "bar", "pool")])
    assert Keywords(Keywords.survey(rows, items=1)).likeliest(torch.tensor([0]), 3) == [["bed"]]


@given(st.integers(30, 200), st.floats(1, 20), st.floats(1, 20))
def test_without_sharing_the_biases_are_the_floors(records, user_penalty, item_penalty):
    table = synthetic_sample(records=records, users=20, items=15).records
    ids = KnownIds(table["user"], table["item"])
    rows = examples(table, ids)
    config = BiasesConfig(user_regularisation=user_penalty, item_regularisation=item_penalty)
    dimensions = Dimensions(users=len(ids.users), items=len(ids.items), max_tokens=1)
    floor = Biases.survey(config, dimensions, rows, "cpu")
    ours = fit_shared_biases(rows, user_penalty, item_penalty, sharing=0)
    for name in ("user_bias", "item_bias"):
        torch.testing.assert_close(ours[name][:-1], floor[name][:-1], atol=1e-3, rtol=0)


def test_a_little_known_item_leans_toward_those_with_its_feature():
    rows = [
        (user, item, 2 + 2 * (item % 2), "", "ab"[item % 2])
        for user in range(20)
        for item in range(6)
    ]
    training = rows_of(*rows, (20, 6, 3, "", "a"), (21, 7, 3, "", "b"))
    gaps = [fit_shared_biases(training, 15, 10, each)["item_bias"].diff()[6] for each in (0, 0.3)]
    assert gaps[0] == pytest.approx(0, abs=1e-6)
    assert gaps[1] > 0.5


def test_guidance_leaves_the_mean_rating_alone_and_strengthens_another(backbone):
    def logits(rating, guidance):
        model = tiny(backbone, guidance=guidance)
        model.prepare_inference()
        return model.start(EXAMPLES.pairs, torch.full((6,), rating))[1].logits

    mean = float(EXAMPLES.ratings.mean())
    usual, low = logits(mean, 0), logits(1.0, 0)
    assert (low - usual).abs().max() > 0.01
    torch.testing.assert_close(logits(mean, 2), usual, atol=1e-4, rtol=0)
    torch.testing.assert_close(logits(1.0, 2), 3 * low - 2 * usual, atol=1e-4, rtol=0)


def test_the_predicted_rating_is_explained_as_if_it_were_given(backbones):
    model = tiny(backbones["sentencepiece"])
    model.prepare_inference()
    ratings, texts = model.predict(EXAMPLES.pairs)
    assert model.predict(EXAMPLES.pairs, ratings)[1] == texts
    assert model.predict(EXAMPLES.pairs, torch.ones(6))[1] != texts


def test_a_written_token_loses_the_penalty(backbones):
    def second_logits(penalty):
        model = tiny(backbones["sentencepiece"], repetition_penalty=penalty)
        model.prepare_inference()
        _, state = model.start(EXAMPLES.pairs)
        with torch.inference_mode():
            state.step(torch.full((6,), 7))
        return state.logits

    lost = second_logits(0) - second_logits(3)
    torch.testing.assert_close(lost[:, 7], torch.full((6,), 3.0))
    assert lost.count_nonzero() == 6


def test_its_keywords_are_the_items_own(backbones):
    rows = rows_of(*[(0, 0, 5, "bed and bar", "bed")] * 2, (0, 0, 4, "bar", "bar"))
    for count, expected in ((3, "bed, bar"), (1, "bed")):
        model = tiny(backbones["sentencepiece"], rows, keywords=count)
        assert model.details(rows.pairs[:1]) == (None, [expected])


def test_a_training_step_reads_nothing_back_from_the_device(backbones):
    model = tiny(backbones["smollm2"]).train()
    batch = model.encode(replace(EXAMPLES, features=["a very long feature " * 5] * 6))
    joint_loss(model.to("meta")(batch)).backward()
    assert all(weight.grad.is_meta for weight in model.parameters() if weight.requires_grad)
