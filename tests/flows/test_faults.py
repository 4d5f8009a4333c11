"""Faults in mid-run lose nothing, leave nothing behind, and change no result."""

import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from cier.models import FLOORS
from cier.processes.tether import tethered
from cier_flows.addresses import answers, free_port
from tests.flows.runs import Benchmark, listening_addresses, results_of, wait_until
from tests.support import mlflow_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, backbones):
    """Two at once, in one new CIER_HOME."""
    benchmark = Benchmark(tmp_path_factory.mktemp("unbroken"), backbones["sentencepiece"])
    with benchmark.started() as first, benchmark.started() as second:
        results = results_of(first), results_of(second)
    return benchmark, results


@pytest.fixture
def expected(unbroken):
    return unbroken[1][0][0]["metrics"]


def test_two_benchmarks_at_once_do_each_job_once(unbroken):
    benchmark, (first, second) = unbroken
    assert first[0]["metrics"] == second[0]["metrics"]
    jobs = {job.data.params.get("weights_from"): job.info.run_id for job in benchmark.jobs()}
    assert set(jobs) == {None, jobs[None]}
    benchmark.assert_no_process_is_left()


def kill(benchmark, command, victim):
    if victim == "group":
        with suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)
    for trainer in benchmark.processes("cier.processes.stage_process") * (victim == "trainer"):
        with suppress(psutil.NoSuchProcess):
            trainer.kill()
    said = command.communicate(timeout=300)[1]
    benchmark.assert_no_process_is_left()
    return said


def trained_jobs(home):
    """The finished jobs that took no other's weights."""
    finished = [run for run in mlflow_runs(home)[1] if run.info.status == "FINISHED"]
    jobs = [run for run in finished if "model" in run.data.params]
    return {job.info.run_id for job in jobs if "weights_from" not in job.data.params}


def test_kills_and_ctrl_c_in_training(benchmark, expected, prefect_server):
    chance = random.Random(0)
    for victim in ("trainer", "ctrl-c", "group"):
        # Ctrl-C must also leave the command's own server up for long enough.
        server = {} if victim == "ctrl-c" else prefect_server
        with benchmark.started(**server) as command:
            benchmark.wait_for_checkpoint(command)
            time.sleep(chance.uniform(0, 0.2))
            if victim == "ctrl-c":
                assert listening_addresses(benchmark.processes()) == {"127.0.0.1"}
                os.killpg(command.pid, signal.SIGINT)
            said = kill(benchmark, command, victim)
        assert "Traceback" not in said
        assert command.returncode == {"trainer": 1, "ctrl-c": 130, "group": -9}[victim]
        assert ("memory ran out" in said) == (victim == "trainer")
        statuses = [run.info.status for run in mlflow_runs(benchmark.home)[1]]
        assert statuses.count("RUNNING") == 2 * (victim == "group")
    floors = trained_jobs(benchmark.home)

    [result] = benchmark.run()
    assert result["metrics"] == expected
    assert trained_jobs(benchmark.home) == {*floors, result["run_id"]}
    assert len(floors) == len(FLOORS)
    jobs = benchmark.jobs()
    assert [job.info.status for job in jobs] == ["FAILED", "KILLED", "KILLED", "FINISHED"]
    assert jobs[-1].data.metrics["resumed_at_step"] > 0
    curve = mlflow_runs(benchmark.home)[0].get_metric_history(result["run_id"], "train_loss")
    assert sorted(point.step for point in curve) == list(range(1, 151))


# What appears in CIER_HOME as a run goes on, and how many seconds later the kill may come. By the
# clock alone, a busy machine would get every kill during start-up.
MOMENTS = [
    ("prefect/prefect.db", 2),
    ("mlflow/mlflow.db", 2),
    ("datasets/*", 3),
    ("runs/*/model", 1),
    ("runs/*/verdicts.parquet", 3),
    ("checkpoints/*/*.pt", 1),
    ("checkpoints/*/*.pt", 4),
    ("runs/*/model/adapter", 0.3),
    ("runs/*/model/adapter", 3),
    ("reports", 1),
]


