import os
import subprocess
import sys

import polars as pl
import pytest

from cier.data.sample import synthetic_sample


@pytest.mark.slow
def test_the_example_for_many_nodes_runs_as_two_ranks_of_one(tmp_path):
    synthetic_sample(records=40, users=9, items=7).save(tmp_path / "data")
    command = [sys.executable, "-m", "deployments.examples.many_nodes", "data", "1", "out", "smoke"]
    shared = os.environ | {"SLURM_NTASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    ranks = [
        subprocess.Popen(
            command, cwd=tmp_path, env=shared | {"SLURM_PROCID": n, "SLURM_LOCALID": n}
        )
        for n in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert pl.read_parquet(tmp_path / "out" / "predictions.parquet")["explanation"].count() == 4
