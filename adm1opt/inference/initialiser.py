"""Initialisation: from a problem's first readings to its prior and, for a whole record, its noise and a first guess."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from adm1opt.arguments import Settings, check_type, setting
from adm1opt.arrays import Array, Float
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.gaussian import Gaussian, GaussianMixture, PriorComponent
from adm1opt.inference.gaussian_sum import REINITIALISATION_DAYS, FilterBank, choose_opening, run_bank
from adm1opt.inference.hindsight import with_hindsight
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.noise import Noise
from adm1opt.inference.problem import Hindsight, Problem
from adm1opt.inference.rts import smooth
from adm1opt.inference.unscented import UNSCENTED
from adm1opt.runtime import Progress, silent

# The days of a record that may shape the prior of a causal estimator, and that of a whole-record one.
CAUSAL_DAYS = REINITIALISATION_DAYS[0]
RECORD_DAYS = 60.0
_HOLD_STD = 0.1  # Of a logarithm.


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
            The prior. One that has rival components, or that more readings would improve, is a mixture. Mixtures
            from different days are compared, so the weights of one that was fitted to readings should add up to its
            Occam factor.

        Raises:
            SolverError: if no prior can be found.
        """


@dataclass(frozen=True)
class FixedPrior(Settings, Initialiser):
    """An initialiser that searches nothing. It suits a system whose state is known, as after an earlier estimate.

    Attributes:
        prior: the belief about the model's point. By default it is the problem's own.
    """

    prior: Gaussian | None = setting(None, check_type, kind=Gaussian)

    def __call__(self, problem: Problem, until: float, progress: Progress = silent) -> GaussianMixture:
        """Return the one component, or raise `InputError` if it does not fit the problem's model."""
        prior = (self.prior or problem.prior).validate()
        if len(prior.mean) != len(names := problem.model.point_names):
            raise InputError(f"a FixedPrior needs {len(names)} entries here, for {', '.join(names)}")
        return GaussianMixture([PriorComponent(prior)])


def find_mixture(
    initialiser: Initialiser, problem: Problem, until: float, progress: Progress = silent
) -> GaussianMixture:
    """Return what an initialiser finds, as a mixture whose components have distinct labels."""
    if isinstance(found := initialiser(problem, until, progress), GaussianMixture):
        if len({component.label for component in found.components}) == len(found.components):
            return found
        return found._replace(components=[replace(c, label=f"{c.label}#{i}") for i, c in enumerate(found.components)])
    return FixedPrior(check_type(found, "what an initialiser returns", Gaussian))(problem, until)


def initialise_causal(problem: Problem, initialiser: Initialiser, progress: Progress = silent) -> Problem:
    """Return a problem with the prior that its first day gives, unless it has that already."""
    until = find_last_day(problem, CAUSAL_DAYS)
    if problem.mixture and problem.mixture.until == until and not problem.hindsight:
        return problem.replace(learned=None)  # What an earlier run has learned comes from later readings.
    mixture = find_mixture(initialiser, problem, until, progress)
    return problem.replace(prior=mixture.best.prior, mixture=mixture, learned=None, hindsight=None)


def initialise(problem: Problem, initialiser: Initialiser, progress: Progress = silent) -> Problem:
    """Return a problem that is ready for a whole-record estimator, unless it has been initialised already."""
    if problem.mixture and problem.hindsight:
        return problem

    def follow(until: float) -> Problem:
        mixture = find_mixture(initialiser, problem, until, progress)
        fitted = problem.replace(prior=mixture.best.prior, mixture=mixture, learned=None, held=None)
        return with_hindsight(fitted, partial(progress, "following the readings"))

    last = find_last_day(problem, RECORD_DAYS)
    if not problem.model.noise_policy.causes or last <= max(problem.start, 0) + CAUSAL_DAYS:
        return follow(last)
    noise = _filter_opening(problem, initialiser, last, progress)
    return choose_opening(follow, noise, last, lambda found: (found.hindsight or Hindsight()).log_evidence)


def _filter_opening(problem: Problem, initialiser: Initialiser, last: float, progress: Progress) -> Noise:
    """Return the noise and the events that a causal bank has found by the day `last`, or as far as it gets."""
    noise = problem.model.stated_noise
    kalman = SigmaPointFilter(problem.model, UNSCENTED, robust=True)
    with suppress(SolverError):
        problem = initialise_causal(problem, initialiser, progress)
        bank = FilterBank.from_problem(problem)
        if bank.initialised_until == np.inf:
            return noise  # This prior is not fitted to an opening.
        for done in run_bank(kalman, problem, bank, partial(find_mixture, initialiser)):
            noise = done.bank.hypotheses[0].noise
            if done.bank.time >= last:
                break
            progress("looking for upsets", max(done.bank.time / last, 0.0))
    return noise


def with_initial_guess(problem: Problem, progress: Progress = silent) -> Problem:
    """Return a problem that is ready for a search for its most probable trajectory.

    It has a guess, which by default is a smoother's trajectory. A prior that was fitted to an ensemble is also `held`.
    """
    is_fitted = bool(problem.mixture and problem.mixture.best.unread and not problem.held)
    if problem.guess and not is_fitted:
        return problem
    smoothed, _ = smooth(problem, advance=partial(progress, "smoothing"))
    held = hold_prior(problem, smoothed.points[0]) if is_fitted else None
    return problem.replace(guess=problem.guess or smoothed, held=held)


def hold_prior(problem: Problem, point: Float[Array, "point"]) -> Gaussian:
    """Return a problem's prior with its states held near a smoother's first point, as if by readings.

    Where readings leave a long ridge open, such as acids against buffer, its most probable point lies wherever process
    noise can fit them best, and that may be at its far end. The smoother's point is the ridge's centre of mass.
    """
    logs = np.flatnonzero(problem.model.logarithmic[problem.model.layout.states])
    return problem.prior.condition(logs, point[logs], np.full(len(logs), _HOLD_STD)).belief


def find_last_day(problem: Problem, days: float) -> float:
    """Return the day on which the first so many `days` of a problem end."""
    return min(max(problem.start, 0) + days, max(problem.schedule.edges[-1], problem.times[-1]))