@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_any_moment(benchmark, expected, seed):
    sign, seconds = MOMENTS[seed // 2]
    with benchmark.started() as command:
        wait_until(lambda: any(benchmark.home.glob(sign)), command)
        time.sleep(random.Random(seed).uniform(0, seconds))
        has_trainer = benchmark.processes("cier.processes.stage_process")
        kill(benchmark, command, "trainer" if seed % 4 == 3 and has_trainer else "group")
    has_jobs = any((benchmark.home / "runs").glob("*"))
    finished = trained_jobs(benchmark.home) if has_jobs else set()
    print(f"killed with {len(finished)} jobs finished")
    [result] = benchmark.run()
    assert result["metrics"] == expected
    job_count = len(FLOORS) + 1
    jobs = mlflow_runs(benchmark.home)[1][-job_count:]
    assert finished <= {job.data.params.get("weights_from", job.info.run_id) for job in jobs}
    assert len(trained_jobs(benchmark.home)) <= job_count
    assert benchmark.jobs()[-1].info.run_id == result["run_id"]


@pytest.fixture
def small_disk(benchmark):
    """A file system of its own for CIER_HOME, as this process sees it."""
    mount = 'mount -t tmpfs -o size=200m none "$0" && echo mounted && cat'
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, benchmark.home.parent],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine lets no process mount a file system of its own")
        benchmark.prefix = ["nsenter", f"-t{holder.pid}", "-U", "-m", "--preserve-credentials"]
        benchmark.prefix += ["env", f"--chdir={benchmark.folder}"]
        yield Path(f"/proc/{holder.pid}/root{benchmark.home}")


def test_a_full_disk(benchmark, small_disk, expected):
    filler = small_disk.with_name("filler")
    with benchmark.started() as command:
        benchmark.wait_for_checkpoint(command, small_disk)
        with filler.open("wb", buffering=0) as file:
            while command.poll() is None and benchmark.processes("cier.processes.stage_process"):
                with suppress(OSError):
                    file.write(bytes(200 * 2**20))
                time.sleep(0.01)
        said = command.communicate(timeout=300)[1]
    assert command.returncode == 1
    assert "is full. Free some space" in said.splitlines()[-1]
    assert "Traceback" not in said, said
    benchmark.assert_no_process_is_left()

    filler.unlink()
    subprocess.run(["cp", "-r", small_disk, benchmark.home], check=True)  # to a larger disk
    assert benchmark.run()[0]["metrics"] == expected
    assert benchmark.jobs()[-1].data.metrics["resumed_at_step"] > 0


def test_the_tracking_server_goes_away_and_its_password_stays_secret(
    benchmark, expected, tmp_path, prefect_server
):
    port, store = free_port(), benchmark.home / "mlflow"
    store.mkdir(parents=True)
    benchmark.environment |= prefect_server | {
        "MLFLOW_TRACKING_URI": f"http://me:hunter2@127.0.0.1:{port}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # so that a short outage outlasts MLflow's own
    }

    def serve():
        arguments = ["mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
        arguments += [f"--backend-store-uri=sqlite:///{store}/mlflow.db"]
        arguments += [f"--artifacts-destination={store}/artifacts"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        server = stack.enter_context(tethered(arguments, tmp_path / "server.log", env=environment))
        wait_until(lambda: answers(f"http://127.0.0.1:{port}"), server)
        return server

    with ExitStack() as stack:
        server = serve()
        command = stack.enter_context(benchmark.started())
        benchmark.wait_for_checkpoint(command)
        server.communicate()
        assert "hunter2" not in next(line for line in command.stderr if "is away" in line)
        wait_until(lambda: list(benchmark.home.glob("runs/*/model/adapter")))  # training goes on
        serve()
        [result] = results_of(command)
    assert result["metrics"] == expected
    assert [job.info.status for job in benchmark.jobs()] == ["FINISHED"]
    curve = mlflow_runs(benchmark.home)[0].get_metric_history(result["run_id"], "train_loss")
    assert len(curve) == 150
    files = filter(Path.is_file, benchmark.home.rglob("*"))
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []


@pytest.mark.parametrize(("option", "resumes"), [("--set=accumulation_steps=2", 1), ("--fresh", 0)])
def test_a_checkpoint_outlasts_a_change_of_accumulation_but_not_fresh(benchmark, option, resumes):
    with benchmark.started() as command:
        benchmark.wait_for_checkpoint(command)
        kill(benchmark, command, "trainer")
    benchmark.run(option)
    assert ("resumed_at_step" in benchmark.jobs()[-1].data.metrics) == resumes
