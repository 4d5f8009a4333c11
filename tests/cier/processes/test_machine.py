import pytest

from cier.errors import Abandoned, Busy, UserError
from cier.processes import machine
from cier.processes.machine import Gpu, Machine
from cier.training.runtime import Runtime
from tests.support import living_owner


def gpus_of(slot):
    """The trainer's, of which the judges visit the first."""
    own = slot.trainer._environment["CUDA_VISIBLE_DEVICES"]
    assert "357"[slot.scorer.gpu] == own[0]
    return {own}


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


def test_all_of_a_machines_gpus_share_one_process_of_judges(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "gpus_for", lambda device: [Gpu(n, f"uuid-{n}") for n in "357"])
    with living_owner(tmp_path) as owner, Machine(Runtime(), owner) as own:
        slots = [own.take() for _ in range(3)]
    assert [gpus_of(slot) for slot in slots] == [{"3"}, {"5"}, {"7"}]
    assert len({(slot.scorer.worker, slot.scorer.turn) for slot in slots}) == 1
