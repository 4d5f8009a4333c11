import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.training.saved import TrainedModel
from tests.support import make_job, tiny_config

DATASET = synthetic_sample(records=60, users=30, items=8)


def predictions(job):
    job.train()
    return pl.read_parquet(job.infer().path)


def test_a_saved_model_predicts_the_same(backbone, tmp_path):
    config = tiny_config(backbone, epochs=1, batch_size=16, lora_learning_rate=0.01)
    job = make_job(tmp_path, DATASET, config, engine="deepspeed")
    in_memory = predictions(job)
    assert_frame_equal(pl.read_parquet(replace(job).infer().path), in_memory, abs_tol=1e-6)
    saved = sorted(path.name for path in (job.folder / "model").rglob("*.*"))
    assert saved == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "ids.json",
        "ids.safetensors",
        "model.json",
    ]


def test_nothing_is_learnt_from_test_rows(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=2, lora_dropout=0.1)
    is_test = pl.int_range(pl.len()).is_in(
        DATASET.splits.filter(split=1, part="test")["row"].to_list()
    )
    altered = DATASET.records.with_columns(
        pl.when(is_test).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in {"rating": 1.5, "explanation": "other words", "feature": "x"}.items()
    )
    first = predictions(make_job(tmp_path / "a", DATASET, config))
    second = predictions(make_job(tmp_path / "b", replace(DATASET, records=altered), config))
    reseeded = predictions(make_job(tmp_path / "c", DATASET, config, seed=1))

    assert set(second["reference"]) == {"other words"}
    outputs = ["predicted_rating", "explanation"]
    assert_frame_equal(first[outputs], second[outputs], check_exact=True)
    assert not first["predicted_rating"].equals(reseeded["predicted_rating"])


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
    assert_frame_equal(*(table.drop("predicted_rating", "explanation") for table in tables))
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
    saved = make_job(tmp_path, DATASET, tiny_config(backbone.name, epochs=1)).train().path
    monkeypatch.chdir(tmp_path)
    assert TrainedModel.open(saved).model.config.backbone == str(backbone)


def test_a_model_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade cier"):
        TrainedModel.open(tmp_path)


def test_models_and_the_loop_import_without_polars_or_deepspeed():
    code = (
        "import sys, cier.models.cier, cier.training.loop, cier.training.saved;"
        "print(sorted({'polars', 'deepspeed', 'prefect', 'mlflow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
