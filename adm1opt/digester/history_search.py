"""The search for the past: the initialiser that finds the feed histories that best explain the opening of a log.

The same gas flow and pH can come from quite different digesters: one rich in acetate, say, or one in propionate. No
single Gaussian covers both, and a local solver stays in the one where it starts. So many histories are tried, on a
coarse version of the problem that is cheap because it has no unknowns but the history's draw.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.arguments import Settings, check_count, check_number, setting
from adm1opt.arrays import Array, Float
from adm1opt.digester.history_prior import HISTORY_CLASSES, Draws, FeedHistoryPrior
from adm1opt.digester.system import get_plant
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.gaussian import Gaussian, GaussianMixture, PriorComponent
from adm1opt.inference.initialiser import Initialiser
from adm1opt.inference.least_squares import minimise_multistart
from adm1opt.inference.observation import observation_matrix
from adm1opt.inference.problem import Problem
from adm1opt.inference.robust import find_outliers
from adm1opt.integrate.integrator import get_rtol
from adm1opt.runtime import Progress, silent

Rounds = tuple[tuple[int, int], ...]
Residuals = Float[Array, "... residuals"]

# The coarse problem pools readings over equal periods, and takes two steps in each.
_POOLS_A_DAY = 4
_MAX_POOLS = 60
_STEPS_PER_POOL = 2
_CHUNK = 256  # The draws that are simulated at once.
_MIN_READINGS = 8  # It takes this many to show that a sensor is noisier than stated.
_ACIDS = [name for name, quantity in QUANTITIES.items() if quantity.shows_acids]


def _check_rounds(rounds: Any, name: str) -> Rounds:
    pairs = rounds if isinstance(rounds, list | tuple) else ()
    if {isinstance(pair, list | tuple) and len(pair) for pair in pairs} != {2}:
        raise InputError(f"{name} should be pairs of numbers, such as ((5, 2), (1, 6))")
    return tuple((check_count(kept, name, 1), check_count(iterations, name, 1)) for kept, iterations in pairs)


@dataclass(frozen=True)
class HistorySearch(Settings, Initialiser):
    """The default initialiser of a plant. It gives a component of the prior for each class of feed history.

    Each class is searched by multistart Levenberg–Marquardt, in generations. The first is drawn from the prior, and its
    ranking is ruled by whatever the readings show most plainly. Later ones keep those entries of the draw and renew the
    others, so that their ranking tells one digester from another. The defaults were tuned on twins.

    Attributes:
        generations: the most that a whole-record estimator gets.
        quick_generations: the most that a causal estimator gets.
        draws: the histories in a generation. A refinement near an earlier result takes half as many.
        rounds: for each round of a generation, how many descents are kept, and how many iterations each gets.
        quick_rounds: the same for a refinement.
        scatter: the standard deviations about the best history within which the next generation is drawn.
        min_gain: the log evidence that a generation must gain for its class to get another.
        margin: how far behind the best a class may be in log evidence, and still get another.
        health_readings, health_std: operators keep their plants healthy, and drawn histories do not. So unless acids
            are measured, the search is told by so many pseudo-readings that FOS/TAC began at zero, with this error.

    Raises:
        InputError: if a setting is out of its range.

    Example:
        >>> quick = ao.HistorySearch(draws=60, rounds=((3, 2), (1, 4)))
        >>> ao.UKFSmoother(initialiser=quick).estimate(plant, log).method
        'ukf-smoother'
    """

    generations: int = setting(4, check_count, least=1)
    quick_generations: int = setting(2, check_count, least=1)
    draws: int = setting(300, check_count, least=1)
    rounds: Rounds = setting(((12, 2), (5, 3), (2, 12)), _check_rounds)
    quick_rounds: Rounds = setting(((5, 2), (2, 2), (1, 6)), _check_rounds)
    scatter: float = setting(3.0, check_number, above=0)
    min_gain: float = setting(1.0, check_number, least=0)
    margin: float = setting(15.0, check_number, least=0)
    health_readings: int = setting(3, check_count, least=1)
    health_std: float = setting(0.2, check_number, above=0, infinite=True)

    def __call__(self, problem: Problem, until: float, progress: Progress = silent) -> GaussianMixture:
        return self._search(problem, until, self.generations, progress)

    def refine(
        self, problem: Problem, until: float, previous: Mapping[str, Gaussian], progress: Progress = silent
    ) -> GaussianMixture:
        if not previous:
            return self._search(problem, until, self.quick_generations, progress)
        searches = [_ClassSearch(self, problem, until, label) for label in previous]
        for search, about in zip(searches, previous.values(), strict=True):
            search.descend(np.vstack([about.mean, search.draw_near(about, self.draws // 2)]), self.quick_rounds)
        return _make_mixture(searches, problem, until)

    def _search(self, problem: Problem, until: float, generations: int, progress: Progress) -> GaussianMixture:
        searches = active = [_ClassSearch(self, problem, until, label) for label in HISTORY_CLASSES]
        for generation in range(generations):
            progress("finding the digester's past", generation / (generation + 1))
            gains = [search.descend(search.draw_near(search.posterior, self.draws), self.rounds) for search in active]
            least = max(search.log_evidence for search in searches) - self.margin
            active = [
                s for s, gain in zip(active, gains, strict=True) if gain > self.min_gain and s.log_evidence > least
            ]
        return _make_mixture(searches, problem, until)


class _ClassSearch:
    """The search within one class of histories, on the coarse problem. It is a `least_squares.Objective`.

    Attributes:
        posterior, log_evidence: of the best draw so far. The evidence is −∞ while no draw could be simulated.
    """

    def __init__(self, settings: HistorySearch, problem: Problem, days: float, label: str) -> None:
        self.settings = settings
        self.label = label
        kind = HISTORY_CLASSES[label]
        self.prior = FeedHistoryPrior.from_log(get_plant(problem), problem.model, kind, problem.schedule, days)
        self.posterior = Gaussian(np.zeros(self.prior.size), np.eye(self.prior.size))
        self.log_evidence = -np.inf
        self._rng = np.random.default_rng(0)

        pools = min(math.ceil(_POOLS_A_DAY * days), _MAX_POOLS)
        edges = np.linspace(0, days, _STEPS_PER_POOL * pools + 1)
        self._widths = np.full(len(edges) - 1, days / (len(edges) - 1))
        self._flows = np.diff(problem.schedule.integrate(edges), axis=0).clip(min=0) / self._widths[:, None]
        self._pool_readings(problem, days)

    def draw_near(self, about: Gaussian, count: int) -> Draws:
        """Draw histories near a belief. An entry that it leaves wide open is drawn from the prior."""
        std = np.minimum(self.settings.scatter * np.sqrt(about.variance), 1)
        return np.sqrt(1 - std**2) * about.mean + std * self._rng.normal(size=(count, self.prior.size))

    def descend(self, draws: Draws, rounds: Rounds) -> float:
        """Descend from some draws, keep the result if it is the best so far, and return the gain in log evidence."""
        best = minimise_multistart(self, draws, rounds)
        gain = best.log_evidence - self.log_evidence if best else 0.0
        if best and gain > 0:
            self.posterior = best.posterior
            self.log_evidence = best.log_evidence
        return gain

    def residuals(self, x: Float[Array, "... draw"]) -> Residuals:
        rows = x.reshape(-1, x.shape[-1])
        chunks = np.array_split(rows, math.ceil(len(rows) / _CHUNK))
        return np.vstack([self._simulate_residuals(chunk) for chunk in chunks]).reshape(*x.shape[:-1], -1)

    def misfit(self, residuals: Residuals) -> Float[Array, "..."]:
        """Return the negative log likelihood, when each sensor's noise may be larger than stated.

        That allows for all that the coarse problem leaves out, and it flattens the landscape far from a good fit.
        """
        excess = residuals**2 @ self._membership / self._counts
        return np.nan_to_num(0.5 * (np.minimum(excess, 1) + np.log(np.maximum(excess, 1))) @ self._counts, nan=np.inf)

    def weights(self, residuals: Residuals) -> Residuals:
        return (1 / np.maximum(residuals**2 @ self._membership / self._counts, 1)) @ self._membership.T

    def _pool_readings(self, problem: Problem, days: float) -> None:
        """Work out each sensor's mean reading in each period, its noise, and its weights on the predictions."""
        model = problem.model
        sensors = len(model.instruments)
        readings = problem.used[problem.used.end <= days]
        readings = readings[~find_outliers(model, readings)]
        steps = len(self._widths)
        middles = ((readings.start + readings.end) / 2 / days * steps).clip(0, steps - 1e-9)  # They count steps.
        keys = readings.sensor * _MAX_POOLS + middles.astype(int) // _STEPS_PER_POOL
        keys, pool, counts = np.unique(keys, return_inverse=True, return_counts=True)
        sensor = keys // _MAX_POOLS

        single = observation_matrix(np.arange(steps + 1.0), middles, middles)
        places = pool[single.row], single.col * sensors + readings.sensor[single.row]
        self._matrix = sparse.csr_array((single.data / counts[places[0]], places), (len(keys), (steps + 1) * sensors))
        self._values = np.bincount(pool, readings.value).astype(float) / counts
        # Purely relative noise would give a reading near zero all the weight, so it gets a floor.
        noise = model.instrument_std(sensor, self._values)
        typical = (np.bincount(sensor, noise) / np.bincount(sensor).clip(min=1))[sensor]
        noise = readings.combine_std(np.maximum(noise, 0.2 * typical + 1e-30)[pool])
        self._std = np.sqrt(np.bincount(pool, noise**2)) / counts

        # The pseudo-readings of health count as one more sensor.
        sensor = np.append(sensor, [sensors] * self.settings.health_readings)
        self._membership = (sensor[:, None] == np.unique(sensor)).astype(float)
        lacking = np.append(_MIN_READINGS - np.bincount(readings.sensor, minlength=sensors), 0).clip(min=0)
        self._counts = self._membership.sum(axis=0) + lacking[np.unique(sensor)]
        measured = {model.instruments[j].output for j in np.unique(readings.sensor)}
        self._health_weight = 1 / self.settings.health_std if measured.isdisjoint(_ACIDS) else 0.0

    def _simulate_residuals(self, draws: Draws) -> Residuals:
        model = self.prior.model
        times = len(self._widths) + 1
        y, parameters = self.prior(draws, get_rtol("history"))
        inputs = model.inputs(np.vstack([self._flows[:1], self._flows]), parameters[:, None])
        path = model.integrator.integrate(y, inputs[:, 1:], self._widths, get_rtol("history"), max_attempts=100)
        path = np.concatenate([y[:, None], path], axis=1)
        outputs = model.integrator.outputs(path.reshape(-1, path.shape[2]), inputs.reshape(-1, inputs.shape[2]))
        predicted = model.read(outputs, np.repeat(parameters, times, axis=0)).reshape(len(draws), -1)
        first_ratios = outputs[::times, [model.output_names.index("FOS_TAC")] * self.settings.health_readings]
        misses = ((self._matrix @ predicted.T).T - self._values) / self._std
        return np.hstack([misses, first_ratios * self._health_weight])


def _make_mixture(searches: list[_ClassSearch], problem: Problem, until: float) -> GaussianMixture:
    components = [
        PriorComponent(
            partial(search.prior.linearise, search.posterior), search.log_evidence, search.label, search.posterior
        )
        for search in sorted(searches, key=lambda search: -search.log_evidence)
        if np.isfinite(search.log_evidence)
    ]
    if not components:
        raise SolverError(f"{problem.source}: no digester can be simulated under this feed; check its units")
    return GaussianMixture(components, until)
