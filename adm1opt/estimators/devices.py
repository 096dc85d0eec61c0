"""Where torch runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from adm1opt.errors import InputError
from adm1opt.runtime import single_threaded


def check_device(name: str, precision: torch.dtype = torch.float64) -> None:
    if not isinstance(name, str | torch.device):
        raise InputError(f"device should be a name such as 'cpu' or 'cuda', not {name!r:.60}")
    try:
        torch.zeros(1, dtype=precision, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:  # torch raises any of these
        raise InputError(f"torch cannot use the device {name!r}: {str(error).splitlines()[0]:.150}") from None


@contextmanager
def one_thread() -> Iterator[None]:
    """`focused`, for torch too. Gradients are on and the global random state is left alone, whatever the caller has."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with single_threaded(), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
