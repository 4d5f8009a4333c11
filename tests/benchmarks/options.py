"""Apart from `__main__`, so that a new process can unpickle them."""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor

from tests.benchmarks.random_backbone import use_random_weights


class Options(Namespace):
    def apart(self, work, *arguments):
        """`work(self, ...)` in a process of its own, which gives all its memory back."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(self._run, work, *arguments).result()

    def _run(self, work, *arguments):
        if self.shape:
            use_random_weights(self.runtime.device)
        return work(self, *arguments)
