"""What is particular to each baseline, beside the contract that all share."""

from dataclasses import replace

import polars as pl
import pytest
import torch
from torch import nn

from cier.backbone.continuation import teacher_force
from cier.data.predictions import read_predictions
from cier.data.sample import synthetic_sample
from cier.data.sources import load_dataset
from cier.errors import UserError
from cier.inference import predict
from cier.layers.biases import fit_biases
from cier.layers.transformer import sinusoids
from cier.models import model_class
from cier.models.base import UNSEEN, Dimensions, Examples, Pairs
from cier.models.constant import best_sentence
from cier.models.erra import frequent_aspects
from cier.scoring import score
from cier.training.engines import open_engine
from cier.training.loop import fit, validation_losses
from cier.training.runtime import Runtime
from cier.training.stages import fit_stages
from tests.plain_baselines import plainly
from tests.support import EXAMPLES, SMOLLM2, inferred, make_job

DIMENSIONS = Dimensions(users=4, items=3, max_tokens=20, tokenizer=SMOLLM2)
TORCH = Runtime(engine="torch", device="cpu")


def build(name, examples=EXAMPLES, facts=None, dimensions=DIMENSIONS, **settings):
    kind = model_class(name)
    config = kind.presets["smoke"].model_copy(update=settings)
    torch.manual_seed(0)
    facts = kind.survey(config, dimensions, examples, "cpu") | (facts or {})
    return kind(config, dimensions, facts, torch.float32).eval()


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("nrt", {"id_width": 300, "width": 400, "learning_rate": 1e-4, "batch_size": 200}),
        ("att2seq", {"id_width": 64, "width": 512, "batch_size": 50, "max_gradient_norm": 5}),
        ("peter", {"width": 512, "optimizer": "sgd", "setback_decay": 0.25, "rating_weight": 0.1}),
        ("cer", {"layers": 2, "heads": 2, "learning_rate": 1, "coherence_weight": 0.1}),
        ("pepler", {"variant": "mf", "gpt2": "openai-community/gpt2", "adam_epsilon": 1e-6}),
        ("erra", {"width": 384, "layers": 6, "batch_size": 256, "aspect_weight": 0.05}),
        ("deepconn", {"filters": 100, "factors": 8, "length_percentile": 0.85}),
        ("narre", {"learning_rate": 2e-3, "batch_size": 100, "length_percentile": 0.9}),
    ],
)
def test_the_paper_preset_holds_the_published_settings(name, published):
    settings = model_class(name).presets["paper"].model_dump()
    assert settings.items() >= (published | {"epochs": 100, "patience": 5}).items()
    assert not settings.get("start_at_mean")


@pytest.mark.parametrize("data", ["synthetic", "instruments"])
def test_svdpp_is_within_one_percent_of_surprise(data, tmp_path, request):
    from surprise import Dataset, Reader, SVDpp

    dataset = synthetic_sample(records=3000, users=120, items=80)
    if data == "instruments":
        dataset = load_dataset(str(request.getfixturevalue("shared_data") / data))
    training = dataset.part(1, "train")["user", "item", "rating"].to_pandas()
    training = Dataset.load_from_df(training, Reader()).build_full_trainset()
    test = dataset.part(1, "test")["user", "item", "rating"].rows()
    ours, theirs = [], []
    for seed in range(3):  # Surprise's own seeds differ by 1% on 619 rows
        config = model_class("svdpp").presets["paper"]
        job = make_job(tmp_path / str(seed), dataset, config, seed=seed, model="svdpp")
        job.train()
        ours.append(score(read_predictions(inferred(job)))["rmse"])
        fitted = SVDpp(random_state=seed).fit(training)
        errors = pl.Series([fitted.predict(user, item).est - rating for user, item, rating in test])
        theirs.append((errors**2).mean() ** 0.5)
    assert sum(ours) == pytest.approx(sum(theirs), rel=0.01)


