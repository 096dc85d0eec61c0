"""Where torch runs, and on how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from adm1opt.errors import InputError
from adm1opt.runtime import single_threaded


def check_device(device: Any, name: str = "device", precision: torch.dtype = torch.float64) -> Any:
    """Return a device on which torch can compute at this precision, or raise `InputError`."""
    if not isinstance(device, str | torch.device):
        raise InputError(f"{name} should be a name such as 'cpu' or 'cuda', not {device!r:.60}")
    try:
        torch.zeros(1, dtype=precision, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:  # torch raises any of these.
        raise InputError(f"torch cannot use the device {device!r}: {str(error).splitlines()[0]:.150}") from None
    return device


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """Extend `single_threaded` to torch. Gradients are on, and the caller's random state is left as it was."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with single_threaded(), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
