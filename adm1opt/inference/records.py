"""How the types that estimators share are stored. Each format's schema begins with these records."""

from collections.abc import Mapping, Sequence
from itertools import compress

from adm1opt.archive import Record
from adm1opt.dae.data import Readings, Schedule
from adm1opt.errors import InputError
from adm1opt.files import StrPath
from adm1opt.inference.causal import Solve, StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import FilterBank
from adm1opt.inference.hypothesis import Anchor, Hypothesis
from adm1opt.inference.jumps import JumpCandidates
from adm1opt.inference.kalman import FilterState, Incident
from adm1opt.inference.layout import Moments
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Event, Noise, Upset

RECORDS = (
    Record("Gaussian", Gaussian, "mean factor"),
    Record("Schedule", Schedule, "names edges values rel_std record"),
    Record("Readings", Readings, "sensor start end arrival value quality scale slack"),
    Record("Moments", Moments, "mean variance covariance"),
    Record("Incident", Incident, "day kind detail"),
    Record("Event", Event, "cause entry onset found size aftermath"),
    Record("Upset", Upset, "cause subject onset until probability entry size"),
    Record("Noise", Noise, "process_std factors events prior_variance"),
    Record("Filter", FilterState, "belief record y_guess evidence"),
    Record("Candidates", JumpCandidates, "edges onsets log_prior signatures score information"),
    Record("Anchor", Anchor, "state candidates"),
    Record("Branch", Hypothesis, "label state candidates noise levels anchor log_odds"),
    Record("Filters", FilterBank, "time anchored hypotheses misfit initialised_until thorough"),
    Record("Solve", Solve, "status iterations seconds window"),
    Record(
        "Step",
        StepReport,
        "time moments expected due innovations used nis lost noise incidents solve outside inflation findings",
    ),
)


def list_axis_names(model: Model) -> dict[str, tuple[str, ...]]:
    """Return the names along the axes of a model's stored arrays. A file keeps them under `names`."""
    return {
        "point": model.point_names,
        "logarithms": tuple(compress(model.point_names, model.logarithmic)),
        "variables": model.dae.variables,
        "controls": model.controls,
        "outputs": model.output_names,
        "instruments": model.instrument_names,
    }


def check_axis_names(stored: Mapping[str, Sequence[str]], model: Model, path: StrPath) -> None:
    """Raise `InputError` unless a file's arrays are laid out as a model's are. Files of format 1 store no names."""
    for axis, names in list_axis_names(model).items():
        if tuple(stored.get(axis, names)) != names:
            odd = sorted({*names} ^ {*stored[axis]})
            difference = f"only one of them has {odd[0]}" if odd else "their order differs"
            raise InputError(f"{path}: its {axis} are not those of the model: {difference}")
