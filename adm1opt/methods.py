"""The estimators by name. Each is imported only when it is asked for."""

import importlib
from typing import TYPE_CHECKING, Any

from adm1opt.errors import InputError, suggest
from adm1opt.files import StrPath

if TYPE_CHECKING:
    from adm1opt.online.run import Run

METHODS = {
    "collocation": "collocation.estimator.Collocation",
    "ukf": "filters.ukf.UKF",
    "ukf-smoother": "filters.ukf.UKFSmoother",
}
_ONLINE = ("ukf",)


def estimator_class(method: str) -> Any:
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}: {suggest(method, METHODS)}")
    module, _, name = METHODS[method].rpartition(".")
    return getattr(importlib.import_module(f"adm1opt.{module}"), name)


def resume(path: StrPath) -> "Run":
    """The run that was saved at `path`. It goes on exactly as the saved one would have."""
    from adm1opt.online.run import Run

    return Run.load(path, {method: estimator_class(method) for method in _ONLINE})
