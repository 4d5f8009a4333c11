"""Jobs on a real Dask cluster, and on several GPUs, which are stood in for by the CPU."""

import json
from contextlib import ExitStack

import pytest

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.processes import machine, worker
from cier.processes.tether import tethered
from cier_flows import cluster
from cier_flows.addresses import free_port
from tests.flows.runs import results_of, wait_until
from tests.support import run_command, still_running

STAGE_PROCESS = "cier.processes.stage_process"


@pytest.fixture
def start_dask(benchmark, tmp_path):
    """Its workers are told nothing of CIER_HOME or MLflow."""
    address, log = f"tcp://127.0.0.1:{free_port()}", tmp_path / "dask.log"
    private = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    environment = benchmark.environment | {"PREFECT_HOME": str(tmp_path / "prefect")}
    del environment["CIER_HOME"], environment["OMP_NUM_THREADS"]

    def dask(*arguments, **variables):
        command = ["dask", *arguments, *private]
        stack.enter_context(tethered(command, log, env=environment | variables, cwd=tmp_path))

    def start(workers, *options, **variables):
        dask("scheduler", f"--host={address}")
        for _ in range(workers):
            dask("worker", address, "--host=127.0.0.1", "--nthreads=1", *options, **variables)
        wait_until(lambda: log.read_text().count("Registered to") == workers)
        return address

    with ExitStack() as stack:
        yield start


@pytest.mark.slow
def test_a_job_whose_dask_worker_is_killed_goes_on_on_the_other(
    benchmark, start_dask, prefect_server
):
    address = start_dask(2, "--no-nanny", OMP_NUM_THREADS="1")
    with benchmark.started(f"--dask={address}", **prefect_server) as command:
        benchmark.wait_for_checkpoint(command)
        [victim] = (
            process
            for process in benchmark.processes("dask worker")
            for file in process.open_files()
            if file.path.endswith("curves.jsonl") and file.position
        )
        family = victim.children(recursive=True)
        victim.kill()
        assert family
        assert still_running(family) == []
        [result] = results_of(command)
    assert benchmark.processes(STAGE_PROCESS) == []

    [job] = benchmark.jobs()
    assert (job.info.status, job.info.run_id) == ("FINISHED", result["run_id"])
    assert job.data.metrics["resumed_at_step"] > 0
    [page] = benchmark.home.glob("reports/*/results.md")
    assert "did not finish" not in page.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [{}, {"OMP_NUM_THREADS": "2"}], ids=["every core", "as set"])
def test_a_nanny_neither_limits_the_threads_nor_minds_the_judges(
    benchmark, start_dask, prefect_server, tmp_path, threads
):
    address = start_dask(1, "--memory-limit=1.5GB", **threads)
    options = f"--dask={address}", "--set=calibrated_judge=true", "--set=epochs=2"
    with benchmark.started(*options, **prefect_server) as command:
        [stage] = wait_until(lambda: benchmark.processes(STAGE_PROCESS), command)
        assert {k: v for k, v in stage.environ().items() if k.endswith("_NUM_THREADS")} == threads
        [result] = results_of(command)
    assert "coherence_calibrated" in result["metrics"]
    assert "memory usage" not in (tmp_path / "dask.log").read_text()


@pytest.mark.slow
def test_the_sentiment_study_runs_on_dask(
    benchmark, start_dask, prefect_server, encoders, tmp_path
):
    reviews = synthetic_sample(records=300, users=20).records.rename({"explanation": "text"})
    reviews.write_csv(tmp_path / "a.csv")
    options = ["--preset=smoke", "--models=sent-bert", f"--set=backbone={encoders['bert']}"]
    options += [f"--dask={start_dask(2, OMP_NUM_THREADS='1')}", "--json"]
    done = run_command("cier", "sentiment-cf", "a.csv", *options, cwd=tmp_path, **prefect_server)
    assert done.returncode == 0, done.stderr
    assert {"accuracy", "map"} < set(json.loads(done.stdout)[0]["metrics"])
    assert "train sent-bert" in (tmp_path / "dask.log").read_text()


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(UserError, match=r"No Dask scheduler answers at tcp://127\.0\.0\.1"):
        cluster.on_machine(f"tcp://127.0.0.1:{free_port()}")(dict)


@pytest.mark.slow
def test_local_jobs_use_every_gpu_and_share_none(benchmark, monkeypatch):
    monkeypatch.setattr(machine, "gpus_for", lambda _: [machine.Gpu(n, f"uuid-{n}") for n in "35"])
    given, start = [], worker.tethered
    visited, run = set(), worker.Worker.run

    def note(*arguments, env, **options):
        given.append(env.get("CUDA_VISIBLE_DEVICES", "all"))
        return start(*arguments, env=env, **options)

    def run_on_the_cpu(self, job, stage, listener, gpu=None):
        visited.add((stage, gpu))
        return run(self, job, stage, listener)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(worker.Worker, "run", run_on_the_cpu)
    monkeypatch.setattr(worker, "tethered", note)
    results = benchmark.run("--splits=1,2", "--models=cier-m", "--set=epochs=2")
    assert sorted(given) == ["3", "5", "all"]  # a trainer for each, and one scorer
    assert visited == {("train", None), ("infer", None), ("score", 0), ("score", 1)}
    assert [(each["split"], each["model"]) for each in results] == [
        (split, model) for split in (1, 2) for model in ("cier", "cier-m")
    ]
    assert [job.info.status for job in benchmark.jobs()] == ["FINISHED"] * 2
    benchmark.assert_no_process_is_left()
