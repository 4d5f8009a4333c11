from dataclasses import replace

import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from cier.data.sample import synthetic_sample
from cier.layers import habits
from cier.layers.shared_biases import fit_shared_biases
from cier.models.base import UNSEEN, Dimensions, Examples, Pairs, joint_loss
from cier.models.biases import Biases, BiasesConfig
from cier.models.cier_plus import CierPlus, CierPlusConfig
from cier.pretrained import load_tokenizer
from cier.training.fitting import examples
from cier.training.saved import KnownIds
from tests.support import EXAMPLES, SMOLLM2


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
        return model._writing(torch.full((6,), rating)).logits

    mean = float(EXAMPLES.ratings.mean())
    usual, low = logits(mean, 0), logits(1.0, 0)
    assert (low - usual).abs().max() > 0.01
    torch.testing.assert_close(logits(mean, 2), usual, atol=1e-4, rtol=0)
    torch.testing.assert_close(logits(1.0, 2), 3 * low - 2 * usual, atol=1e-4, rtol=0)


@torch.inference_mode()
def test_unsteered_it_steps_as_it_is_teacher_forced(backbone):
    model = tiny(backbone, guidance=0).eval()
    rows = model.encode(EXAMPLES)
    state, stepped = model._writing(rows["rating"]), []
    for column in rows["target"].T.long():
        stepped.append(state.logits)
        state.step(column.clamp(min=0))
    real = rows["target"] >= 0
    loss = cross_entropy(torch.stack(stepped, 1)[real], rows["target"][real].long())
    torch.testing.assert_close(loss, model(rows)["text"].mean)


def test_the_predicted_rating_is_explained_as_if_it_were_given(backbones):
    model = tiny(backbones["sentencepiece"])
    model.prepare_inference()
    ratings, texts = model.predict(EXAMPLES.pairs)
    assert model.predict(EXAMPLES.pairs, ratings)[1] == texts
    assert model.predict(EXAMPLES.pairs, torch.ones(6))[1] != texts


def test_a_written_token_loses_the_penalty(backbones):
    def second_logits(penalty):
        model = tiny(backbones["sentencepiece"], repetition_penalty=penalty, phrase_weight=0)
        model.prepare_inference()
        _, state = model.start(EXAMPLES.pairs)
        with torch.inference_mode():
            state.step(torch.full((6,), 7))
        return state.logits

    lost = second_logits(0) - second_logits(3)
    torch.testing.assert_close(lost[:, 7], torch.full((6,), 3.0))
    assert lost.count_nonzero() == 6


# Each user has an ending, and each item a feature.
ENDINGS, FEATURES = ["to me", "for sure", "at last", "all day"], ["pool", "bed", "view"]
PLANTED = rows_of(
    *[
        (user, item, 4, f"the {feature} was fine {ending}", feature)
        for user, ending in enumerate(ENDINGS)
        for item, feature in enumerate(FEATURES)
    ]
    * 3
)


def token(word):
    [only] = load_tokenizer(SMOLLM2).encode(f" {word}")
    return only


def steering(model, user, item, *words):
    """What the history adds to the logits after these words."""
    with torch.inference_mode():
        _, state = model.eval().start(Pairs(torch.tensor([user]), torch.tensor([item])))
        for word in words:
            state.step(torch.tensor([token(word)]))
    return (state.logits - state.state.logits)[0]


def test_the_users_and_the_items_words_are_raised_and_other_features_lowered(backbones):
    model = tiny(backbones["smollm2"], PLANTED, plausible_within=99, phrase_weight=0)
    added = steering(model, 1, 2)
    assert set(added.topk(3).indices.tolist()) == set(map(token, ["view", "for", "sure"]))
    assert added[token("pool")] < -model.config.invention_penalty
    assert steering(model, UNSEEN, UNSEEN).count_nonzero() == 1  # the end of the sentence
    assert model.details(Pairs(torch.tensor([1, 1]), torch.tensor([2, UNSEEN])))[1] == ["view", ""]


