"""Python's garbage collector, which walks the libraries' millions of objects again and again."""

import atexit
import gc
import os

_USUAL = gc.get_threshold()


def collect_seldom() -> None:
    """This takes a third off the imports, and seconds off the exit."""
    gc.set_threshold(200_000)
    atexit.register(_exit_without_collecting)


def _exit_without_collecting() -> None:
    """Triton, which PyTorch imports, would list on standard error all that is left, as leaked."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def collect_as_usual() -> None:
    """For a process whose garbage is tensors, once it has made its imports."""
    gc.freeze()
    gc.set_threshold(*_USUAL)
