import math
import random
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
from cier.layers.vocabulary import Vocabulary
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
        return model._writing(model.language_model, torch.full((6,), rating), guidance).logits

    model = tiny(backbone)
    model.prepare_inference()
    mean = float(EXAMPLES.ratings.mean())
    usual, low = logits(mean, 0), logits(1.0, 0)
    assert (low - usual).abs().max() > 0.01
    torch.testing.assert_close(logits(mean, 2), usual, atol=1e-4, rtol=0)
    torch.testing.assert_close(logits(1.0, 2), 3 * low - 2 * usual, atol=1e-4, rtol=0)


@torch.inference_mode()
def test_unsteered_it_steps_as_it_is_teacher_forced(backbone):
    model = tiny(backbone, guidance=0).eval()
    rows = model.encode(EXAMPLES)
    state, stepped = model._writing(model.language_model, rows["rating"], 0), []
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


def test_only_unusual_ratings_are_guided_whatever_their_batch(backbones):
    def written(guidance, rows=slice(None)):
        model = tiny(backbones["sentencepiece"], guidance=guidance)
        model.prepare_inference()
        return model.predict(EXAMPLES.pairs[rows], ratings[rows])[1]

    ratings = torch.tensor([1.0, 3.0, 5.0, 3.5, 1.0, 3.3])  # the mean is 3.25
    plain, guided = written(0), written(20)
    assert guided[1::2] == plain[1::2] and guided[::2] != plain[::2]
    assert guided == [written(20, slice(row, row + 1))[0] for row in range(6)]


NOUNS = """cat dog hat map pen cup box car bus sun sea sky tree road door wall book lamp fish bird
milk rice salt wine""".split()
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


def pieces(text):
    return load_tokenizer(SMOLLM2).encode(f" {text}")


class Rounded:
    """A state whose logits cancel exactly, without the last bits in which processors differ."""

    def __init__(self, state):
        self._state, self.step = state, state.step

    @property
    def logits(self):
        return (self._state.logits * 2**10).round() / 2**10


def steering(model, user, item, text=""):
    """What the history adds to the logits after this text, by each token's spelling."""
    with torch.inference_mode():
        _, state = model.eval().start(Pairs(torch.tensor([user]), torch.tensor([item])))
        state = replace(state, state=Rounded(state.state))
        for token in pieces(text) if text else []:
            state.step(model.vocabulary.numbers(torch.tensor([token])).long())
    spellings = model.texts([[number] for number in range(len(model.vocabulary))])
    return dict(zip(spellings, (state.logits - state.state.logits)[0].tolist(), strict=True))


def steered(backbones, rows=PLANTED, **settings):
    """With no guidance, and no reward for length."""
    usual = {"length_reward": 0, "guidance": 0}
    return tiny(backbones["smollm2"], rows, **usual | settings)


def test_the_users_and_the_items_words_are_raised_and_other_features_lowered(backbones):
    model = steered(backbones, phrase_weight=0)
    added = steering(model, 1, 2)
    assert set(sorted(added, key=added.get)[-3:]) == {"view", "for", "sure"}
    assert added["pool"] < -model.config.invention_penalty
    assert not any(steering(model, UNSEEN, UNSEEN).values())
    assert model.details(Pairs(torch.tensor([1, 1]), torch.tensor([2, UNSEEN])))[1] == ["view", ""]


@pytest.mark.parametrize(("rating", "share"), [(2, 0), (3, 0), (3.5, 0.5), (4, 1), (5, 1)])
def test_hedging_costs_more_the_better_the_rating(backbones, rating, share):
    model = steered(backbones, rows_of((0, 0, rating, "good but dear", "")))
    added = steering(model, UNSEEN, UNSEEN)
    assert added["but"] == pytest.approx(-share * model.config.hedging_penalty, abs=1e-4)
    assert added["good"] == 0


def test_a_feature_of_several_tokens_is_lowered_where_it_would_end(backbones):
    assert len(pieces("mouthfeel")) == 2
    sentences = {0: "a good mouthfeel", 1: "a good mouth"}
    rows = rows_of(*[(0, item, 4, own, "mouthfeel") for item, own in sentences.items()])
    model = steered(backbones, rows, habit_weight=0, rarity_weight=0, phrase_weight=0)
    penalty = model.config.invention_penalty
    assert steering(model, 0, 1, "good mouth")["feel"] == pytest.approx(-penalty)
    assert steering(model, 0, 0, "good mouth")["feel"] == 0
    assert steering(model, 0, 1, "good")["feel"] == steering(model, 0, 1, "good")["mouth"] == 0


def test_a_phrase_goes_on_as_its_user_wrote_it_once_two_tokens_match(backbones):
    model = steered(backbones, gain_decay=0)
    after = {
        text: steering(model, 1, UNSEEN, text)["sure"] for text in ("fine for", "was for", "at")
    }
    assert after["fine for"] > after["was for"] + 2
    assert after["was for"] == pytest.approx(after["at"])


