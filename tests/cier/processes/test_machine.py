import pytest

from cier.errors import Abandoned, Busy, UserError
from cier.processes import machine
from cier.processes.machine import Gpu, Machine
from cier.training.runtime import Runtime
from tests.support import living_owner


def gpus_of(slot):
    return {worker._environment["CUDA_VISIBLE_DEVICES"] for worker in slot}


def test_a_gpu_is_one_runs_and_a_claim_is_whole_or_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "gpus_for", lambda device: [Gpu(n, f"uuid-{n}") for n in "357"])
    with living_owner(tmp_path) as owner:
        first, second, third = (Machine(Runtime(processes=n), owner) for n in (2, 2, 1))
        assert gpus_of(first.take()) == {"3,5"}
        with pytest.raises(Busy):
            second.take_now()
        assert gpus_of(third.take()) == {"7"}
        first.close()
        assert gpus_of(second.take()) == {"3,5"}
    with pytest.raises(Abandoned):
        Machine(Runtime(), owner).take()
    with pytest.raises(UserError, match="processes=4 needs as many GPUs"):
        Machine(Runtime(processes=4), owner)
