import psutil

from cier.processes.tether import tethered
from tests.flows.runs import wait_until
from tests.support import still_running


def test_all_that_a_tethered_program_started_ends_with_its_parent(tmp_path):
    start = "import subprocess; subprocess.run(['sleep', '300'], start_new_session=True)"
    with tethered(["timeit", start], tmp_path / "log") as program:
        [sleeper] = wait_until(psutil.Process(program.pid).children)
        program.stdin.close()  # as the parent's death does
    assert still_running([sleeper]) == []