def test_a_row_of_svdpp_steps_as_far_in_a_short_batch_as_in_a_full_one():
    biases = []
    for size in (6, 600):
        model = build("svdpp", batch_size=size, epochs=1)
        with open_engine(model, TORCH) as engine:
            fit(model, engine, EXAMPLES, EXAMPLES, seed=0)
        biases.append(model.user_bias)
    torch.testing.assert_close(*biases)


@pytest.mark.parametrize(("user_spread", "item_spread"), [(0.2, 1.0), (0.7, 0.15)])
def test_biases_find_the_penalties_that_made_the_ratings(user_spread, item_spread):
    torch.manual_seed(0)
    users, items, noise = torch.arange(60_000) % 5000, torch.randperm(60_000) % 4000, 0.5
    ratings = 3 + noise * torch.randn(60_000)
    ratings += user_spread * torch.randn(5000)[users] + item_spread * torch.randn(4000)[items]
    fitted = fit_biases(Examples(Pairs(users, items), ratings, [], []))
    expected = (noise / user_spread) ** 2, (noise / item_spread) ** 2
    assert (fitted.user.penalty, fitted.item.penalty) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("ratings", [[4.0], [5.0, 5.0, 5.0], [1.0, 5.0, 2.0]])
def test_biases_stay_among_the_ratings_when_each_id_has_one(ratings):
    each = torch.arange(len(ratings))
    fitted = fit_biases(Examples(Pairs(each, each), torch.tensor(ratings), [], []))
    predicted = fitted.mean + fitted.user.biases + fitted.item.biases
    assert min(ratings) <= predicted.min() <= predicted.max() <= max(ratings)


def test_biases_solve_the_regularised_least_squares():
    model = build("biases", user_regularisation=2, item_regularisation=0.5)
    design = torch.cat(
        [torch.eye(4)[EXAMPLES.pairs.user_idx], torch.eye(3)[EXAMPLES.pairs.item_idx]], 1
    )
    mean, penalty = EXAMPLES.ratings.mean(), torch.tensor([2] * 4 + [0.5] * 3).diag()
    solved = torch.linalg.solve(design.T @ design + penalty, design.T @ (EXAMPLES.ratings - mean))
    torch.testing.assert_close(model.rate(EXAMPLES.pairs).float(), mean + design @ solved)
    assert model.rate(Pairs(torch.tensor([UNSEEN]), torch.tensor([UNSEEN]))).item() == mean


def test_item_sentence_is_the_typical_one_about_the_commonest_feature():
    sentences = ["a bed", "odd pool noises", "the pool is warm", "the pool is big", "x", "café 🙂"]
    features = ["bed", "pool", "pool", "pool", "bed", "café"]
    items = torch.tensor([0, 0, 0, 0, 0, 1])
    rows = Examples(Pairs(items, items), torch.ones(6), sentences, features)
    model = build("item-sentence", rows, dimensions=DIMENSIONS.model_copy(update={"items": 2}))
    asked = torch.tensor([0, 1, UNSEEN])
    assert model.explain(Pairs(asked, asked)) == ["the pool is warm", "café 🙂", "the pool is warm"]


@pytest.mark.parametrize(("name", "mutual"), [("peter", 2), ("erra", 4)])
def test_packed_rows_equal_pytorchs_padded_transformer(name, mutual):
    model = build(name, layers=2)
    rows = model.encode(EXAMPLES)
    lead, target, network = model._lead(rows), rows["target"].long(), model.transformer
    inputs = torch.cat([lead, network.words(target[:, :-1].clamp(min=0))], dim=1)
    length, width = inputs.shape[1:]
    hidden = (inputs * width**0.5 + sinusoids(torch.arange(length), width)).transpose(0, 1)
    hides = torch.ones(length, length, dtype=torch.bool).triu(1)
    hides[:mutual, :mutual] = False
    for layer in network.layers:
        hidden = nn.TransformerEncoderLayer.forward(layer, hidden, hides)
    hidden, forced = hidden.transpose(0, 1), teacher_force(network, lead, target)
    torch.testing.assert_close(forced.lead, hidden[:, : lead.shape[1]], atol=1e-5, rtol=0)
    expected = network.output(hidden[:, lead.shape[1] - 1 :][target >= 0])
    torch.testing.assert_close(forced.logits, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["nrt", "att2seq", "cer", "erra", "svdpp", "deepconn", "narre"])
