"""A search by simulation for the jumps that may explain readings which would otherwise be outliers.

The jump candidates are linear, and a jump that takes readings so far is not. A little sugar raises a digester's gas,
and much of it stops the gas. So each cause is tried on a grid of sizes and onsets, and at its linear estimate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Float, Int
from adm1opt.inference.gaussian import lower_solve
from adm1opt.inference.jumps import JumpCandidates, Posterior, get_cause_priors
from adm1opt.inference.kalman import StepResult
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Noise
from adm1opt.inference.problem import Step
from adm1opt.inference.unscented import compute_residuals, propagate

_SIZES = (-1.5, -0.7, 0.7, 1.5)  # In standard deviations of each scale of size.
_ONSETS = 3  # They are spread over the steps since the readings before.
# The grid is coarse, so what a trial leaves unexplained is judged as Student's t with so many degrees of freedom.
# It must explain most of the surprise, however.
_FREEDOM = 4.0


class Proposal(NamedTuple):
    """A jump that is worth a filter of its own. It stands for all jumps of its cause.

    Attributes:
        place: its scale, its period and its cause among the candidates.
        log_odds: of its cause against no jump, as far as that can be told without the filter.
        log_count: the logarithm of how many jumps like it the cause is worth.
        size: from which its filter's iterations start. It is 0 for a jump that the linear candidates have found.
    """

    place: tuple[int, int, int]
    log_odds: float
    log_count: float
    size: float = 0.0


def search_jumps(
    model: Model,
    start: Float[Array, "carried"],
    anchored: JumpCandidates,
    steps: Sequence[Step],
    noise: Noise,
    first: StepResult,
    before: Posterior,
    linear: Posterior,
) -> list[Proposal]:
    """Return the best trial of each cause, with its odds against the outliers that a filter has found.

    Args:
        start, anchored: the filter's mean and its candidates, before the steps.
        steps: those since the readings before.
        first: the filter's result of the last step.
        before, linear: the candidates' unsigned posterior before that step's readings, and the signed one after all.
    """
    priors = get_cause_priors(model)
    causes = np.flatnonzero([cause.rate for cause in model.noise_policy.causes])
    onsets = np.unique(np.linspace(0, len(steps) - 1, _ONSETS).astype(int)) + len(anchored.score)
    *grid, sigmas = (axis.ravel() for axis in np.meshgrid(range(len(before.std)), onsets, causes, _SIZES))
    best = np.array([linear.find_best(cause) for cause in causes.tolist()]).T
    places = tuple(np.hstack([best, grid]))
    sizes = np.append(linear.mean[*best], sigmas * before.std[*grid])
    spared = np.full(len(sigmas), np.log(len(steps) / len(onsets)))
    log_counts = np.append(linear.by_cause[causes] - linear.log_odds[*best], spared)

    changes = _simulate(model, start, anchored, steps, noise, first, places, sizes)
    _, plain, used, density = first.robust
    left = np.sum((plain.innovation[:, None] - lower_solve(plain.root, changes.T)) ** 2, axis=0)
    surprise = plain.innovation @ plain.innovation
    gain = surprise / 2 - (_FREEDOM + len(used)) / 2 * np.log1p(left / _FREEDOM)
    log_priors = before.log_odds[places] - ((sizes - before.mean[places]) / before.std[places]) ** 2 / 2
    log_priors += priors.weigh_sign(sizes[:, None] > 0)[np.arange(len(sizes)), places[2]]
    log_odds = np.where(left < surprise / 2, log_priors + log_counts + gain + plain.density - density, -np.inf)
    chosen = (np.where(places[2] == cause, log_odds, -np.inf).argmax() for cause in causes)
    return [
        Proposal((int(places[0][i]), int(places[1][i]), int(places[2][i])), log_odds[i], log_counts[i], sizes[i])
        for i in chosen
    ]


@np.errstate(all="ignore")
def _simulate(
    model: Model,
    start: Float[Array, "carried"],
    anchored: JumpCandidates,
    steps: Sequence[Step],
    noise: Noise,
    first: StepResult,
    places: tuple[Int[Array, "trials"], ...],
    sizes: Float[Array, "trials"],
) -> Float[Array, "trials due"]:
    """Return what each trial adds to the last step's residuals. One that cannot be integrated adds 0."""
    layout = model.layout
    rows = np.tile(start, (len(sizes) + 1, 1))  # The last row has no jump.
    jumps = [anchored.locate(model, period, cause) for period, cause in zip(*places[1:], strict=True)]
    for k, step in enumerate(steps):
        if k:
            rows = rows[:, steps[k - 1].find_carried_rows(layout)]
            rows[:, layout.errors] *= step.record == steps[k - 1].record
        rows[:, layout.point] += noise.get_step(step.start, step.end)[0]
        for row, size, (onset, direction) in zip(rows, sizes, jumps, strict=False):
            if onset == k:
                row[: len(direction)] += size * direction
        rows = propagate(model, step, rows, first.transition.y_guess)[0]
    residuals = compute_residuals(model, steps[-1], rows[::-1])[0][::-1]
    return np.nan_to_num(residuals[:-1] - residuals[-1], posinf=0, neginf=0)
