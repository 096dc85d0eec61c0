"""A square-root Rauch–Tung–Striebel smoother (1965, AIAA J. 3) over the steps of a filter.

Over an extended Kalman filter it is the extended smoother. Around a given trajectory it is then one Gauss–Newton step
(Bell 1994, SIAM J. Optim. 4), and its covariances are the Laplace approximation there.

Every step starts from standard normal variables ξ. The backward pass carries what later readings say about them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.kalman import SigmaPointFilter, StepResult
from adm1opt.inference.layout import Moments, Trajectory, Uncertainty
from adm1opt.inference.problem import Problem
from adm1opt.inference.unscented import EKF, UNSCENTED

Item = TypeVar("Item")


@dataclass(frozen=True)
class _Link:
    """What the backward pass needs of one time of the grid.

    Attributes:
        moments: the filter's estimate.
        xi_mean, xi_gain: the mean of the ξ of the step that ends here, and the K by which its readings narrowed them.
        cross, xi_cross: the covariance of the reported entries, and of that ξ, with the ξ of the next step.
    """

    moments: Moments
    xi_mean: Float[Array, "xi"]
    xi_gain: Float[Array, "xi readings"]
    cross: Float[Array, "reported next"]
    xi_cross: Float[Array, "xi next"]


def smooth(
    problem: Problem, around: Trajectory | None = None, advance: Callable[[float], None] = lambda done: None
) -> tuple[Trajectory, Uncertainty]:
    """Run the unscented smoother or, `around` a trajectory, the extended one. `advance` is told the share done."""
    kalman = SigmaPointFilter(problem.model, UNSCENTED if around is None else EKF, for_smoother=True)
    results = kalman.run(problem, around)
    path = smooth_backward(kalman, problem.prior, report_progress(results, problem, advance))
    return problem.model.stack_moments(path)


def report_progress(steps: Iterable[Item], problem: Problem, advance: Callable[[float], None]) -> Iterator[Item]:
    """Yield an item for each step of a problem, and tell `advance` the share of them that is done."""
    for count, item in enumerate(steps, 2):
        advance(count / len(problem.grid))
        yield item


def smooth_backward(kalman: SigmaPointFilter, prior: Gaussian, results: Iterable[StepResult]) -> list[Moments]:
    """Return the smoothed moments at each time of the grid, from the steps of a filter that began at `prior`."""
    path = []
    point = kalman.model.layout.point
    for link, shift, reduction in _pass_backward(list(_make_links(kalman, prior, results))):
        mean, variance, covariance = link.moments
        cross = link.cross
        removed = cross @ reduction
        variance_change = np.einsum("ij,ij->i", removed, cross)
        covariance = covariance - removed[point] @ cross[point].T
        if len(rows := kalman.open_rows[kalman.open_rows < len(cross)]):
            # Entries that run open-loop keep their means, and their covariances among themselves.
            withheld = np.zeros_like(cross)
            withheld[rows] = cross[rows]
            covariance += withheld[point] @ reduction @ withheld[point].T
            variance_change[rows] = 0
            cross = cross - withheld
        path.append(Moments(mean + cross @ shift, variance - variance_change, covariance))
    return path[::-1]


def _make_links(kalman: SigmaPointFilter, prior: Gaussian, results: Iterable[StepResult]) -> Iterator[_Link]:
    def make_link(to_next: Float[Array, "next columns"]) -> _Link:
        cross = belief.factor[kalman.model.layout.reported] @ to_next.T
        xi_cross = belief.factor[xi] @ to_next.T
        return _Link(kalman.get_moments(belief), belief.mean[xi].copy(), gain[xi].copy(), cross, xi_cross)

    belief = prior
    gain = np.zeros((0, 0))
    xi = slice(0)
    for result in results:
        yield make_link(lower_solve(result.start.factor, result.carried.factor))
        belief, gain, _, _ = result.robust.update
        xi = slice(-len(result.start.mean), None)
    yield make_link(np.zeros((0, belief.factor.shape[1])))


def _pass_backward(links: list[_Link]) -> Iterator[tuple[_Link, Float[Array, "next"], Float[Array, "next next"]]]:
    """Use up the links from the last. With each come the smoothed mean of the next ξ, and I less their covariance."""
    shift = np.zeros(0)
    reduction = np.zeros((0, 0))
    while links:
        link = links.pop()
        yield link, shift, reduction
        shift = link.xi_mean + link.xi_cross @ shift
        reduction = link.xi_gain @ link.xi_gain.T + link.xi_cross @ reduction @ link.xi_cross.T