def test_a_token_that_the_backbone_finds_out_of_place_is_not_raised(backbones):
    added = steering(tiny(backbones["smollm2"], PLANTED, plausible_within=1e-3), 1, 2)
    assert added[token("view")] == 0 > added[token("pool")]


def test_a_phrase_goes_on_as_its_user_wrote_it(backbones):
    model = tiny(backbones["smollm2"], PLANTED, plausible_within=99)
    after = {word: steering(model, 1, UNSEEN, word)[token("sure")] for word in ("for", "at")}
    assert after["for"] > after["at"] + 2


def test_words_that_only_a_rows_own_text_holds_get_no_weight():
    words = [f"{a} {b}" for a, b in zip(NOUNS[::2], NOUNS[1::2], strict=True)]
    rows = rows_of(*[(n % 3, n % 4, 4, own, "") for n, own in enumerate(words)])
    assert habits.fit_habits(load_tokenizer(SMOLLM2), rows)["habit_weights"].max() < 1e-3
    assert habits.fit_habits(load_tokenizer(SMOLLM2), PLANTED)["habit_weights"].min() > 0.5


NOUNS = """cat dog hat map pen cup box car bus sun sea sky tree road door wall book lamp fish bird
milk rice salt wine""".split()


def test_whole_reviews_teach_what_sentences_leave_out():
    """The item's feature is in each of its reviews, and in the sentence of only some."""
    named = [FEATURES[n % 3] for n in range(36)]
    rows = rows_of(
        *[
            (n % 4, n % 3 + 3 * (n < 18), 4, own if n < 18 else "fine", own)
            for n, own in enumerate(named)
        ]
    )
    whole = replace(rows, table=pl.DataFrame({"text": [f"A {own.upper()}" for own in named]}))
    for own_rows, is_raised in ((rows, False), (whole, True)):
        facts = habits.fit_habits(load_tokenizer(SMOLLM2), own_rows)
        facts["habit_weights"] = torch.ones_like(facts["habit_weights"])
        bags = habits._bags(load_tokenizer(SMOLLM2), own_rows)
        facts |= habits._kept(facts, 1, bags, own_rows.pairs.item_idx.numpy(), 6)
        own = habits.excess(facts, "item", torch.tensor([0]))[0]
        assert (own[token("pool")] > own[token("bed")] + 0.05) == is_raised


def test_a_newcomer_is_served_from_their_rows_and_changes_nobody_else(backbones):
    model = tiny(backbones["smollm2"], PLANTED, plausible_within=99)
    rows = rows_of(
        *[(4, 0, 1, "the pool was fine at last", "")] * 3,
        (0, 3, 5, "the bed", ""),
        (5, 1, 4, "", ""),
    )
    later = model.with_newcomers(rows)
    assert steering(later, 4, 1)[token("last")] > steering(later, UNSEEN, 1)[token("last")] + 3
    assert steering(later, 1, 3)[token("bed")] > 0 > steering(later, 1, 3)[token("pool")]
    torch.testing.assert_close(steering(later, 5, 1), steering(model, UNSEEN, 1))
    torch.testing.assert_close(steering(later, 0, 0, "the"), steering(model, 0, 0, "the"))
    pairs = Pairs(torch.tensor([4, 0, UNSEEN]), torch.zeros(3, dtype=torch.long))
    assert later.rate(pairs)[0] < later.rate(pairs)[2]
    torch.testing.assert_close(later.rate(pairs[1:]), model.rate(pairs[1:]))


def test_a_training_step_reads_nothing_back_from_the_device(backbones):
    model = tiny(backbones["smollm2"]).train()
    batch = model.encode(replace(EXAMPLES, features=["a very long feature " * 5] * 6))
    joint_loss(model.to("meta")(batch)).backward()
    assert all(weight.grad.is_meta for weight in model.parameters() if weight.requires_grad)
