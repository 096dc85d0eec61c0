"""Initialisation: from a problem's first readings to its prior, its level of process noise and a starting guess."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from adm1opt.arguments import Settings, check_type, setting
from adm1opt.arrays import Array, Float
from adm1opt.errors import InputError
from adm1opt.inference.adaptive_noise import inflation_factor
from adm1opt.inference.gaussian import Gaussian, GaussianMixture, PriorComponent
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import report_progress, smooth
from adm1opt.runtime import Progress, silent

# The days of a record that may shape the prior of a causal estimator, and that of a whole-record one.
CAUSAL_DAYS = 1.0
RECORD_DAYS = 60.0
_PSEUDO_READINGS = 20  # Each sensor starts with so many that scatter as stated, so that a few by chance widen nothing.


class Initialiser(ABC):
    """Finds the belief about a system at the start of its record. Give one to an estimator as `initialiser`.

    A subclass needs only `__call__`.
    """

    @abstractmethod
    def __call__(self, problem: Problem, until: float, progress: Progress = silent) -> Gaussian | GaussianMixture:
        """Find the prior about the model's point at the problem's start.

        Args:
            problem: the problem. Its own prior may be empty.
            until: the last day whose readings may be used.
            progress: is told the stage of the work, and the share of it that is done.

        Returns:
            The prior. One that is too wide to be linearised at its mean, or has rival components, is a mixture.

        Raises:
            SolverError: if no prior can be found.
        """

    def refine(
        self, problem: Problem, until: float, previous: Mapping[str, Gaussian], progress: Progress = silent
    ) -> GaussianMixture:
        """Find the prior more quickly, as a causal estimator does at its start and again while its record grows.

        Args:
            problem, until, progress: as for a call.
            previous: the `latent` beliefs of earlier components by their `label`, to search near. It may be empty.

        Returns:
            The prior's components, the most probable first.

        Raises:
            SolverError: if no prior can be found.
        """
        return _to_mixture(self(problem, until, progress), problem)


@dataclass(frozen=True)
class FixedPrior(Settings, Initialiser):
    """An initialiser that searches nothing. It suits a system whose state is known, as after an earlier estimate.

    Attributes:
        prior: the belief about the model's point. By default it is the problem's own.
        linearisation: a narrower belief at which estimators linearise at first, if the prior is too wide for that.
    """

    prior: Gaussian | None = setting(None, check_type, kind=Gaussian)
    linearisation: Gaussian | None = setting(None, check_type, kind=Gaussian)

    def __call__(self, problem: Problem, until: float, progress: Progress = silent) -> GaussianMixture:
        """Return the one component, or raise `InputError` if it does not fit the problem's model."""
        prior = (self.prior or problem.prior).validate()
        size = len(problem.model.point_names)
        if any(len(belief.mean) != size for belief in (prior, self.linearisation or prior)):
            raise InputError(f"a FixedPrior needs {size} entries here, for {', '.join(problem.model.point_names)}")
        component = PriorComponent(lambda: (prior, self.linearisation))
        return GaussianMixture([component], until if self.linearisation else -np.inf)


def initialise_causal(problem: Problem, initialiser: Initialiser, progress: Progress = silent) -> Problem:
    """Return a problem with the prior that its first day gives, unless it has that already."""
    until = find_last_day(problem, CAUSAL_DAYS)
    if problem.mixture and problem.mixture.until == until:
        return problem
    mixture = initialiser.refine(problem, until, {}, progress)
    return problem.replace(prior=mixture.best.prior, mixture=mixture, inflation={})


def initialise(problem: Problem, initialiser: Initialiser, progress: Progress = silent) -> Problem:
    """Return a problem that is ready for a whole-record estimator, unless it has been initialised already.

    It has a prior and, if its noise policy is adaptive, the most probable level of process noise and its spikes set
    aside.
    """
    until = find_last_day(problem, RECORD_DAYS)
    if problem.mixture and problem.mixture.until == until:
        return problem
    result = problem
    for _ in range(2):  # Spikes may have misled the initialiser, so it is asked once more without them.
        mixture = _to_mixture(initialiser(result, until, progress), problem)
        result = problem.replace(prior=mixture.best.prior, mixture=mixture)
        if not problem.model.noise_policy.adaptive:
            break
        run = partial(_run_trial, problem.replace(prior=mixture.best.linearisation), progress)
        best = max(problem.model.noise_policy.try_scales(run), key=lambda trial: trial.evidence)
        factors = zip(problem.model.instrument_names, best.inflation.tolist(), strict=True)
        inflation = {name: factor for name, factor in factors if factor > 1}
        result = result.replace(model=best.model, readings=problem.readings.set_aside(best.spikes), inflation=inflation)
        if not best.spikes:
            break
    return result


def with_initial_guess(problem: Problem, progress: Progress = silent) -> Problem:
    """Return a problem that has a guess: if it has none yet, a smoother's trajectory from its best component."""
    if problem.guess:
        return problem
    start = problem.mixture.best.linearisation if problem.mixture else problem.prior
    return problem.replace(guess=smooth(problem.replace(prior=start), advance=partial(progress, "smoothing"))[0])


def find_last_day(problem: Problem, days: float) -> float:
    """Return the day on which the first so many `days` of a problem end."""
    return min(max(problem.start, 0) + days, max(problem.schedule.edges[-1], problem.times[-1]))


def _to_mixture(found: Gaussian | GaussianMixture, problem: Problem) -> GaussianMixture:
    if isinstance(found, GaussianMixture):
        return found
    return FixedPrior(check_type(found, "what an initialiser returns", Gaussian))(problem, -np.inf)


class _NoiseTrial(NamedTuple):
    """A filter's pass through a record at one level of process noise."""

    model: Model
    evidence: float
    spikes: list[int]
    inflation: Float[Array, "sensors"]


def _run_trial(problem: Problem, progress: Progress, scale: float, penalty: float) -> _NoiseTrial:
    model = problem.model.with_noise_scale(scale)
    kalman = SigmaPointFilter(model, gated=True)
    results = kalman.run(problem, kalman.initial_state(problem.prior, problem.start, problem.used))
    spikes = []
    sigmas = []
    advance = partial(progress, f"following the readings, pass {problem.model.noise_policy.scales.index(scale) + 1}")
    for result in report_progress(results, problem, advance):
        spikes += result.step.due[result.rejected].tolist()
        sigmas.append(result.sigmas * ~result.rejected)
    squares = np.bincount(problem.used.sensor, np.concatenate(sigmas) ** 2, len(model.instruments))
    counts = np.bincount(problem.used.sensor, minlength=len(model.instruments))
    inflation = inflation_factor((squares + _PSEUDO_READINGS) / (counts + _PSEUDO_READINGS))
    return _NoiseTrial(model, result.state.evidence - penalty, spikes, inflation)