def test_a_sentence_is_followed_for_six_tokens(backbones):
    rows = rows_of(
        *[(n, 0, 4, " ".join(NOUNS[:9]), "") for n in range(4)],
        *[(n, 1, 4, " ".join(NOUNS[9:]), "") for n in range(4)],
    )
    model = steered(backbones, rows, habit_weight=0, rarity_weight=0)
    raised = [steering(model, UNSEEN, 0, " ".join(NOUNS[:n]))[NOUNS[n]] > 1 for n in range(9)]
    assert raised == [True] * 6 + [False] * 3


@pytest.mark.parametrize(("writers", "cost"), [([0], 20), ([0, 0, 1], 20), ([0, 1, 2], 0)])
def test_it_ends_as_a_copy_only_of_what_several_people_wrote(backbones, writers, cost):
    rows = rows_of(*[(user, n, 4, "the bed was fine", "") for n, user in enumerate(writers)])
    model = steered(backbones, rows)
    for user, item in ((UNSEEN, 0), (0, UNSEEN)):
        assert steering(model, user, item, "the bed was fine")[""] == pytest.approx(-cost)
    for part in ("the bed was", "bed was fine", "the bed was fine the"):
        assert steering(model, 0, 0, part)[""] == 0


def test_forms_of_a_word_share_a_stem():
    words = ["berry", "berries", "Nut", "nuts", "his", "hi"]
    tokens = [pieces(word) for word in words]
    stems = Vocabulary(load_tokenizer(SMOLLM2), torch.tensor(tokens)[:, 0]).stems()[1:].tolist()
    assert [stems.index(stem) for stem in stems] == [0, 0, 2, 2, 4, 5]


def test_a_written_word_loses_its_gain_in_every_form_and_shrinks_the_others(backbones):
    words = ["sweet and sweetness with coffee", *NOUNS]
    rows = rows_of(*[(n % 4, int(n > 3), 4, words[max(0, n - 3)], "") for n in range(len(words))])
    model = steered(backbones, rows, phrase_weight=0, repetition_penalty=0)
    before, after = steering(model, UNSEEN, 0), steering(model, UNSEEN, 0, "sweet")
    assert before["sweetness"] > 1 and after["sweet"] == after["sweetness"] == 0
    left = math.exp(-model.config.gain_decay * before["sweet"])
    assert after["coffee"] == pytest.approx(left * before["coffee"], abs=1e-4)


def test_repeating_costs_more_for_a_rare_word_and_most_for_a_pair(backbones):
    rows = rows_of(*[(0, 0, 4, f"the {noun}", "") for noun in NOUNS])
    model = steered(backbones, rows)
    added = steering(model, UNSEEN, UNSEEN, "the cat the dog the")
    assert added["the"] == added["hat"] == 0
    assert added["cat"] == added["dog"] == pytest.approx(-23)
    assert steering(model, UNSEEN, UNSEEN, "cat the")["cat"] == pytest.approx(-3)


def test_length_is_rewarded_up_to_a_bound_and_ending_never(backbones):
    model = steered(backbones, rows_of((0, 0, 4, " ".join(NOUNS), "")), length_reward=1.5)
    early, late = (steering(model, UNSEEN, UNSEEN, " ".join(NOUNS[:n])) for n in (11, 12))
    assert (early["wine"], late["wine"], early[""]) == (pytest.approx(1.5), 0, 0)


def test_length_is_not_rewarded_past_what_reviewers_write(backbones):
    model = steered(backbones, rows_of((0, 0, 4, "cat dog hat", "")), length_reward=1.5)
    added = [steering(model, UNSEEN, UNSEEN, text)["cat"] for text in ("dog hat", "dog dog hat")]
    assert added == pytest.approx([1.5, 0])


