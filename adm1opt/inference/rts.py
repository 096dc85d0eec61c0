"""A square-root Rauch–Tung–Striebel smoother over a filter's stages.

With `TANGENT` sigma points it is the extended smoother. Around a given trajectory it is then one Gauss–Newton step, and
its covariances are the Laplace approximation there.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from adm1opt.arrays import Array
from adm1opt.inference.gaussian import Gaussian, lower_solve
from adm1opt.inference.kalman import SigmaPointFilter, StepResult
from adm1opt.inference.problem import Moments, Problem, Trajectory, Uncertainty, stack_moments


@dataclass(frozen=True)
class _Link:
    """What the backward pass needs of one grid time.

    Every step starts from standard normal variables ξ.

    Attributes:
        shift, shrunk: the mean of the ξ of the step that ends here, and the K by which its readings narrowed them.
        gain, own_gain: the covariance of the reported entries, and of that ξ, with the ξ of the next step.
    """

    moments: Moments
    shift: Array
    shrunk: Array
    gain: Array
    own_gain: Array


def smooth_backward(forward: SigmaPointFilter, prior: Gaussian, stages: Iterable[StepResult]) -> list[Moments]:
    """Smooth back over the stages of a `linked` filter that began at `prior`."""
    path, size = [], forward.layout.errors
    for link, shift, narrowed in _hindsight(list(_links(forward, prior, stages))):
        (mean, variance, covariance), gain = link.moments, link.gain
        withheld = np.zeros_like(gain)
        rows = forward.open_rows[forward.open_rows < len(gain)]
        withheld[rows] = gain[rows]
        removed, restored = gain @ narrowed, withheld @ narrowed if len(rows) else withheld
        path.append(
            Moments(
                mean + (gain - withheld) @ shift,
                variance - np.einsum("ij,ij->i", removed - restored, gain),
                covariance - removed[:size] @ gain[:size].T + (restored[:size] @ withheld[:size].T if len(rows) else 0),
            )
        )
    return path[::-1]


def score_jumps(
    forward: SigmaPointFilter, prior: Gaussian, stages: Iterable[StepResult], directions: Array
) -> tuple[Array, Array]:
    """How the readings would take a jump of the point along each column of `directions`, at the start of each step.

    Returns:
        Both (steps, directions): a jump of size s adds `score`·s − `information`·s²/2 to the log evidence.
    """
    probes = []

    def probed() -> Iterator[StepResult]:
        for stage in stages:
            padding = len(stage.start.mean) - len(directions)
            probes.append(lower_solve(stage.start.factor, np.pad(directions, ((0, padding), (0, 0)))))
            yield stage

    told = islice(_hindsight(list(_links(forward, prior, probed()))), 1, None)
    found = [
        (shift @ probe, np.einsum("ij,ij->j", probe, narrowed @ probe))
        for (_, shift, narrowed), probe in zip(told, reversed(probes), strict=True)
    ]
    score, information = np.array(found[::-1]).swapaxes(0, 1)
    return score, information.clip(min=0)


def _hindsight(links: list[_Link]) -> Iterator[tuple[_Link, Array, Array]]:
    """Use up `links` from the last. With each comes what later readings say about the next step's ξ.

    Its mean is the first array, and its covariance I less the second.
    """
    shift, narrowed = np.zeros(0), np.zeros((0, 0))
    while links:
        link = links.pop()
        yield link, shift, narrowed
        shift = link.shift + link.own_gain @ shift
        narrowed = link.shrunk @ link.shrunk.T + link.own_gain @ narrowed @ link.own_gain.T


def smooth(
    problem: Problem, around: Trajectory | None = None, advance: Callable[[float], None] = lambda done: None
) -> tuple[Trajectory, Uncertainty]:
    """The extended smoother. `advance` is told the share of the work that is done."""
    forward = SigmaPointFilter(problem.model, for_smoother=True)
    stages = forward.run(problem, forward.initial_state(problem.prior, problem.start, problem.used), around)
    return stack_moments(
        problem.model, smooth_backward(forward, problem.prior, report_progress(stages, problem, advance))
    )


def report_progress(
    stages: Iterable[StepResult], problem: Problem, advance: Callable[[float], None]
) -> Iterator[StepResult]:
    """The same stages, while `advance` is told the share of them that is done."""
    for count, stage in enumerate(stages, 2):
        advance(count / len(problem.grid))
        yield stage


def _links(forward: SigmaPointFilter, prior: Gaussian, stages: Iterable[StepResult]) -> Iterator[_Link]:
    def link(mixing: Array) -> _Link:
        gain, own_gain = (belief.factor[rows] @ mixing.T for rows in (slice(forward.layout.instruments), own))
        return _Link(forward.moments(belief), belief.mean[own].copy(), shrunk[own].copy(), gain, own_gain)

    belief, shrunk, own = prior, np.zeros((0, 0)), slice(0)
    for stage in stages:
        yield link(lower_solve(stage.start.factor, stage.carried.factor))
        belief, shrunk, own = stage.update.belief, stage.update.gain, slice(-len(stage.start.mean), None)
    yield link(np.zeros((0, belief.factor.shape[1])))
