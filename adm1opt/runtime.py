"""The conditions under which heavy work runs. They are restored afterwards."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import OpenBLASController, ThreadpoolController, register


class _CasadiBlas(OpenBLASController):
    """The OpenBLAS under CasADi's IPOPT, whose name threadpoolctl does not know."""

    filename_prefixes = ("libcasadi-tp-openblas",)


register(_CasadiBlas)


@contextmanager
def single_threaded() -> Iterator[None]:
    """One BLAS thread and no cycle collection.

    Our matrices are too small to gain from threads, and results should not depend on their number. Pyomo makes
    millions of objects that all stay alive, so collecting while it builds only takes time.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with _controller(len(sys.modules)).limit(limits=1):
            yield
    finally:
        if collecting:
            gc.enable()


def refresh_libraries() -> None:
    """Say that a library was loaded other than by an import, so that `focused` finds it."""
    _controller.cache_clear()


@lru_cache(maxsize=1)
def _controller(modules: int) -> ThreadpoolController:
    """Finding the loaded libraries takes longer than a filter step, so it is done again only after an import."""
    return ThreadpoolController()


# How long runs say where they are.

# Takes the name of a stage, and the share of it that is done or None if that is unknown.
Progress = Callable[[str, float | None], None]


def silent(stage: str, done: float | None) -> None:
    """Tell nobody."""
