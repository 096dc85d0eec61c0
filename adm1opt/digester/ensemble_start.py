"""A plant's default initialiser: an ensemble smoother over the feed histories that may have gone before its log.

Most digesters that a wide prior allows are nothing like the one at hand, and no filter can be linearised over them all.
So the ensemble is first drawn towards the opening of the log, on a coarse version of the problem. It takes only a small
share of what those readings say, because the estimators read them again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from adm1opt.adm1da.gas_store import SUN
from adm1opt.arguments import Settings, check_count, setting
from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings
from adm1opt.dae.names import get_local_name
from adm1opt.digester.history_prior import FeedHistoryPrior
from adm1opt.digester.model import find_highest_fos_tac
from adm1opt.digester.steady_state import is_living
from adm1opt.digester.store_readings import balance_days, find_levels
from adm1opt.digester.system import get_plant
from adm1opt.digester.trust import ROUGHLY, Trust, list_trusts, make_loose_trust
from adm1opt.errors import SolverError
from adm1opt.inference.ensemble_smoother import Draws, SmoothedEnsemble, smooth_ensemble
from adm1opt.inference.gaussian import Gaussian, GaussianMixture, PriorComponent
from adm1opt.inference.initialiser import CAUSAL_DAYS, Initialiser
from adm1opt.inference.instrument import standardise
from adm1opt.inference.model import Model, Parameters, Points
from adm1opt.inference.observation import observation_matrix
from adm1opt.inference.problem import Problem
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.runtime import Progress, silent

Residuals = Float[Array, "members data"]

# The coarse problem pools each sensor's readings over equal periods, and takes two steps in each.
_POOLS_A_DAY = 4
_MAX_POOLS = 24
_STEPS_PER_POOL = 2
# A pool counts as this share of its readings, and as no more than so many.
_SHARE = 0.25
_MAX_READINGS = 6.0
_WRONG_MISFIT = 1.0  # Beyond this mean square, the readings are missed by twice their noise.
_FINE_DAYS = 16.0  # A longer opening may be missed only because its pools are coarse, so it is then cut to this.
# Operators keep their plants healthy, and drawn histories do not. So FOS/TAC has a Lomax prior of shape one, with this
# median. Its tail is heavy, so that it hardly pulls once readings have shown a digester to be sour.
_USUAL_FOS_TAC = 0.4
_HEALTH = -1  # The place of that prior among the residuals. Those of the readings come before it.
_STRESSED_SHARE = 0.25  # The members with the highest FOS/TAC get a component of their own.
# How far a real digester may be from any simulated one: as a share, or else in the coordinate's own unit.
_MODEL_ERROR = 0.01
_OTHER_ERRORS = {
    **{"S_cat": 1e-16, "S_an": 5e-4, "pH": 2e-3, "fill": 1e-4, "store_content": 20.0},
    **{name: std for name, (std, _) in SUN.items()},
}


@dataclass(frozen=True)
class EnsembleStart(Settings, Initialiser):
    """The default initialiser of a plant. Its prior has one component for a plant file that is right, and two for a
    file that is only roughly so. Where neither fits the readings, a single wider one takes their place.

    Attributes:
        members: the histories that are simulated for each degree of trust in the plant file.
        rounds: the most times that they are moved towards the readings.

    Raises:
        InputError: if a setting is out of its range.

    Example:
        >>> quick = ao.EnsembleStart(members=200, rounds=6)
        >>> ao.UKFSmoother(initialiser=quick).estimate(plant, log).method
        'ukf-smoother'
    """

    members: int = setting(500, check_count, least=20)
    rounds: int = setting(16, check_count, least=1)

    def __call__(self, problem: Problem, until: float, progress: Progress = silent) -> GaussianMixture:
        """Find the prior from the readings up to the day `until`, as if nothing had upset the digester by then."""
        model = problem.model
        plant = get_plant(problem)
        progress("finding the digester's past", None)
        opening = _Opening(problem, until)
        found = self._smooth(opening, list_trusts(plant, model))
        # A sensor that is missed most of the time, over more than a day, shows what the model lacks and not a passing
        # fault. The readings then count only as far as they can be fitted, or the ensemble would bend any state.
        if found and until > CAUSAL_DAYS:
            widest = found[-1][1].mean_residuals
            misfits = (_measure_misfit(ensemble) for _, ensemble in found)
            if min(*misfits, opening.measure_lasting_misfit(widest)) > _WRONG_MISFIT:
                if until > _FINE_DAYS:
                    return self(problem, _FINE_DAYS, progress)._replace(until=until)
                opening.inflate_errors(widest)
                found = self._smooth(opening, [make_loose_trust(plant, model)])
        if not found:
            raise SolverError(f"{problem.source}: no digester can be simulated under this feed; check its units")
        # The filters read the opening again. To make priors from different openings comparable, the weights are shifted
        # so that they count only what the fit has cost, and not how well it fits.
        best = max((ensemble for _, ensemble in found), key=lambda ensemble: ensemble.log_evidence)
        shift = best.log_occam - best.mean_residuals[_HEALTH] ** 2 / 2 - best.log_evidence
        components = (
            replace(component, log_weight=component.log_weight + shift)
            for trust, ensemble in found
            for component in _fit_components(model, trust, ensemble)
        )
        return GaussianMixture(sorted(components, key=lambda component: -component.log_weight), until)

    def _smooth(self, opening: "_Opening", trusts: Sequence[Trust]) -> list[tuple[Trust, SmoothedEnsemble]]:
        """Return each trust under which enough digesters live, with its ensemble."""
        unknowns = len(opening.history.model.parameters) + opening.history.size
        sizes = unknowns, opening.chances, self.members, self.rounds
        return [(t, ensemble) for t in trusts if (ensemble := smooth_ensemble(partial(opening.simulate, t), *sizes))]


def _measure_misfit(ensemble: SmoothedEnsemble) -> float:
    """Return the mean square of the readings' residuals, outliers included."""
    return float(np.sum(ensemble.mean_residuals[:_HEALTH] ** 2) / max(len(ensemble.mean_residuals) - 1, 1))


