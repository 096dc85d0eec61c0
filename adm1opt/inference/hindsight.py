"""A whole record with hindsight: the noise, the events and the outliers that a bank of filters finds in it.

Whole-record estimators take those of the most probable hypothesis as given, which leaves them a Gaussian problem. The
other hypotheses widen their bands.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.inference.findings import conclude, list_findings
from adm1opt.inference.gaussian_sum import FilterBank, run_bank
from adm1opt.inference.hypothesis import Hypothesis
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.layout import Trajectory, Uncertainty, apply_log
from adm1opt.inference.noise import Event, Noise
from adm1opt.inference.problem import Hindsight, Problem, Rival
from adm1opt.inference.rts import smooth_backward
from adm1opt.inference.unscented import UNSCENTED

_MIN_RIVAL_WEIGHT = 0.023  # A less probable rival lies outside any 2σ band.


def with_hindsight(problem: Problem, advance: Callable[[float], None] = lambda done: None) -> Problem:
    """Return a problem that has a `mixture` with the prior, the noise and the outliers of its likeliest hypothesis.

    The filters begin with the noise that the problem has `learned`, if it has any.

    Raises:
        SolverError: if no filter can be integrated through the record.
    """
    model = problem.model
    policy = model.noise_policy
    assert problem.mixture
    components = {component.label: component for component in problem.mixture.components}
    if len(components) == 1 and not (policy.adaptive or policy.causes or policy.outliers):
        return problem.replace(hindsight=Hindsight())

    bank = FilterBank.from_problem(problem)
    steps = run_bank(SigmaPointFilter(model, UNSCENTED, robust=True), problem, bank)
    levels: dict[str, list[Noise]] = {}
    findings = []
    judged = []  # For each step that has readings: its end, and how each hypothesis took them.
    for count, done in enumerate(steps, 2):
        advance(count / len(problem.grid))
        bank = done.bank
        findings.append((bank.time, list_findings(model, done.outcomes, done.weights, bank.time)))
        for label, leader in {hypothesis.label: hypothesis for hypothesis in reversed(bank.hypotheses)}.items():
            levels.setdefault(label, []).append(leader.noise)
        if len(done.step.due):
            taken = {_trace(o.hypothesis, bank.time): (o.result.robust.used, o.sigmas) for o in reversed(done.outcomes)}
            judged.append((bank.time, taken))

    best, *others = bank.hypotheses
    used, sigmas = (
        np.concatenate([np.zeros(0), *(taken[_trace(best, day)][part] for day, taken in judged)]) for part in (0, 1)
    )
    noise = _average_levels(levels[best.label], best.noise)
    rivals = tuple(
        Rival(components[other.label].prior, _average_levels(levels[other.label], other.noise), weight)
        for other, weight in zip(others, bank.weights[1:].tolist(), strict=True)
        if weight > _MIN_RIVAL_WEIGHT
    )
    first = components.pop(best.label)
    return problem.replace(
        prior=first.prior,
        mixture=problem.mixture._replace(components=[first, *components.values()]),
        readings=problem.readings.set_aside(np.flatnonzero(used == 0)),
        learned=noise,
        hindsight=Hindsight(rivals, tuple(conclude(findings)), sigmas[used == 1], bank.lost, bank.log_evidence),
    )


def widen_for_rivals(problem: Problem, trajectory: Trajectory, uncertainty: Uncertainty) -> Uncertainty:
    """Return the mean squared error of a whole-record estimate, over its own hypothesis and the rivals.

    The covariances of the points are large, so those of `uncertainty` are changed in place and no rival's are kept.
    """
    model = problem.model
    rivals = problem.hindsight.rivals if problem.hindsight else ()
    own_weight = 1 - sum(rival.weight for rival in rivals)
    points = uncertainty.points
    points *= own_weight
    variances = [own_weight * uncertainty.errors**2, own_weight * uncertainty.outputs**2]
    for prior, noise, weight in rivals:
        kalman = SigmaPointFilter(model, UNSCENTED, for_smoother=True)
        smoothed = smooth_backward(kalman, problem.replace(prior=prior, learned=noise))
        path = []
        for moments, point, covariance in zip(smoothed, trajectory.points[::-1], points[::-1], strict=True):
            away = moments.mean[model.layout.point] - point
            covariance += weight * (moments.covariance + np.outer(away, away))
            path.append(moments.without_covariance())
        other, spread = model.stack_moments(path[::-1])
        variances[0] += weight * (spread.errors**2 + (other.errors - trajectory.errors) ** 2)
        outputs = (apply_log(each.outputs, model.positive_outputs) for each in (other, trajectory))
        variances[1] += weight * (spread.outputs**2 + np.subtract(*outputs) ** 2)
    return Uncertainty(points, *map(np.sqrt, variances)) if rivals else uncertainty


def _trace(hypothesis: Hypothesis, day: float) -> tuple[str, tuple[Event, ...]]:
    """Return what identifies the hypothesis from which one descends, as it was on a day."""
    return hypothesis.label, tuple(event for event in hypothesis.noise.events if event.found <= day)


def _average_levels(course: list[Noise], last: Noise) -> Noise:
    """Return the `last` noise with the mean levels of a record. Later levels count more, since more is known then."""

    def average(levels: list[Float[Array, "n"]]) -> Float[Array, "n"]:
        return np.sqrt(np.average(np.square(levels), axis=0, weights=np.arange(1, len(course) + 1)))

    process_std = average([noise.process_std for noise in course])
    return replace(last, process_std=process_std, factors=average([noise.factors for noise in course]))