def test_an_item_borrows_words_from_those_that_are_like_it():
    """Items come in two kinds, and each has used only some of its kind's words."""
    kinds, draw = [NOUNS[:12], NOUNS[12:]], random.Random(0)
    sentences = [" ".join(draw.sample(kinds[n % 2], 3)) for n in range(180)]
    rows = rows_of(*[(n // 60, n % 60, 4, own, "") for n, own in enumerate(sentences)])
    facts = habits.fit_habits(load_tokenizer(SMOLLM2), rows)
    added = dict(
        zip(
            facts["tokens"].tolist(),
            habits.excess(facts, "item", torch.tensor([0]))[0],
            strict=True,
        )
    )
    unused = set(kinds[0]) - set(" ".join(sentences[::60]).split())
    own, other = ([added[pieces(word)[0]] for word in words] for words in (unused, kinds[1]))
    assert min(own) > 0 > max(other)


def test_words_that_only_a_rows_own_text_holds_get_no_weight():
    words = [f"{a} {b}" for a, b in zip(NOUNS[::2], NOUNS[1::2], strict=True)]
    rows = rows_of(*[(n % 3, n % 4, 4, own, "") for n, own in enumerate(words)])
    assert habits.fit_habits(load_tokenizer(SMOLLM2), rows)["habit_weights"].max() < 1e-3
    assert habits.fit_habits(load_tokenizer(SMOLLM2), PLANTED)["habit_weights"].min() > 0.5


def test_copies_of_a_review_do_not_teach_that_users_repeat_themselves():
    """Each user wrote once, of one product, and the shop lists that under its three variants."""
    draw = random.Random(0)
    reviews = [f"{NOUNS[n % 4]} {' '.join(draw.sample(NOUNS[4:], 3))}" for n in range(40)]
    rows = rows_of(
        *[(n, n % 4 + 4 * variant, 4, reviews[n], "") for n in range(40) for variant in range(3)]
    )
    facts = habits.fit_habits(load_tokenizer(SMOLLM2), rows)
    assert facts["habit_weights"][0] < 1e-3 and facts["habit_weights"][1] > 0.3
    assert facts["habit_blend"][1, 0] > 0.5 and facts["habit_blend"][1, 1] < 1e-3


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
        facts = habits.fit_habits(tokenizer := load_tokenizer(SMOLLM2), own_rows)
        facts["habit_weights"] = torch.ones_like(facts["habit_weights"])
        facts["habit_blend"] = torch.tensor([[1.0, 0], [1, 0]])
        bags = [bag[:, facts["tokens"].numpy()] for bag in habits._bags(tokenizer, own_rows, True)]
        items = own_rows.pairs.item_idx
        facts |= habits._kept(facts, 1, habits._Totals.of(bags, items, 6))
        own = habits.excess(facts, "item", torch.tensor([0]))[0]
        pool, bed = (own[facts["tokens"] == pieces(word)[0]] for word in ("pool", "bed"))
        assert (pool > bed + 0.05) == is_raised


def test_a_newcomer_is_served_from_their_rows_and_changes_nobody_else(backbones):
    model = steered(backbones)
    rows = rows_of(
        *[(4, 0, 1, "the pool was fine at last", "")] * 3,
        (0, 3, 5, "the bed", ""),
        (5, 1, 4, "", ""),
    )
    later = model.with_newcomers(rows)
    assert steering(later, 4, 1)["last"] > steering(later, UNSEEN, 1)["last"] + 3
    assert steering(later, 1, 3)["bed"] > 0 > steering(later, 1, 3)["pool"]
    torch.testing.assert_close(steering(later, 5, 1), steering(model, UNSEEN, 1))
    torch.testing.assert_close(steering(later, 0, 0, "the"), steering(model, 0, 0, "the"))
    pairs = Pairs(torch.tensor([4, 0, UNSEEN]), torch.zeros(3, dtype=torch.long))
    assert later.rate(pairs)[0] < later.rate(pairs)[2]
    torch.testing.assert_close(later.rate(pairs[1:]), model.rate(pairs[1:]))


def test_a_newcomers_words_count_in_any_case_and_from_whole_reviews_alone(backbones):
    def excess(sentence, review):
        rows = rows_of((4, 0, 4, sentence, ""))
        later = model.with_newcomers(replace(rows, table=pl.DataFrame({"text": [review]})))
        own = habits.excess(later.facts, "user", torch.tensor([4]))[0]
        return {word: own[model.facts["tokens"] == pieces(word)[0]] for word in ("last", "the")}

    model = steered(backbones, replace(PLANTED, table=pl.DataFrame({"text": PLANTED.explanations})))
    assert excess("The At LAST", "") == excess("the at last", "")
    added = excess("", "The At LAST")
    assert added["last"] > 0.05 and abs(added["the"]) < 1e-3


def test_a_newcomers_sentence_frees_no_copy_and_is_not_cut_at_an_unknown_word(backbones):
    model = steered(backbones, rows_of(*[(user, 0, 4, "the bed was fine", "") for user in (0, 1)]))
    later = model.with_newcomers(
        rows_of((2, 0, 4, "the bed was fine", ""), (3, 0, 4, "the bed creaked", ""))
    )
    assert steering(later, 0, 0, "the bed was fine")[""] == pytest.approx(-20)
    assert steering(later, 3, UNSEEN, "the bed")[""] == 0


def test_a_training_step_reads_nothing_back_from_the_device(backbones):
    model = tiny(backbones["smollm2"]).train()
    batch = model.encode(replace(EXAMPLES, features=["a very long feature " * 5] * 6))
    joint_loss(model.to("meta")(batch)).backward()
    assert all(weight.grad.is_meta for weight in model.parameters() if weight.requires_grad)