def _fit_components(model: Model, trust: Trust, ensemble: SmoothedEnsemble) -> list[PriorComponent]:
    """Fit Gaussians to an ensemble. They have a model error, and the disturbances have their spread at rest.

    The acids rise steeply as a culture nears its limit, and one Gaussian loses that tail. So where the file is only
    roughly right, the most stressed members get a component of their own, as in the cluster ensemble Kalman filter
    (Smith 2007, Tellus A 59). They are too few for a covariance, so both groups share theirs.
    """
    errors = [_OTHER_ERRORS.get(get_local_name(name), _MODEL_ERROR) for name in model.dae.coordinates]
    errors += [(not p.listed) * p.std * share for p, share in zip(model.parameters, trust.std, strict=True)]
    (unread,) = _fit_gaussians([ensemble.before], errors)
    groups = {trust.label: ensemble.after}
    if trust.label == ROUGHLY:
        ranked = ensemble.after[np.argsort(ensemble.residuals[:, _HEALTH])]
        count = math.ceil(_STRESSED_SHARE * len(ranked))
        groups = {trust.label: ranked[:-count], f"{trust.label}, stressed": ranked[-count:]}
    log_weights = (ensemble.log_evidence + math.log(len(group) / len(ensemble.after)) for group in groups.values())
    fitted = zip(_fit_gaussians([*groups.values()], errors), groups, log_weights, strict=True)
    return [PriorComponent(*parts, trust.noise_scale, unread) for parts in fitted]


def _fit_gaussians(groups: list[Points], errors: list[float]) -> list[Gaussian]:
    """Return a Gaussian about each group's mean, with their pooled covariance and these further errors."""
    deviations = np.vstack([group - group.mean(axis=0) for group in groups])
    factor = deviations.T / math.sqrt(max(len(deviations) - len(groups), 1))
    return [Gaussian(group.mean(axis=0), factor).add_noise(np.array(errors)) for group in groups]


