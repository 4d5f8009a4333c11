"""`cier up` with its real servers and worker, driven as from a second terminal."""

import json
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import chdir, closing
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest

from cier.data.sample import synthetic_sample
from cier.models import FLOORS
from cier_flows import addresses
from tests.flows.runs import listening_addresses, wait_until
from tests.support import (
    clean_environment,
    mlflow_runs,
    run_command,
    still_running,
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, in a folder of its own."""
    folder, root = tmp_path_factory.mktemp("wheel"), Path(__file__).parents[3]
    for arguments in (
        ["wheel", root, "--no-deps", "--no-build-isolation"],
        ["install", "cier", "--no-deps", "--no-index", "--find-links=.", "--target=site"],
    ):
        done = run_command("pip", *arguments, cwd=folder)
        assert done.returncode == 0, done.stderr
    return folder / "site"


@pytest.mark.slow
def test_the_wheel_alone_checks_a_users_model(installed, tmp_path):
    (tmp_path / "mine.py").write_text("from cier.models.biases import Biases as Mine")
    asked = ["models", "mine.py:Mine", "--check", "--json"]
    done = run_command(installed / "bin" / "cier", *asked, cwd=tmp_path, PYTHONPATH=str(installed))
    assert list(json.loads(done.stdout).values()) == [None] * 5


def test_the_wheel_installs_only_names_that_begin_with_cier(installed):
    names = {path.name.partition("-")[0] for path in installed.iterdir()}
    assert names == {"bin", "cier", "cier_checks", "cier_flows"}


@pytest.fixture
def up(tmp_path, installed):
    """From the wheel, in a folder that has packages of its own with our folders' names."""
    for name in ("flows", "deployments", "data_checks"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    with subprocess.Popen(
        [
            installed / "bin" / "cier",
            "up",
            "--prefect-port",
            "0",
            "--mlflow-port",
            "0",
            "--page-port=0",
        ],
        cwd=tmp_path,
        env=clean_environment(PYTHONPATH=str(installed)),
        stdout=subprocess.PIPE,
        text=True,
        # As a shell starts a background job.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    ) as command:
        yield command
        command.terminate()


def read_addresses(up):
    """Those of Prefect and MLflow, and the user and password."""
    printed = ""
    while "Ready" not in printed:
        line = up.stdout.readline()
        assert line, printed
        printed += line
    assert re.search(r"MLflow UI +\S+/#/experiments/1/runs\?workflowType=machine_learning", printed)
    page = re.search(r"Try models +(http://127.0.0.1:\d+/\?key=\w{48})", printed)[1]
    assert httpx.get(page).status_code == 200
    servers = (
        re.search(rf"{name} UI +(http://[\d.:]+)", printed)[1] for name in ("Prefect", "MLflow")
    )
    return *servers, re.search(r"user (\w+), password (\w+)", printed).groups()


def search(prefect, login, kind, **conditions):
    found = httpx.post(f"{prefect}/api/{kind}/filter", json=conditions, auth=login, timeout=60)
    return found.raise_for_status().json()


def run_deployment(folder, deployment, status=0, **parameters):
    start = ["deployment", "run", deployment, "--params", json.dumps(parameters), "--watch"]
    done = run_command(
        "prefect", *start, "--watch-interval=1", cwd=folder, HOME=str(folder / "user")
    )
    assert done.returncode == status, done.stdout + done.stderr


def test_a_deployment_runs_from_a_second_terminal(up, tmp_path):
    synthetic_sample(records=60).save(tmp_path / "data" / "hotels")
    prefect, mlflow, login = read_addresses(up)
    owner, query = httpx.Client(auth=login, timeout=60), partial(search, prefect, login)

    for auth in (None, ("cier", "guess"), ("admin", "password1234")):
        assert httpx.post(f"{prefect}/api/deployments/filter", auth=auth).status_code == 401
        for page in ("", "api/2.0/mlflow/experiments/get", "api/2.0/mlflow-artifacts/artifacts"):
            assert httpx.get(f"{mlflow}/{page}", auth=auth).status_code == 401
    assert (tmp_path / "prefect.toml").stat().st_mode & 0o077 == 0

    assert {each["name"] for each in query("deployments")} == {
        "full-benchmark",
        "quick-benchmark",
        "ablations",
        "grid",
        "prepare",
        "report",
        "retrain",
        "sentiment-cf",
    }

    run_deployment(
        tmp_path,
        "cier/full-benchmark",
        preset="smoke",
        models=["nrt"],
        splits=[1, 2],
        overrides={"calibrated_judge": False},
    )

    stages = [
        f"{stage} {model} · seed 0 · split {n} · hotels"
        for n in (1, 2)
        for model in ("biases", "constant", "item-sentence", "popular", "nrt")
        for stage in ("train", "infer", "score")
    ]
    tasks = sorted(query("task_runs"), key=lambda task: task["start_time"])
    assert [task["name"] for task in tasks] == ["load hotels", "validate hotels", *stages, "report"]

    parent, *children = mlflow_runs(tmp_path / ".cier")[1]
    artifacts = {
        each["key"]: each["data"]
        for each in sorted(query("artifacts"), key=lambda each: each["created"])
    }
    assert f"{mlflow}/#/experiments/1/runs/{parent.info.run_id}" in artifacts["mlflow-run"]
    assert re.search(
        r"hotels \(synthetic data\), preset smoke.*\| nrt \| \*?\d\.\d+ ± ",
        artifacts["results"],
        re.DOTALL,
    )
    served = owner.get(
        f"{mlflow}/get-artifact",
        params={"run_uuid": children[4].info.run_id, "path": "model/model.json"},
    )
    assert served.json()["model"] == "nrt"
    assert f"/runs/{parent.info.run_id}/artifacts/report.html" in artifacts["report"]
    assert f"({prefect}/runs/flow-run/" in parent.data.tags["mlflow.note.content"]

    [deployment] = (each for each in query("deployments") if each["name"] == "full-benchmark")
    form = deployment["parameter_openapi_schema"]["properties"]
    assert "cier-plus" in form["models"]["description"]
    assert "smoke tries every stage" in form["preset"]["description"]
    start = f"{prefect}/api/deployments/{deployment['id']}/create_flow_run"
    for page in (
        {"Origin": "https://a.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://a.test:4200", "Host": "a.test:4200"},  # a name that resolves to here
    ):
        assert owner.post(start, json={}, headers=page).status_code == 403
    assert len(query("flow_runs")) == 1

    assert "already running" in run_command("cier", "up", cwd=tmp_path).stderr

    family = psutil.Process(up.pid).children(recursive=True)
    assert listening_addresses(family) == {"127.0.0.1"}
    up.send_signal(signal.SIGINT)
    assert up.wait(timeout=120) == 0
    assert still_running(family) == []
    files = filter(Path.is_file, tmp_path.rglob("*"))
    assert [path for path in files if login[1].encode() in path.read_bytes()] == []
    assert not (tmp_path / "prefect.toml").exists()


@pytest.mark.slow
def test_a_deployment_prepares_a_dataset_and_explains_a_mistake(up, tmp_path):
    synthetic_sample(records=60).records.write_csv(tmp_path / "a.csv")
    prefect, _, login = read_addresses(up)
    query, prepare = partial(search, prefect, login), "cier-prepare/prepare"

    run_deployment(tmp_path, prepare, source=" a.csv\n", out="data/hotels\n")
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["hotels"]
    run_deployment(tmp_path, "cier/full-benchmark", preset="smoke", models=["biases"])
    tasks = sorted(query("task_runs"), key=lambda task: task["start_time"])
    assert [task["name"] for task in tasks[:2]] == ["prepare data/hotels", "validate hotels"]
    prepared, _, job, *_ = mlflow_runs(tmp_path / ".cier")[1]
    assert prepared.data.metrics["records"] == 60
    assert prepared.data.params["data_fingerprint"] == job.data.params["data_fingerprint"]

    run_deployment(tmp_path, prepare, status=1, source="a.csv", out="data/hotels")
    log = "\n".join(each["message"] for each in query("logs", sort="TIMESTAMP_DESC", limit=20))
    assert "Choose another `out`, or add `overwrite`." in log
    assert "Traceback" not in log
    assert "--out" not in log


@pytest.mark.slow
def test_a_run_ends_when_it_is_cancelled_and_when_the_stack_stops(up, tmp_path):
    prefect, _, login = read_addresses(up)
    owner = httpx.Client(auth=login, timeout=60)
    deployment = owner.get(f"{prefect}/api/deployments/name/cier/full-benchmark").json()
    start = f"{prefect}/api/deployments/{deployment['id']}/create_flow_run"
    endless = {
        "epochs": 99_999,
        "patience": None,
        "checkpoint_seconds": 0,
        "calibrated_judge": False,
    }
    asked = {"parameters": {"preset": "smoke", "models": ["svdpp"], "overrides": endless}}

    def start_training():
        """As the UI does."""
        started = owner.post(start, json=asked, headers={"Origin": prefect}).raise_for_status()
        before = set(tmp_path.glob(".cier/checkpoints/*/*.pt"))
        wait_until(lambda: set(tmp_path.glob(".cier/checkpoints/*/*.pt")) - before, up)
        return f"{prefect}/api/flow_runs/{started.json()['id']}"

    flow_run = start_training()
    family = psutil.Process(up.pid).children(recursive=True)
    assert listening_addresses(family) == {"127.0.0.1"}
    assert not any(login[1] in " ".join(process.cmdline()) for process in family)
    stages = [process for process in family if "cier.processes.stage_process" in process.cmdline()]
    of_the_run = [*stages, stages[0].parent()]
    owner.post(f"{flow_run}/set_state", json={"state": {"type": "CANCELLING"}}).raise_for_status()
    wait_until(lambda: owner.get(flow_run).json()["state_type"] == "CANCELLED", up)
    assert still_running(of_the_run) == []
    statuses = [run.info.status for run in mlflow_runs(tmp_path / ".cier")[1]]
    assert statuses == ["KILLED", *["FINISHED"] * len(FLOORS), "KILLED"]
    assert list(tmp_path.glob(".cier/checkpoints/*/*.pt"))

    start_training()
    family = psutil.Process(up.pid).children(recursive=True)
    up.send_signal(signal.SIGINT)
    assert up.wait(timeout=120) == 0
    assert still_running(family) == []
    assert "RUNNING" not in [run.info.status for run in mlflow_runs(tmp_path / ".cier")[1]]
    with closing(sqlite3.connect(tmp_path / ".cier" / "prefect" / "prefect.db")) as database:
        states = database.execute("select state_type from flow_run order by created").fetchall()
    assert states[-1] in [("CRASHED",), ("CANCELLED",)]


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
    with addresses.pointing_prefect_at(dead_address, "a:b") as written:
        assert written
        addresses.remove_stale_pointer()
        assert not pointer.exists()

    pointer.write_text("# mine\n")
    with addresses.pointing_prefect_at(dead_address, "a:b") as written:
        assert not written
        addresses.remove_stale_pointer()
    assert pointer.read_text() == "# mine\n"


def test_a_pointer_copied_from_another_project_is_not_followed(tmp_path, prefect_server):
    (tmp_path / "copy").mkdir()
    with chdir(tmp_path), addresses.pointing_prefect_at(prefect_server["PREFECT_API_URL"], "a:b"):
        shutil.copy("prefect.toml", "copy")
        addresses.remove_stale_pointer()
        with chdir("copy"):
            addresses.remove_stale_pointer()
        assert list(Path().rglob("prefect.toml")) == [Path("prefect.toml")]
