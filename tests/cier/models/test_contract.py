"""What every registered model must do, those of installed packages included."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import product

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from torch.overrides import TorchFunctionMode

from cier.backbone.prompt import NO_TOKEN
from cier.data.dataset import RECORD_COLUMNS
from cier.data.predictions import read_predictions
from cier.data.sample import synthetic_sample
from cier.inference import predict
from cier.models import PRESETS, model_class, model_names, variant
from cier.models.base import Writer
from cier.scoring import score
from cier.training.fitting import examples
from tests.support import DEVICE, inferred, make_job

NAMES = model_names()
LEARNERS = [name for name in NAMES if name != "constant"]  # that floor ignores its rows
FEATURES = ["room", "bed", "staff", "pool"]

# Put over each model's smoke preset, where it has such a setting.
LEARNING = {
    "epochs": 14,
    "patience": None,
    "batch_size": 32,
    "decay_share": 0.3,
    "optimizer": "adam",
    "learning_rate": 0.02,
    "id_learning_rate": 0.02,
    "rating_learning_rate": 5e-3,
    "setback_decay": 1,
    "rating_weight": 1,
    "start_at_mean": True,
    "rating_layers": 1,
    "dropout": 0.05,
    "backbone_layers": 1,
    "lora_targets": "all_linear",
    "lora_learning_rate": 3e-3,
    "projection_learning_rate": 3e-3,
}


def planted():
    """The item decides the feature, and together with the user the rating."""
    rows = []
    for user, item in product(range(40), range(8)):
        rating, feature = 1.0 + item % 3 * 1.5 + user % 2, FEATURES[item % 4]
        sentence = f"{feature} {'okay' if rating < 3 else 'was wonderful'}"
        rows.append((f"u{user}", f"i{item}", rating, sentence, feature))
    records = pl.DataFrame(rows, schema=RECORD_COLUMNS, orient="row")
    return replace(synthetic_sample(records=len(rows)), records=records)


DATASET = planted()
TEST = DATASET.part(1, "test")


@pytest.fixture(scope="module")
def job_of(backbones, tmp_path_factory):
    def job(name, dataset=DATASET, engine="torch", **changes):
        tiny = {"backbone": backbones["sentencepiece"], "gpt2": backbones["gpt2"]}
        config = model_class(name).presets["smoke"]
        wanted = LEARNING | tiny | changes | dict(variant(name).settings)
        config = config.model_validate({key: wanted.get(key, own) for key, own in config})
        folder = tmp_path_factory.mktemp(name)
        return make_job(folder, dataset, config, engine, model=name, steerability_rows=4)

    return job


@pytest.fixture(scope="module")
def trained(job_of):
    @cache
    def train(name):
        job = job_of(name)
        job.train()
        return job, inferred(job)

    return train


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


def test_it_has_every_preset(name):
    presets = model_class(name).presets
    assert set(presets) == set(PRESETS)
    assert len({type(config) for config in presets.values()}) == 1


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_planted_data(name, trained):
    metrics = score(read_predictions(trained(name)[1]))
    assert metrics.keys() & {"rmse", "fmr"}
    # The mean rating gives 1.3, and one feature for all rows about 25.
    assert metrics.get("rmse", 0) < 0.7
    assert metrics.get("fmr", 100) > 80


@pytest.fixture(scope="module")
def reloaded(trained, tmp_path_factory):
    """One new process serves all models, since its imports take longer than they do."""
    copies = tmp_path_factory.mktemp("copies")
    for name in NAMES:
        job = trained(name)[0]
        shutil.copytree(job.folder / "model", copies / name)
        shutil.rmtree(job.dataset)
    code = (
        "import json, pathlib, sys; from cier.training.saved import TrainedModel as T;"
        "from cier.training.runtime import Runtime; cpu = Runtime(device='cpu', precision='fp32');"
        "ids = json.load(sys.stdin); folders = pathlib.Path().iterdir();"
        "print(json.dumps({f.name: T.open(f, cpu).predict(*ids) for f in folders}))"
    )
    ids = json.dumps([TEST["user"].to_list(), TEST["item"].to_list()])
    output = subprocess.check_output([sys.executable, "-c", code], cwd=copies, input=ids, text=True)
    return json.loads(output)


def test_it_reloads_in_a_new_process_without_the_training_data(name, trained, reloaded):
    table = pl.read_parquet(trained(name)[1])
    ratings, explanations = reloaded[name]
    assert ratings == pytest.approx(table["predicted_rating"].drop_nulls().to_list(), abs=1e-5)
    assert explanations == table["explanation"].drop_nulls().to_list()


def test_batch_size_does_not_change_its_output(name, trained, monkeypatch):
    saved = trained(name)[0]._trained
    pairs = saved.ids.pairs([*TEST["user"][:8], "new", "u1"], [*TEST["item"][:8], "i1", "new"])
    outputs = []
    for size in (1, 3, 100):
        config = saved.model.config.model_copy(update={"inference_batch_size": size})
        monkeypatch.setattr(saved.model, "config", config)
        outputs.append(predict(saved.model, pairs))
    for ratings, explanations in outputs[1:]:
        assert ratings == pytest.approx(outputs[0][0], abs=1e-4)
        assert explanations == outputs[0][1]


class TextLogits(TorchFunctionMode):
    """Catches what a model hands to its text loss."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.nn.functional.cross_entropy and not arguments[1].is_floating_point():
            self.logits = arguments[0]
        return function(*arguments, **(options or {}))


