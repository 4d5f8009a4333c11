"""`cier up` with its real servers and worker, driven as from a second terminal."""

import json
import re
import signal
import socket
import subprocess

import httpx
import psutil
import pytest

from cier.data.sample import synthetic_sample
from deployments import addresses
from tests.flows.runs import listening_addresses, wait_until
from tests.support import (
    BIN,
    clean_environment,
    mlflow_runs,
    run_command,
    still_running,
)


@pytest.fixture
def up(tmp_path):
    with subprocess.Popen(
        [BIN / "cier", "up", "--prefect-port", "0", "--mlflow-port", "0"],
        cwd=tmp_path,
        env=clean_environment(),
        stdout=subprocess.PIPE,
        text=True,
        # As a shell starts a background job.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    ) as command:
        yield command
        command.terminate()


def read_addresses(up):
    printed = ""
    while "Ready" not in printed:
        line = up.stdout.readline()
        assert line, printed
        printed += line
    return [re.search(rf"{name} UI +(\S+)", printed)[1] for name in ("Prefect", "MLflow")]


def test_a_deployment_runs_from_a_second_terminal(up, tmp_path):
    synthetic_sample(records=60).records.write_csv(tmp_path / "a.csv")
    prefect, mlflow = read_addresses(up)

    def query(kind):
        return httpx.post(f"{prefect}/api/{kind}/filter").raise_for_status().json()

    assert {each["name"] for each in query("deployments")} == {
        "full-benchmark",
        "quick-benchmark",
        "ablations",
        "grid",
        "prepare",
        "report",
        "sentiment-cf",
    }

    def run(deployment, **parameters):
        start = ["deployment", "run", deployment, "--params", json.dumps(parameters), "--watch"]
        done = run_command(
            "prefect", *start, "--watch-interval=1", cwd=tmp_path, HOME=str(tmp_path / "user")
        )
        assert done.returncode == 0, done.stdout + done.stderr

    run("cier-prepare/prepare", source="a.csv", out="data/hotels")
    run(
        "cier/full-benchmark",
        preset="smoke",
        models=["nrt"],
        splits=[1, 2],
        overrides={"calibrated_judge": False},
    )

    stages = [
        f"{stage} hotels · {model} · split {n}"
        for n in (1, 2)
        for model in ("biases", "item-sentence", "nrt")
        for stage in ("train", "infer", "score")
    ]
    tasks = sorted(query("task_runs"), key=lambda task: task["start_time"])
    assert [task["name"] for task in tasks] == [
        "prepare data/hotels",
        "validate hotels",
        "load hotels",
        "validate hotels",
        *stages,
        "report",
    ]

    prepared, parent, *children = mlflow_runs(tmp_path / ".cier")[1]
    assert prepared.data.metrics["records"] == 60
    assert prepared.data.params["data_fingerprint"] == children[0].data.params["data_fingerprint"]
    artifacts = {
        each["key"]: each["data"]
        for each in sorted(query("artifacts"), key=lambda each: each["created"])
    }
    assert f"{mlflow}/#/experiments/1/runs/{parent.info.run_id}" in artifacts["mlflow-run"]
    assert re.search(
        r"hotels, preset smoke.*\| nrt \| \*?\d\.\d+ ± ", artifacts["results"], re.DOTALL
    )
    served = httpx.get(
        f"{mlflow}/get-artifact",
        params={"run_uuid": children[2].info.run_id, "path": "model/model.json"},
    )
    assert served.json()["model"] == "nrt"

    [deployment] = (each for each in query("deployments") if each["name"] == "full-benchmark")
    start = f"{prefect}/api/deployments/{deployment['id']}/create_flow_run"
    endless = {
        "epochs": 99_999,
        "patience": None,
        "checkpoint_seconds": 0,
        "calibrated_judge": False,
    }
    asked = {"parameters": {"preset": "smoke", "models": ["svdpp"], "overrides": endless}}
    for page in (
        {"Origin": "https://a.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://a.test:4200", "Host": "a.test:4200"},  # a name that resolves to here
    ):
        assert httpx.post(start, json=asked, headers=page).status_code == 403
    assert len(query("flow_runs")) == 2

    # As the UI starts a run, and cancels it.
    flow_run = httpx.post(start, json=asked, headers={"Origin": prefect}).raise_for_status().json()
    flow_run = f"{prefect}/api/flow_runs/{flow_run['id']}"
    wait_until(lambda: list(tmp_path.glob(".cier/checkpoints/*/*.pt")), up)
    family = psutil.Process(up.pid).children(recursive=True)
    assert listening_addresses(family) == {"127.0.0.1"}
    [trainer] = (process for process in family if "flows.trainer" in process.cmdline())
    of_the_run = [trainer, trainer.parent()]
    httpx.post(f"{flow_run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
    wait_until(lambda: httpx.get(flow_run).json()["state_type"] == "CANCELLED", up)
    assert still_running(of_the_run) == []
    cancelled = mlflow_runs(tmp_path / ".cier")[1][2 + len(children) :]
    assert [run.info.status for run in cancelled] == ["KILLED", "KILLED"]  # the floors were reused
    assert list(tmp_path.glob(".cier/checkpoints/*/*.pt"))

    assert "already running" in run_command("cier", "up", cwd=tmp_path).stderr

    up.send_signal(signal.SIGINT)
    assert up.wait(timeout=120) == 0
    assert still_running(family) == []
    assert not (tmp_path / "prefect.toml").exists()


@pytest.mark.slow
def test_killing_it_leaves_no_server_behind(up):
    read_addresses(up)
    family = psutil.Process(up.pid).children(recursive=True)
    assert len(family) >= 3  # two servers and the worker
    up.kill()
    assert still_running(family) == []


@pytest.fixture
def dead_address():
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}"


def test_only_our_own_stale_pointer_is_removed(tmp_path, monkeypatch, dead_address):
    monkeypatch.chdir(tmp_path)
    pointer = tmp_path / "prefect.toml"
    with addresses.pointing_prefect_at(dead_address) as written:
        assert written
        addresses.remove_stale_pointer()
        assert not pointer.exists()

    pointer.write_text("# mine\n")
    with addresses.pointing_prefect_at(dead_address) as written:
        assert not written
        addresses.remove_stale_pointer()
    assert pointer.read_text() == "# mine\n"
