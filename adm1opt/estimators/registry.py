"""The estimators by name. Each is imported only when it is asked for."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from adm1opt.errors import InputError, check_names
from adm1opt.files import StrPath

if TYPE_CHECKING:
    from adm1opt.estimators.base import Estimator
    from adm1opt.inference.model import Model
    from adm1opt.online.run import Run

# The public name of each method's class. By default, reconciliation compares all methods of one table.
WHOLE_RECORD = {"collocation": "Collocation", "ukf-smoother": "UKFSmoother", "pinn": "PINN"}
ONLINE = {"mhe": "MHE", "ukf": "UKF", "observer": "Observer"}
METHODS = WHOLE_RECORD | ONLINE


def check_method(method: str) -> str:
    """Return the name of a method, or raise `InputError`."""
    check_names([method], METHODS, "method")
    return method


def get_estimator_class(method: str) -> "type[Estimator]":
    """Import the class of a method. If a library that it needs is missing, the error says how to install it."""
    return resolve_name(f"adm1opt:{METHODS[check_method(method)]}")


def get_online_class(method: str) -> "type[Estimator]":
    """Import the class of a method that must be able to run beside a plant."""
    if method not in ONLINE:
        raise InputError(
            f"the method {method!r:.40} is not one that runs beside a plant; choose from {', '.join(ONLINE)}"
        )
    return get_estimator_class(method)


def resume(path: StrPath, model: "Model | None" = None, **unsaved: Any) -> "Run":
    """Go on with a run that was saved. It goes on exactly as the saved one would have.

    No file holds anything that can run code, so all such things must be given again.

    Args:
        path: the checkpoint, from `Run.save` or `follow`.
        model: for a run of a user's own model, that `Model`.
        unsaved: the estimator's `initialiser`, and an MHE's `constraints`, `solver` and `options`, if it had them.

    Returns:
        The run, after its last row.

    Raises:
        InputError: if the file is no checkpoint, or something that it cannot hold is missing or does not fit.
    """
    from adm1opt.online.checkpoint import Checkpoint
    from adm1opt.online.run import Run

    return Run(Checkpoint.read(path, get_online_class, unsaved, model))