def test_a_rows_losses_do_not_depend_on_its_neighbours_or_their_padding(name):
    alone, together = (build(name, batch_size=size) for size in (1, 6))
    first, second = (validation_losses(m, m.encode(EXAMPLES)) for m in (alone, together))
    assert {key: loss.mean.item() for key, loss in first.items()} == pytest.approx(
        {key: loss.mean.item() for key, loss in second.items()}, rel=1e-4
    )


def test_the_epoch_is_chosen_by_text_and_rating_unweighted():
    model = build("cer")
    losses = model(model.encode(EXAMPLES))
    weights = {"text": 1, "context": 1, "rating": 0.1, "coherence": 0.1}
    assert {name: loss.weight for name, loss in losses.items()} == weights
    assert model.validation_loss(losses) == losses["text"].mean + losses["rating"].mean


@pytest.mark.parametrize("name", ["nrt", "att2seq", "cer", "erra", "pepler"])
def test_the_padded_uncached_form_has_the_same_losses_and_text(name):
    model = build(name).eval()

    def outcome():
        losses = model(model.encode(EXAMPLES))
        return [loss.mean.item() for loss in losses.values()], predict(model, EXAMPLES.pairs)[1]

    losses, texts = outcome()
    with plainly():
        assert outcome() == (pytest.approx(losses, abs=1e-4), texts)


def test_cers_coherence_loss_moves_both_ratings():
    model = build("cer")
    model(model.encode(EXAMPLES))["coherence"].total.backward()
    assert all(head.output.weight.grad.any() for head in (model.rating, model.text_rating))


@pytest.mark.parametrize("name", ["erra", "deepconn", "narre"])
def test_a_training_row_never_sees_its_own_text(name):
    words = ["room", "bed", "staff", "pool", "view", "bar", "gym"]

    def rating_of_first_row(changed_row=None):
        # The last row, of another user and item, keeps the vocabulary the same.
        features = [*words[:6], "room"]
        if changed_row is not None:
            features[changed_row] = "gym"
        texts = [*(f"the {word}" for word in features[:6]), "the " + " ".join(words)]
        ids = torch.tensor([0] * 6 + [1])
        rows = Examples(Pairs(ids, ids), torch.arange(7.0) / 2 + 1, texts, features)
        sizes = DIMENSIONS.model_copy(update={"users": 2, "items": 2})
        model = build(name, rows, dimensions=sizes, length_percentile=1)
        batch = {key: column[:1] for key, column in model.encode(rows).items()}
        return model(batch | {"row": torch.tensor([0])})["rating"].total.item()

    unchanged = rating_of_first_row()
    assert rating_of_first_row(changed_row=0) == pytest.approx(unchanged, abs=1e-6)
    assert any(abs(rating_of_first_row(row) - unchanged) > 1e-5 for row in range(1, 6))


@pytest.mark.parametrize("name", ["erra", "deepconn", "narre"])
def test_a_training_row_never_sees_a_copy_of_its_own_text(name):
    def rating_loss(row, word):
        """The user's first review stands under two items."""
        features = [word, word, "bed", "staff", "pool", "room", "gym"]
        texts = [f"the {feature}" for feature in features]
        pairs = Pairs(torch.tensor([0, 0, 0, 0, 1, 1, 1]), torch.tensor([0, 1, 2, 2, 0, 1, 2]))
        rows = Examples(pairs, torch.arange(7.0) / 2 + 1, texts, features)
        model = build(name, rows, length_percentile=1)
        batch = {key: column[[row]] for key, column in model.encode(rows).items()}
        return model(batch | {"row": torch.tensor([row])})["rating"].total.item()

    changes = [abs(rating_loss(row, "room") - rating_loss(row, "gym")) for row in range(3)]
    assert max(changes[:2]) < 1e-6 and changes[2] > 1e-5


