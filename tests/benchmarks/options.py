"""Apart from `__main__`, so that a new process can unpickle them."""

from argparse import Namespace

from tests.benchmarks.random_backbone import use_random_weights


class Options(Namespace):
    def enter(self):
        """Once in each process."""
        if self.shape:
            use_random_weights(self.runtime.device)
