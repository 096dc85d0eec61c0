"""The estimators by name. Each is imported only when it is asked for."""

import importlib
from typing import TYPE_CHECKING, Any

from adm1opt.errors import InputError, check_names
from adm1opt.files import StrPath

if TYPE_CHECKING:
    from adm1opt.online.run import Run

METHODS = {
    "collocation": "collocation.estimator.Collocation",
    "mhe": "mhe.estimator.MHE",
    "ukf": "ukf.UKF",
    "ukf-smoother": "ukf.UKFSmoother",
    "pinn": "pinn.estimator.PINN",
    "observer": "observer.estimator.Observer",
}
WHOLE_RECORD = ("collocation", "ukf-smoother", "pinn")
ONLINE = ("mhe", "ukf", "observer")


def check_method(method: str) -> str:
    check_names([method], METHODS, "method")
    return method


def estimator_class(method: str) -> Any:
    module, _, name = METHODS[check_method(method)].rpartition(".")
    return getattr(importlib.import_module(f"adm1opt.estimators.{module}"), name)


def online_class(method: str) -> Any:
    if method not in ONLINE:
        raise InputError(f"the method {method!r:.40} does not run beside a plant; choose from {', '.join(ONLINE)}")
    return estimator_class(method)


def resume(path: StrPath, **unsaved: Any) -> "Run":
    """The run that was saved at `path`. It goes on exactly as the saved one would have.

    An `MHE`'s `constraints`, `solver` and `options` can run code, so no file holds them: give them again here.
    """
    from adm1opt.online.checkpoint import Checkpoint
    from adm1opt.online.run import Run

    return Run(Checkpoint.read(path, online_class, unsaved))
