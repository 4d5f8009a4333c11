import os
import subprocess
import sys
from pathlib import Path

import httpx
import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from cier.processes.tether import tethered
from cier_flows.addresses import LOOPBACK, answers, free_port
from tests.flows.runs import wait_until

EXAMPLES = Path(__file__).parents[2] / "deployments" / "examples"


@pytest.mark.slow
def test_the_example_for_many_nodes_runs_as_two_ranks_of_one(tmp_path):
    synthetic_sample(records=40, users=9, items=7).save(tmp_path / "data")
    command = [sys.executable, EXAMPLES / "many_nodes.py", "data", "1", "out", "smoke"]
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
    assert (
        pl.read_parquet(tmp_path / "out" / "inference" / "predictions.parquet")[
            "explanation"
        ].count()
        == 4
    )


@pytest.mark.slow
def test_the_shared_mlflow_server_answers_to_its_name_and_wants_its_password(tmp_path):
    lines = (EXAMPLES / "shared-servers.env").read_text().splitlines()
    example = dict(line.split("=", 1) for line in lines if line[:1].isupper())
    [command] = (line.strip("# ").split() for line in lines if "mlflow server" in line)
    address = f"http://{LOOPBACK}:{(port := free_port())}"
    environment = os.environ | example | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = [*command, f"--port={port}", "--workers=1"]
    with tethered(arguments, tmp_path / "log", env=environment, cwd=tmp_path) as server:
        wait_until(lambda: answers(address), server)
        name = example["MLFLOW_TRACKING_URI"]
        login = example["MLFLOW_TRACKING_USERNAME"], example["MLFLOW_TRACKING_PASSWORD"]
        replies = [
            httpx.post(
                f"{address}/api/2.0/mlflow/experiments/create",
                json={"name": "a"},
                headers={"Host": name.removeprefix("https://"), "Origin": name},
                auth=auth,
            )
            for auth in (None, login)
        ]
    assert [reply.status_code for reply in replies] == [401, 200]
