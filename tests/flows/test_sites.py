"""Jobs on a real Dask cluster, and on several GPUs, which are stood in for by the CPU."""

from contextlib import ExitStack

import pytest

from cier.errors import UserError
from cier.training.runtime import Runtime
from deployments.addresses import free_port
from deployments.gpus import Claim, Gpu
from deployments.tether import tethered
from flows import cluster, worker
from flows.plan import make_plan
from tests.flows.runs import results_of, wait_until
from tests.support import still_running

GPUS = [Gpu(number, name, f"uuid-{name}") for number, name in enumerate("357")]


@pytest.mark.slow
def test_a_job_whose_dask_worker_is_killed_goes_on_on_the_other(benchmark, tmp_path, prefect_api):
    address = f"tcp://127.0.0.1:{free_port()}"
    private = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    # The workers are not told of CIER_HOME.
    environment = {k: v for k, v in benchmark.environment.items() if k != "CIER_HOME"}
    environment |= {"PREFECT_HOME": str(tmp_path / "prefect")}
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "dask.log").open("w"))

        def dask(*arguments):
            command = ["dask", *arguments, *private]
            return stack.enter_context(tethered(command, log, env=environment, cwd=tmp_path))

        dask("scheduler", f"--host={address}")
        for _ in range(2):
            dask("worker", address, "--host=127.0.0.1", "--nthreads=1", "--no-nanny")
        wait_until(lambda: (tmp_path / "dask.log").read_text().count("Registered to") == 2)

        with benchmark.started(f"--dask={address}", PREFECT_API_URL=prefect_api) as command:
            benchmark.wait_for_checkpoint(command)
            [lock] = (
                benchmark.home / "locks" / f.name for f in benchmark.home.glob("checkpoints/*")
            )
            [victim] = (
                process
                for process in benchmark.processes("dask worker")
                if str(lock) in {file.path for file in process.open_files()}
            )
            family = victim.children(recursive=True)
            victim.kill()
            assert family
            assert still_running(family) == []
            [result] = results_of(command)
        assert benchmark.processes("flows.trainer") == []

    killed, finished = benchmark.jobs()
    assert (killed.info.status, finished.info.run_id) == ("KILLED", result["run_id"])
    assert finished.data.metrics["resumed_at_step"] > 0
    [page] = benchmark.home.glob("reports/*/results.md")
    assert "did not finish" not in page.read_text()


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(UserError, match=r"No Dask scheduler answers at tcp://127\.0\.0\.1"):
        make_plan([], "smoke", 0, {}, f"tcp://127.0.0.1:{free_port()}")


def test_local_jobs_use_every_gpu_and_share_none(benchmark, monkeypatch):
    monkeypatch.setattr(worker, "gpus_for", lambda device: GPUS[:2])
    given, start = [], worker.tethered

    def note(*arguments, env, **options):
        given.append(env["CUDA_VISIBLE_DEVICES"])
        return start(*arguments, env=env, **options)

    monkeypatch.setattr(worker, "tethered", note)
    results = benchmark.run("--splits=1,2", "--models=cier,cier-m", "--set=epochs=2")
    assert given == ["3", "5"]
    assert [(each["split"], each["model"]) for each in results] == [
        (split, model) for split in (1, 2) for model in ("cier", "cier-m")
    ]
    assert [job.info.status for job in benchmark.jobs()] == ["FINISHED"] * 2
    benchmark.assert_no_process_is_left()


def test_a_gpu_has_one_claim_and_a_claim_is_whole_or_empty(tmp_path, monkeypatch):
    monkeypatch.setenv("CIER_HOME", str(tmp_path))
    first, second, third = Claim(), Claim(), Claim()
    assert first.take(GPUS, 2)
    assert not second.take(GPUS, 2)
    assert third.take(GPUS, 1)
    assert (first.gpus, second.gpus, third.gpus) == (GPUS[:2], [], GPUS[2:])
    first.release()
    assert second.take(GPUS, 2)

    def give_up():
        raise TimeoutError

    monkeypatch.setattr(worker, "gpus_for", lambda device: GPUS)
    with pytest.raises(TimeoutError), worker.Workers(tmp_path / "log", Runtime(), give_up).borrow():
        pass
    with pytest.raises(UserError, match="processes=4 needs as many GPUs"):
        worker.Workers(tmp_path / "log", Runtime(processes=4))
