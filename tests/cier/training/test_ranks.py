"""Two real processes against one, at the same global batch."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.torch import load_file

from cier.training.runtime import Runtime
from cier.training.saved import TrainedModel
from tests.cier.training.two_ranks import CASES, job_of
from tests.support import DEVICE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def together(backbones, tmp_path_factory):
    if DEVICE == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("each rank needs a GPU of its own")
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("two_ranks.py")
    environment = os.environ | {"PYTHONPATH": str(script.parents[3]), "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, script, rank, backbones["sentencepiece"], folder], env=environment
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.fixture(scope="module")
def alone(backbones, tmp_path_factory):
    @cache
    def run(model):
        job = job_of(model, backbones["sentencepiece"], tmp_path_factory.mktemp(model))
        assert job.train().measures["training_rows"] % job.config.batch_size == 1
        job.infer()
        return job.folder

    return run


def saved_weights(folder):
    return {path.name: load_file(path) for path in folder.rglob("*.safetensors")}


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_weights_and_predictions_of_one(together, alone, case):
    ours, expected = together / case, alone(CASES[case][0])
    torch.testing.assert_close(saved_weights(ours), saved_weights(expected), atol=5e-5, rtol=0)
    table = pl.read_parquet(ours / "inference" / "predictions.parquet")
    assert_frame_equal(
        table, pl.read_parquet(expected / "inference" / "predictions.parquet"), abs_tol=1e-4
    )

    ratings, _ = TrainedModel.open(ours / "model", Runtime(precision="fp32")).predict(
        table["user"], table["item"]
    )
    assert ratings == pytest.approx(table["predicted_rating"].to_list(), abs=1e-5)