class _Opening:
    """The first days of a log as a coarse problem, which has no unknowns but the parameters and the history.

    Attributes:
        chances: that each of its data is an outlier. The last datum stands for the digester's health.
    """

    def __init__(self, problem: Problem, days: float) -> None:
        model = problem.model
        plant = get_plant(problem)
        span = max(days, 1 / 24)
        readings = problem.used[problem.used.end <= days]
        self._levels = find_levels(model.instruments, readings)
        if plant.gas_store:
            balance, daily = balance_days(plant, self._levels, problem.schedule, len(model.instruments))
            model = replace(model, instruments=(*model.instruments, balance))
            readings = Readings.merge(readings[~np.isin(readings.sensor, self._levels.sensor)], daily)
        self.history = FeedHistoryPrior.from_log(plant, model, problem.schedule, span)
        steps = _STEPS_PER_POOL * min(math.ceil(_POOLS_A_DAY * span), _MAX_POOLS)
        self._widths = np.full(steps, span / steps)
        self._flows = problem.schedule.average(*np.linspace([0, span / steps], [span - span / steps, span], steps).T)

        sensors = len(model.instruments)
        middles = ((readings.start + readings.end) / 2 / span * steps).clip(0, steps - 1e-9)  # They count steps.
        keys = readings.sensor * _MAX_POOLS + middles.astype(int) // _STEPS_PER_POOL
        keys, pool, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_balance = readings.sensor == len(problem.model.instruments)
        reach = is_balance * (readings.end - readings.start) / 2 / span * steps
        single = observation_matrix(np.arange(steps + 1.0), middles - reach, middles + reach)
        places = pool[single.row], single.col * sensors + readings.sensor[single.row]
        self._matrix = sparse.csr_array((single.data / counts[places[0]], places), (len(keys), (steps + 1) * sensors))
        self._values = np.bincount(pool, readings.value) / counts
        self._errors = [np.sqrt(np.bincount(pool, part**2) / counts) for part in model.get_reading_errors(readings)]
        self._weights = np.sqrt(np.minimum(_SHARE * counts, _MAX_READINGS))
        self._sensors = keys // _MAX_POOLS
        self.chances = np.append(model.outlier_chances[self._sensors], 0)

    def measure_lasting_misfit(self, residuals: Float[Array, "data"]) -> float:
        """Return the lower median of the squared residuals, for the sensor that is missed most."""
        by_sensor = (residuals[:_HEALTH][self._sensors == j] ** 2 for j in set(self._sensors))
        return max((float(np.quantile(squares, 0.5, method="lower")) for squares in by_sensor), default=0.0)

    def inflate_errors(self, residuals: Float[Array, "data"]) -> None:
        """Multiply each sensor's errors by the Birge ratio of these residuals, if that is above one."""
        sums = np.bincount(self._sensors, residuals[:_HEALTH] ** 2)
        squares = sums[self._sensors] / np.bincount(self._sensors)[self._sensors]
        self._weights = self._weights / np.sqrt(np.maximum(squares / _SHARE, 1))

    @np.errstate(all="ignore")
    def simulate(self, trust: Trust, draws: Draws) -> tuple[Residuals, Points]:
        """Return each draw's residuals and its point at the start. Those of a digester that has died are NaN."""
        model = self.history.model
        normals, histories = np.hsplit(draws, [len(model.parameters)])
        parameters = trust.draw_parameters(model, normals)
        y = self.history(histories, parameters)
        y[~is_living(model, y)] = np.nan
        points = model.encode(y, parameters)
        if len(self._levels):
            points[:, model.point_names.index("store_content")] = self._levels.value[0]
        return self._compute_residuals(y, parameters), points

    def _compute_residuals(self, y: Variables, parameters: Parameters) -> Residuals:
        model = self.history.model
        times = len(self._widths) + 1
        inputs = model.inputs(np.vstack([self._flows[:1], self._flows]), parameters[:, None])
        path = model.integrator.integrate(y, inputs[:, 1:], self._widths, get_rtol("history"), max_attempts=100)
        path = np.concatenate([y[:, None], path], axis=1)
        outputs = model.integrator.outputs(path.reshape(-1, path.shape[2]), inputs.reshape(-1, inputs.shape[2]))
        predicted = self._matrix @ model.read(outputs, np.repeat(parameters, times, axis=0)).reshape(len(y), -1).T
        central = np.nanmedian(predicted, axis=1) if np.isfinite(predicted).any() else self._values
        misses = standardise(predicted.T, central, self._values, *self._errors)[0] * self._weights
        health = 2 * np.sqrt(np.log1p(find_highest_fos_tac(model, outputs[::times]) / _USUAL_FOS_TAC))
        return np.column_stack([misses, health])
