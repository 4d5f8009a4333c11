"""The stages' locks, under a real Prefect server."""

import time
from dataclasses import replace

import pytest
from prefect.task_runners import ThreadPoolTaskRunner

from cier.data.sample import synthetic_sample
from cier.errors import Busy, UserError
from cier.models import model_class
from cier.processes.steps import Step
from cier_flows import stages
from cier_flows.stack.prefect_client import talking_to
from tests.support import living_owner, make_job


@pytest.fixture
def job(tmp_path):
    config = model_class("biases").presets["smoke"]
    return make_job(tmp_path, synthetic_sample(records=40), config, model="biases")


def test_a_stage_that_two_runs_want_at_once_is_done_once(
    prefect_server, job, tmp_path, monkeypatch
):
    done = []

    def run(step, slot, listener):
        done.append(step.label)
        time.sleep(2)  # so that the other arrives meanwhile
        return True

    monkeypatch.setattr(Step, "run", run)
    with (
        talking_to(prefect_server),
        living_owner(tmp_path) as owner,
        ThreadPoolTaskRunner(2) as runner,
    ):
        steps = [
            Step(name, replace(job, folder=tmp_path / name), "train", "key", "", owner)
            for name in "ab"
        ]
        futures = [stages.submit(step, "slot", runner, refresh=False, after=None) for step in steps]
        assert [future.result() for future in futures] == done * 2


def test_a_stage_that_finds_the_gpus_taken_lets_go_of_its_lock_and_tries_again(
    prefect_server, job, tmp_path, monkeypatch
):
    job.folder.mkdir()
    is_free, tries = [], iter([Busy("taken"), UserError("something else")])

    def slot_of_this_worker(step):
        raise next(tries)

    def release(locks, key, holder):
        release_lock(locks, key, holder)
        is_free.append(bool(owner.try_lock(key)))

    release_lock = stages._FileLocks.release_lock
    monkeypatch.setattr(stages._FileLocks, "release_lock", release)
    monkeypatch.setattr(stages, "slot_of_this_worker", slot_of_this_worker)
    monkeypatch.setattr(stages, "_SECONDS_BETWEEN_TRIES", 0.01)
    with (
        talking_to(prefect_server),
        living_owner(tmp_path) as owner,
        ThreadPoolTaskRunner(1) as runner,
    ):
        step = Step("a", job, "train", job.key("train"), "", owner)
        with pytest.raises(UserError, match="something else"):
            stages.submit(step, None, runner, refresh=False, after=None).result()
    assert is_free == [True, True]
