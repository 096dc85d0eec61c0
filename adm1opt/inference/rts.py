"""A square-root Rauch–Tung–Striebel smoother (1965, AIAA J. 3) over the steps of a filter.

Over an extended Kalman filter it is the extended smoother. Around a given trajectory it is then one Gauss–Newton step
(Bell 1994, SIAM J. Optim. 4), and its covariances are the Laplace approximation there.

Every step starts from standard normal variables ξ. The backward pass carries what later readings say about them.

What that pass needs of a long record of a large model would fill the memory. So only the last part is kept, and the
rest is filtered again from checkpoints (Griewank 1992, Optim. Methods Softw. 1). The result is the same.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.kalman import FilterState, SigmaPointFilter, StepResult
from adm1opt.inference.layout import Moments, Trajectory, Uncertainty
from adm1opt.inference.problem import Problem
from adm1opt.inference.unscented import EKF, UNSCENTED

_SEGMENT_BYTES = 2**27  # There is a checkpoint whenever the links since the last one take so much memory.
_KEPT_SEGMENTS = 8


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

    @property
    def nbytes(self) -> int:
        return self.moments.covariance.nbytes + self.cross.nbytes + self.xi_cross.nbytes


class _Segment(NamedTuple):
    """Some steps after a checkpoint: the number of the first, the filter's state before it, and a link for each."""

    first: int
    state: FilterState
    links: list[_Link]


def smooth(
    problem: Problem, around: Trajectory | None = None, advance: Callable[[float], None] = lambda done: None
) -> tuple[Trajectory, Uncertainty]:
    """Run the unscented smoother or, `around` a trajectory, the extended one. `advance` is told the share done."""
    kalman = SigmaPointFilter(problem.model, UNSCENTED if around is None else EKF, for_smoother=True)
    return stack_backward(problem, smooth_backward(kalman, problem, around, lambda _, done: advance(done)))


def stack_backward(problem: Problem, path: Iterable[Moments]) -> tuple[Trajectory, Uncertainty]:
    """Join the moments that `smooth_backward` yields, without ever holding their covariances twice."""
    size = len(problem.model.point_names)
    covariances = np.empty((len(problem.grid), size, size))
    rest = []
    for moments, covariance in zip(path, covariances[::-1], strict=True):
        covariance[:] = moments.covariance
        rest.append(moments.without_covariance())
    trajectory, uncertainty = problem.model.stack_moments(rest[::-1])
    return trajectory, replace(uncertainty, points=covariances)


def smooth_backward(
    kalman: SigmaPointFilter,
    problem: Problem,
    around: Trajectory | None = None,
    watch: Callable[[StepResult, float], None] = lambda result, done: None,
) -> Iterator[Moments]:
    """Filter a problem, and yield the smoothed moments at each time of its grid, from the last to the first.

    Args:
        around: the trajectory on which the steps are linearised, if not on the filter's own.
        watch: is shown each step of the filter once, with the share of the steps that is done.
    """
    point = kalman.model.layout.point
    shift = np.zeros(0)  # The smoothed mean of the next step's ξ.
    reduction = np.zeros((0, 0))  # The identity less their smoothed covariance.
    for link in _iterate_links_backward(kalman, problem, around, watch):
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
        yield Moments(mean + cross @ shift, variance - variance_change, covariance)
        shift = link.xi_mean + link.xi_cross @ shift
        reduction = link.xi_gain @ link.xi_gain.T + link.xi_cross @ reduction @ link.xi_cross.T


def _iterate_links_backward(
    kalman: SigmaPointFilter, problem: Problem, around: Trajectory | None, watch: Callable[[StepResult, float], None]
) -> Iterator[_Link]:
    """Filter a problem, and yield its links from the last. Of an old segment only the first is kept meanwhile."""
    segments = [_Segment(0, FilterState.from_prior(problem.prior, kalman.model), [])]
    before: StepResult | Gaussian = problem.prior
    end = 0
    for interval in kalman.run_intervals(problem, around, 0, segments[0].state):
        for result in interval:
            segments[-1].links.append(_make_link(kalman, before, result))
            before = result
            end += 1
            watch(result, (end + 1) / len(problem.grid))
        if sum(link.nbytes for link in segments[-1].links) > _SEGMENT_BYTES:
            segments.append(_Segment(end, result.state, []))
            if len(segments) > _KEPT_SEGMENTS:
                del segments[-_KEPT_SEGMENTS - 1].links[1:]
    yield _make_link(kalman, before, None)
    for first, state, links in reversed(segments):
        if len(links) < end - first:
            again = islice(chain.from_iterable(kalman.run_intervals(problem, around, first, state)), end - first)
            links.extend(_make_link(kalman, *pair) for pair in pairwise(again))
        while links:
            yield links.pop()
        end = first


def _make_link(kalman: SigmaPointFilter, before: StepResult | Gaussian, after: StepResult | None) -> _Link:
    """Return the link between two steps. Before the first is the prior, and after the last is nothing."""
    if isinstance(before, Gaussian):
        belief, gain, xi = before, np.zeros((0, 0)), slice(0)
    else:
        belief, gain, xi = before.updated, before.robust.update.gain, slice(-len(before.start.mean), None)
    to_next = lower_solve(after.start.factor, after.carried.factor) if after else np.zeros((0, belief.factor.shape[1]))
    cross, xi_cross = (belief.factor[rows] @ to_next.T for rows in (kalman.model.layout.reported, xi))
    return _Link(kalman.get_moments(belief), belief.mean[xi].copy(), gain[xi].copy(), cross, xi_cross)
