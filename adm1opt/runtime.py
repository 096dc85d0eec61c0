"""How long computations run: on one thread, and with reports of their progress."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import OpenBLASController, ThreadpoolController, register

# A callback that takes the name of a stage, and the share of it that is done or None if that is unknown.
Progress = Callable[[str, float | None], None]


def silent(stage: str, done: float | None) -> None:
    """Ignore a report of progress."""


class _CasadiBlas(OpenBLASController):
    """The OpenBLAS under CasADi's IPOPT, whose name threadpoolctl does not know."""

    filename_prefixes = ("libcasadi-tp-openblas",)


register(_CasadiBlas)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run a block with one BLAS thread and without the cyclic garbage collector, and restore both afterwards.

    Our matrices are too small to gain from threads, and results should not depend on their number. Pyomo makes
    millions of objects that all stay alive, so collecting while it builds only takes time.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with _find_thread_pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        if was_collecting:
            gc.enable()


def refresh_libraries() -> None:
    """Make `single_threaded` look for libraries again, after one was loaded other than by an import."""
    _find_thread_pools.cache_clear()


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> ThreadpoolController:
    """Find the libraries' thread pools. That takes longer than a filter step, so it is cached until an import."""
    return ThreadpoolController()