# CIER-M trains with the slot and writes without it; test_cier_against_oracle.py covers that.
@pytest.mark.parametrize(
    "writer", [name for name in NAMES if issubclass(model_class(name), Writer) and name != "cier-m"]
)
@torch.inference_mode()
def test_step_by_step_logits_equal_teacher_forced_ones(writer, trained, monkeypatch):
    saved = trained(writer)[0]._trained
    model, rows = saved.model, examples(TEST[:6], saved.ids)
    if writer == "cier-plus":
        unaltered = dict.fromkeys(("guidance", "repetition_penalty"), 0)
        monkeypatch.setattr(model, "config", model.config.model_copy(update=unaltered))
    # NRT trains on the rating that it predicts, and CIER on the true one.
    fed = model.rate(rows.pairs).clamp(1, 5) if model.takes_rating else None
    encoded = model.encode(rows if fed is None else replace(rows, ratings=fed))
    with TextLogits() as forced:
        model(model.validation_batch(encoded))

    target = encoded["target" if "target" in encoded else "explanation"].long()
    real = target != NO_TOKEN
    assert len(set(real.sum(1).tolist())) > 1
    _, state = model.start(rows.pairs, fed)
    stepped = [state.logits]
    for column in target.T[:-1]:
        state.step(column.clamp(min=0).to(DEVICE))
        stepped.append(state.logits)
    torch.testing.assert_close(torch.stack(stepped, 1)[real], forced.logits, atol=2e-4, rtol=1e-4)


def test_test_rows_change_no_prediction(name, job_of):
    dataset = synthetic_sample(records=30, users=6, items=6)
    is_test = pl.int_range(pl.len()).is_in(
        dataset.splits.filter(split=1, part="test")["row"].to_list()
    )
    altered = dataset.records.with_columns(
        pl.when(is_test).then(pl.lit(value)).otherwise(column).alias(column)
        for column, value in {"rating": 1.5, "explanation": "other words", "feature": "x"}.items()
    )
    tables = []
    for data in (dataset, replace(dataset, records=altered)):
        job = job_of(name, data, engine="deepspeed", epochs=1)
        job.train()
        tables.append(pl.read_parquet(inferred(job)))
    assert set(tables[1]["reference"]) == {"other words"}
    first, second = (table.drop("rating", "reference", "feature") for table in tables)
    assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize("name", LEARNERS)
def test_an_unseen_user_or_item_gets_a_sensible_answer(name, trained):
    saved = trained(name)[0]._trained
    ratings, explanations = saved.predict(["new", "new", "u0", "new"], ["i0", "i2", "new", "new"])
    if ratings:
        # The items' means are 1.5 and 4.5, the user's is 2.3, and that of all rows 2.8.
        assert ratings[0] + 1 < ratings[1]
        assert 1.2 < ratings[2] < 3.8
        assert 2 < ratings[3] < 3.6
    if explanations:
        assert [text.split()[0] for text in explanations[:2]] == ["room", "staff"]
        assert all(text.split()[0] in FEATURES for text in explanations[2:])
