import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.files import link_files
from cier.models import model_class
from cier.training.saved import TrainedModel
from tests.support import inferred, make_job, tiny_config

DATASET = synthetic_sample(records=60, users=30, items=8)


def predictions(job):
    job.train()
    return pl.read_parquet(inferred(job))


def test_a_saved_model_predicts_the_same(backbone, tmp_path):
    config = tiny_config(backbone, epochs=1, batch_size=16, lora_learning_rate=0.01)
    job = make_job(tmp_path, DATASET, config, engine="deepspeed")
    in_memory = predictions(job)
    assert_frame_equal(pl.read_parquet(inferred(replace(job))), in_memory, abs_tol=1e-6)
    saved = sorted(path.name for path in (job.folder / "model").rglob("*.*"))
    assert saved == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "choices.safetensors",
        "ids.json",
        "ids.safetensors",
        "model.json",
        "seen.parquet",
    ]


def test_another_seed_gives_another_model(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=1)
    first, second = (
        predictions(make_job(tmp_path / str(n), DATASET, config, seed=n)) for n in (0, 1)
    )
    assert not first["predicted_rating"].equals(second["predicted_rating"])


def test_cier_m_from_ciers_weights_is_cier_m_trained_alone(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=2, lora_learning_rate=0.01)
    masked = config.model_copy(update={"mask_rating": True})
    cier = make_job(tmp_path / "a", DATASET, config)
    whole = predictions(cier)
    reusing = make_job(tmp_path / "b", DATASET, masked, model="cier-m")
    link_files(cier.folder / "model", reusing.folder / "model")
    reusing.adopt("train")
    reused = pl.read_parquet(inferred(reusing))
    assert not TrainedModel.open(cier.folder / "model").model.config.mask_rating
    assert_frame_equal(
        reused, predictions(make_job(tmp_path / "c", DATASET, masked, model="cier-m"))
    )
    assert reused["predicted_rating"].to_list() == pytest.approx(
        whole["predicted_rating"].to_list()
    )
    assert reused["explanation_at_1"].equals(reused["explanation_at_5"])
    assert not whole["explanation_at_1"].equals(whole["explanation_at_5"])
    assert TrainedModel.open(reusing.folder / "model").model.config.mask_rating


def test_references_and_rows_depend_on_neither_backbone_nor_seed(backbones, tmp_path):
    tables = [
        predictions(
            make_job(
                tmp_path / kind,
                DATASET,
                tiny_config(backbones[kind], epochs=1),
                seed=seed,
                max_tokens=3,
                max_held_out_rows=4,
            )
        )
        for seed, kind in enumerate(["gpt2", "sentencepiece"])
    ]
    assert_frame_equal(*(table.drop("predicted_rating", "^explanation.*$") for table in tables))
    assert tables[0]["reference"].to_list() == [f"the {name} was" for name in tables[0]["feature"]]
    assert len(tables[0]) == 4


def test_a_capped_run_is_tested_on_users_and_items_that_it_trained_on(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=1)
    job = make_job(tmp_path, synthetic_sample(), config, max_training_rows=30, max_held_out_rows=10)
    assert job.train().measures["training_rows"] == 30
    measures = job.infer().measures
    assert (measures["test_rows"], measures["unseen_test_rows"]) == (10, 0)


def test_a_model_opens_from_any_folder(backbones, tmp_path, monkeypatch):
    backbone = Path(backbones["sentencepiece"])
    monkeypatch.chdir(backbone.parent)
    make_job(tmp_path, DATASET, tiny_config(backbone.name, epochs=1)).train()
    monkeypatch.chdir(tmp_path)
    assert TrainedModel.open("job/model").model.config.backbone == str(backbone)


def test_a_model_finds_the_backbone_that_moved_with_it(backbones, tmp_path):
    backbone = shutil.copytree(backbones["sentencepiece"], tmp_path / "a" / "backbone")
    table = predictions(make_job(tmp_path / "a", DATASET, tiny_config(str(backbone), epochs=1)))
    (tmp_path / "a").rename(tmp_path / "b")
    moved = TrainedModel.open(tmp_path / "b" / "job" / "model")
    assert moved.predict(table["user"], table["item"])[1] == table["explanation"].to_list()


def test_an_adopted_model_knows_its_own_datasets_pairs(tmp_path):
    config = model_class("biases").presets["smoke"]
    first = make_job(tmp_path / "a", DATASET, config, model="biases")
    dropped = pl.DataFrame({"user": ["guest-1"], "item": ["no-sentence"]})
    second = make_job(tmp_path / "b", replace(DATASET, dropped=dropped), config, model="biases")
    assert first.key("train") == second.key("train")
    first.train()
    link_files(first.folder, second.folder)
    second.adopt("train")
    seen = [pl.read_parquet(job.folder / "model" / "seen.parquet") for job in (first, second)]
    assert ["no-sentence" in pairs["item"] for pairs in seen] == [False, True]


def test_a_model_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade cier"):
        TrainedModel.open(tmp_path)


def test_models_and_the_loop_import_without_polars_or_deepspeed():
    code = (
        "import sys, cier.models as m, cier.training.loop, cier.training.saved;"
        "[m.model_class(name) for name in m.model_names()];"
        "print(sorted({'polars', 'deepspeed', 'prefect', 'mlflow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
