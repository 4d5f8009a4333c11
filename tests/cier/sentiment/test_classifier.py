import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from transformers import AutoModelForMaskedLM

from cier.errors import UserError
from cier.metrics.classes import class_metrics, majority_metrics
from cier.sentiment.classifier import ClassifierConfig, RatingClassifier
from cier.sentiment.texts import classifier_texts
from cier.training.runtime import Runtime

TEXTS = ["Great", "Not what I hoped for, and it broke", "a [MASK] <mask> b", "Great"]
WORDS = ("very bad", "bad", "so-so", "good", "very good")


@pytest.fixture(params=["bert", "roberta"])
def encoder(request, encoders):
    return encoders[request.param]


@pytest.mark.parametrize("trained_layers", [None, 2])
def test_a_head_has_the_logits_and_gradients_of_padded_transformers(encoder, trained_layers):
    classifier = RatingClassifier(
        ClassifierConfig(backbone=encoder, trained_layers=trained_layers)
    ).eval()
    padded = classifier.tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = classifier.model(**padded).logits
    trained = [weight for weight in classifier.parameters() if weight.requires_grad]
    for _ in ("computed", "remembered"):
        logits = classifier.logits(classifier._encode(TEXTS))
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    ours, theirs = (
        torch.autograd.grad(each.square().sum(), trained) for each in (logits, expected)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_prompt_scores_the_mean_of_each_label_words_tokens_at_the_mask(encoder):
    config = ClassifierConfig(backbone=encoder, paradigm="prompt", label_words=WORDS)
    classifier = RatingClassifier(config).eval()
    tokenizer = classifier.tokenizer
    filled = [f"{text} Overall, it was a {tokenizer.mask_token} product." for text in TEXTS[:2]]
    padded = tokenizer(filled, padding=True, return_tensors="pt", split_special_tokens=False)
    at_mask = AutoModelForMaskedLM.from_pretrained(encoder)(**padded).logits[
        padded["input_ids"] == tokenizer.mask_token_id
    ]
    spelt = [tokenizer.encode(f" {word}", add_special_tokens=False) for word in WORDS]
    expected = torch.stack([at_mask[:, ids].mean(1) for ids in spelt], dim=1)
    torch.testing.assert_close(
        classifier.logits(classifier._encode(TEXTS))[:2], expected, atol=1e-4, rtol=0
    )

    rows = classifier._encode(["long " * 99, TEXTS[2]])
    masks = (rows["tokens"] == tokenizer.mask_token_id).nonzero().tolist()
    assert masks == [[0, 28], [1, int(rows["read"][1])]]


@pytest.mark.parametrize("paradigm", ["head", "prompt"])
def test_it_learns_planted_sentiment(encoder, paradigm):
    texts, ratings = ["awful thing", "okay thing", "superb thing"] * 8, [1, 3, 5] * 8
    config = ClassifierConfig(
        backbone=encoder,
        paradigm=paradigm,
        label_words=WORDS,
        trained_layers=2,
        learning_rate=5e-3,
        epochs=20,
        patience=None,
    )
    torch.manual_seed(0)
    classifier = RatingClassifier(config)
    classifier.learn((texts, ratings), (texts[:3], ratings[:3]), Runtime(engine="torch"), seed=0)
    assert classifier.classify(texts) == ratings


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"label_words": "a,b,c,d,d"}, "tell them apart"), ({"max_tokens": 9}, "Raise max_tokens")],
)
def test_a_prompt_that_cannot_work_is_refused(encoders, settings, message):
    with pytest.raises(UserError, match=message):
        config = ClassifierConfig(backbone=encoders["bert"], paradigm="prompt", **settings)
        RatingClassifier(config).classify(TEXTS)


@pytest.mark.parametrize("reads", ["headline", "body", "both"])
def test_a_headline_that_only_states_the_rating_is_not_read(reads):
    stated = [
        "Five Stars",
        "one star",
        "5 stars!",
        "4.5/5",
        "Four out of Five Stars",
        "★★★",
        "3-Star Rating",
        "<b>Two</b> Stars",
        "5*",
        *("⭐️⭐️⭐️", "10/10", "4½ stars", "I gave it 4-5 stars", "No stars", "Five Stars ❤️"),
    ]
    others = ["Five stars for value", "1/4 inch jack"]
    rows = pl.DataFrame(
        {"headline": [*stated, *others, "One Star"], "explanation": None},
        {"headline": pl.String, "explanation": pl.String},
    )
    texts = classifier_texts(
        rows.with_columns(text=pl.Series(["Body"] * (len(stated) + 2) + [None])), reads
    ).to_list()
    kept = {"headline": others, "body": ["Body"] * 2, "both": [f"{each}. Body" for each in others]}
    assert texts == ["Body"] * len(stated) + kept[reads] + [None]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1))
def test_accuracy_and_f1_are_scikit_learns(pairs):
    truth, guess = zip(*pairs, strict=True)
    expected = {
        "accuracy": accuracy_score(truth, guess),
        "f1": f1_score(truth, guess, average="weighted"),
    }
    assert class_metrics(truth, guess) == pytest.approx(expected)
    assert majority_metrics([2, 2, 5], truth)["majority_accuracy"] == truth.count(2) / len(truth)
