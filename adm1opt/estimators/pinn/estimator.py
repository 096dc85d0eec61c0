"""The physics-informed smoother, as users set it up."""

from dataclasses import dataclass, fields, replace
from datetime import timedelta
from typing import Literal

import numpy as np

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.archive import Archive, Record
from adm1opt.arguments import check_count
from adm1opt.dae.data import Quality
from adm1opt.digester.history_prior import tethered
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.setup import LEAD, build_problem, explained
from adm1opt.digester.unknowns import build_estimation_model, roughness_of
from adm1opt.errors import InputError
from adm1opt.estimators.base import check_settings
from adm1opt.estimators.devices import check_device, one_thread
from adm1opt.estimators.pinn.fit import PINNFit
from adm1opt.estimators.pinn.network import TimeNetwork
from adm1opt.estimators.pinn.window_fit import TrainingOptions, WindowFit
from adm1opt.estimators.pinn.windows import WindowResult, Windows
from adm1opt.files import StrPath
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import evidence_weights
from adm1opt.inference.problem import Problem
from adm1opt.inference.records import RECORDS
from adm1opt.inference.robust import find_outliers
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import PYADM1ODE_PRESSURE, migrate_plant
from adm1opt.runtime import Progress, silent
from adm1opt.schema.units import format_duration, parse_days, parse_span
from adm1opt.times import decode_time, encode_time

_FILE = Archive("PINN", 2)
_SCHEMA = (
    *RECORDS,
    Record(
        "Piece",
        WindowFit,
        "start end until prior network theta errors history",
        course="reference",
        reach="step_length",
    ),
    Record("Network", TimeNetwork, "centres widths weights bias"),
)
_TETHER, _NEGLIGIBLE = 1.1, 0.02
_SETTLED, _SETTLED_AGAIN = 0.1, 1.0  # the gain in log density at which a fit ends, and an update


@dataclass(frozen=True)
class PINN:
    """Estimates states and parameters from a whole log, with a network of time for each window of it.

    Attributes:
        window: the longest that one network covers.
        bands: "laplace", or "dropout", which is not calibrated.
        max_steps: of training, for each window.
        seed: places the hidden units, and draws the dropout masks.
        device: torch's, such as "cuda".
        limit, max_misfit: as for `Collocation`.
    """

    window: str | timedelta = "6d"
    bands: Literal["laplace", "dropout"] = "laplace"
    max_steps: int = 200
    seed: int = 0
    device: str = "cpu"
    limit: float = CRITICAL_FOS_TAC
    max_misfit: float = 5.0
    progress: Progress = silent

    def __post_init__(self) -> None:
        if not timedelta(hours=12) <= (length := parse_span(self.window, "window")) <= timedelta(days=12):
            raise InputError(f"window should be from 12h to 12d, not {format_duration(length)}")
        if not (isinstance(self.bands, str) and self.bands in ("laplace", "dropout")):
            raise InputError(f"bands should be 'laplace' or 'dropout', not {self.bands!r}")
        counts = {"seed": check_count(self.seed, "seed"), "max_steps": check_count(self.max_steps, "max_steps", 1)}
        vars(self).update(check_settings(self), window=format_duration(length), **counts)
        check_device(self.device)

    def estimate(self, plant: Plant, log: Log) -> PINNFit:
        """Raises `SolverError` rather than return anything but a settled fit that agrees with its own physics."""
        with one_thread():
            return self.conclude(explained(plant, log, self.progress))

    def conclude(self, problem: Problem) -> PINNFit:
        """As `estimate`, for a log that has been `explained` already."""
        with one_thread():
            problem, first = replace(problem, prior=_merged(problem)), problem.pasts[0].beliefs[1].mean
            parts = self._windows(problem, _SETTLED).covering(problem.start, problem.prior, first)
            return PINNFit.of(self, problem, list(parts))

    def updated(self, fit: PINNFit, log: Log, sliding: bool) -> PINNFit:
        """The work behind `PINNFit.update`."""
        old = fit.problem
        assert old.plant
        if log.times[0] != fit.times[0] or log.times[-1] < fit.times[-1]:
            raise InputError(
                f"{log.source}: should be the fitted log, {fit.times[0]} to {fit.times[-1]}, with more rows"
            )
        new = build_problem(old.plant, log)
        readings, keys = new.readings, [own.end + 1j * own.value for own in (new.readings, old.readings)]
        aside = np.isin(keys[0], keys[1][old.readings.quality == Quality.SPIKE])
        spikes = aside | (find_outliers(old.model, readings) & ~np.isin(keys[0], keys[1]))
        readings = readings.with_quality(spikes & (readings.quality == Quality.GOOD), Quality.SPIKE)
        problem = replace(new, model=old.model, prior=old.prior, readings=readings, inflation=old.inflation)
        with one_thread():
            return PINNFit.of(self, problem, self._windows(problem, _SETTLED_AGAIN).extending(fit.parts, sliding))

    def save(self, fit: PINNFit, path: StrPath) -> None:
        """The work behind `PINNFit.save`."""
        problem = fit.problem
        assert problem.plant
        settings = {own.name: getattr(self, own.name) for own in fields(self) if own.name not in ("device", "progress")}
        content = {"method": "pinn", "settings": settings, "plant": problem.plant.to_dict(), "pieces": fit.windows}
        posed = {"zero": encode_time(fit.times[0]), "roughness": roughness_of(problem.model), "prior": problem.prior}
        model = problem.model
        inputs = dict(zip(model.dae.inputs, model.inputs(model.idle_controls, model.nominal), strict=True))
        posed |= {"widening": problem.inflation, "pressure": {name: inputs[name] for name in PYADM1ODE_PRESSURE}}
        _FILE.write(path, content | posed | {"log": (problem.schedule, problem.readings, problem.times)}, _SCHEMA)

    @classmethod
    def load(cls, path: StrPath, device: str = "cpu") -> PINNFit:
        """The fit that was saved at `path`."""
        with _FILE.open(path, lambda _: _SCHEMA) as saved, one_thread():
            if saved["format"] == 1:
                plant, saved["pressure"] = migrate_plant(saved["plant"], str(path)), PYADM1ODE_PRESSURE
            else:
                plant = Plant.from_dict(saved["plant"], source=str(path))
            schedule, readings, times = saved["log"]
            # A network's gas flow holds only at the exact pressure of its training, which may follow the temperature.
            model = hold_inputs(build_estimation_model(plant, readings, saved["roughness"]), saved["pressure"])
            zero = decode_time(*saved["zero"])
            problem = Problem(model, saved["prior"], schedule, readings, -LEAD, times, plant=plant, zero=zero)
            problem = replace(problem, inflation=saved.get("widening", {}))
            parts = [WindowResult.of(problem, piece) for piece in saved["pieces"]]
            return PINNFit.of(cls(**saved["settings"], device=device), problem, parts)

    def _windows(self, problem: Problem, settled: float) -> Windows:
        effort = TrainingOptions(self.max_steps, settled, self.seed, self.device)
        return Windows(problem, parse_days(self.window, "window"), effort, self.progress)


def _merged(problem: Problem) -> Gaussian:
    """One prior from every plausible kind of past. A few days seldom tell them apart."""
    weights = evidence_weights([-one.neg_log_evidence for one in problem.pasts])
    beliefs = [one.beliefs for one, weight in zip(problem.pasts, weights, strict=True) if weight > _NEGLIGIBLE]
    priors = [tethered(problem.model, prior, likely.mean, _TETHER) for prior, likely in beliefs]
    return Gaussian.collapse(priors, weights[: len(priors)] / weights[: len(priors)].sum()).triangularise()