def test_erras_aspects_leave_the_rows_own_feature_out():
    of_user, of_row = frequent_aspects([0, 0, 0, 0, 1], [7, 7, 8, 9, 9])
    assert of_user.tolist() == [[7, 8], [9, 0], [7, 9]]
    assert of_row.tolist() == [[7, 8], [7, 8], [7, 9], [7, 8], [0, 0]]


def test_nrt_writes_from_the_floor_of_the_rating():
    model = build("nrt")
    logits = [model.start(EXAMPLES.pairs, torch.full((6,), r))[1].logits for r in (4.0, 4.9, 5.0)]
    assert logits[0].equal(logits[1])
    assert not logits[1].equal(logits[2])


@pytest.mark.parametrize("variant", ["prompt", "mf", "mlp"])
def test_only_peplers_mlp_variant_reports_a_rating(backbones, variant):
    model = build("pepler", gpt2=backbones["gpt2"], variant=variant, narrow_vocabulary=False)
    losses = model(model.encode(EXAMPLES))
    weight = losses["rating"].weight if "rating" in losses else None
    assert weight == {"prompt": None, "mf": 0.01, "mlp": 1}[variant]
    ratings, state = model.start(EXAMPLES.pairs)
    assert (ratings is not None) == (variant == "mlp")
    assert state.logits.shape == (6, 50257)


def test_peplers_prompt_variant_trains_its_layers_only_in_the_second_stage(backbones):
    model = build("pepler", gpt2=backbones["gpt2"], variant="prompt", epochs=2)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    moved = {}

    def note(progress):
        if "validation_loss" in progress.curves:
            weights = model.named_parameters()
            moved[progress.step] = {name for name, now in weights if not now.equal(before[name])}

    def engine():
        return open_engine(model, Runtime(device="cpu"))

    assert fit_stages(model, engine, EXAMPLES, EXAMPLES, 0, note).epochs_run == 4
    words = "language_model.model.transformer.wte.weight"
    assert moved[2] == {"bos", "ids.user.weight", "ids.item.weight", words}
    assert moved[4] == set(before)


def test_pepler_refuses_another_kind_of_model(backbones):
    with pytest.raises(UserError, match="is a llama model"):
        build("pepler", gpt2=backbones["smollm2"])


@pytest.mark.parametrize("name", ["peter", "svdpp"])
def test_sgd_under_zero_gives_the_weights_of_plain_torch(name):
    models = [build(name, dropout=0, batch_size=4) for _ in range(2)]
    for model, runtime in zip(models, (TORCH, Runtime(device="cpu")), strict=True):
        with open_engine(model, runtime) as engine:
            fit(model, engine, EXAMPLES, EXAMPLES, seed=0)
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=1e-4, rtol=0)


def test_peters_rate_is_quartered_at_each_setback_and_it_stops_at_the_fifth_in_total():
    model = build("peter", epochs=200, dropout=0)
    opposite = replace(EXAMPLES, ratings=6 - EXAMPLES.ratings)
    epochs = []
    with open_engine(model, TORCH) as engine:

        def note(progress):
            if loss := progress.curves.get("validation_loss"):
                epochs.append((loss, engine.optimizer.param_groups[0]["lr"]))

        fit(model, engine, EXAMPLES, opposite, seed=0, listener=note)
    best, setbacks = float("inf"), 0
    for loss, rate in epochs:
        assert rate == 0.25**setbacks
        best, setbacks = min(best, loss), setbacks + (loss >= best)
    assert setbacks == 5


def test_the_constant_floor_is_the_sentence_that_suits_most_rows():
    rows = [("the pool was warm", "pool"), ("a warm pool", "pool"), ("the bed was soft", "bed")] * 3
    rows += [("the pool was warm and the bed soft", "pool"), ("zebra " * 20, "zebra")]
    assert best_sentence(*map(list, zip(*rows, strict=True))) == rows[-2][0]
