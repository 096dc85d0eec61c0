"""The conditions under which heavy work runs. They are restored afterwards."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def focused() -> Iterator[None]:
    """One BLAS thread and no cycle collection.

    Our matrices are too small to gain from threads, and results should not depend on their number. Pyomo makes
    millions of objects that all stay alive, so collecting while it builds only takes time.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with threadpool_limits(1):
            yield
    finally:
        if collecting:
            gc.enable()
