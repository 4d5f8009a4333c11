"""What the benchmarks share."""

import time
from contextlib import nullcontext
from pathlib import Path

import torch

from cier.files import read_manifest
from cier.training.saved import FORMAT_VERSION, TrainedModel
from tests.support import run_command


def timed(work, *arguments):
    started = time.perf_counter()
    output = work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return output, time.perf_counter() - started


def compare(plain, fast, inputs, around_plain=nullcontext):
    """Each side's outputs and seconds. They take turns, and the first input only warms them up."""

    def both(each):
        with around_plain():
            theirs = timed(plain, each)
        return theirs, timed(fast, each)

    runs = list(map(both, inputs))[1:]
    outputs = [[run[side][0] for run in runs] for side in (0, 1)]
    return outputs, [sum(run[side][1] for run in runs) for side in (0, 1)]


def show(work, rows, plain_seconds, fast_seconds, remark=""):
    print(
        f"{work}: baseline {rows / plain_seconds:,.2f} rows/s, ours {rows / fast_seconds:,.2f} "
        f"rows/s, {plain_seconds / fast_seconds:.2f}x{f'; {remark}' * bool(remark)}",
        flush=True,
    )


def command(*arguments, cwd):
    """A `cier` command's output and seconds."""
    done, seconds = timed(lambda: run_command("cier", *arguments, cwd=cwd, timeout=None))
    assert done.returncode == 0, done.stderr
    return done.stdout, seconds


def saved_folder(options, name):
    """The latest model of that name in the CIER_HOME of --trained."""
    manifests = sorted(
        Path(options.trained).glob("runs/*/model/model.json"), key=lambda path: path.stat().st_mtime
    )
    return [
        path.parent for path in manifests if read_manifest(path, FORMAT_VERSION)["model"] == name
    ][-1]


def saved(options, name):
    return TrainedModel.open(saved_folder(options, name), options.runtime)
