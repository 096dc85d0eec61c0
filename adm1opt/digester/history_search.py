"""The pasts of each kind that best explain the opening of a log."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adm1opt.digester.history_prior import HISTORY_CLASSES, FeedHistoryPrior, prior_about
from adm1opt.digester.multistart import Search
from adm1opt.errors import SolverError
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.problem import Problem

_GENERATIONS = 4  # at most; after the second, only while each finds a better past than the last
QUICK_GENERATIONS = 2
_BETTER = 1.0  # the gain in log evidence that counts as that
_HOPELESS = 15.0  # how far behind the best a kind of past may be, and still be searched further


@dataclass(frozen=True)
class PriorComponent:
    """A kind of past, the belief about its draw, and its negative log evidence."""

    kind: str
    past: FeedHistoryPrior
    draw: Gaussian
    neg_log_evidence: float

    @cached_property
    def beliefs(self) -> tuple[Gaussian, Gaussian]:
        """The prior over the model's point, and the part of it that the readings single out."""
        return prior_about(self.past, self.draw)


def explain(
    problem: Problem, days: float, advance: Callable[[float], None] = lambda done: None, generations: int = _GENERATIONS
) -> list[PriorComponent]:
    """One explanation of a plant's first `days` for each kind of past that can be simulated, the best first."""
    searches, rivals = {kind: _search(problem, kind, days) for kind in HISTORY_CLASSES}, list(HISTORY_CLASSES)
    for generation in range(generations):
        advance(generation / (generation + 1))
        gains = {kind: searches[kind].breed() for kind in rivals}
        best = min(search.implausibility for search in searches.values())
        rivals = [k for k in rivals if gains[k] > _BETTER and searches[k].implausibility < best + _HOPELESS]
    if not (found := _found(searches)):
        raise SolverError(f"{problem.source}: no digester can be simulated under this feed; check its units")
    return found


def revise(problem: Problem, days: float, earlier: Mapping[str, Gaussian], afresh: bool) -> list[PriorComponent]:
    """As `explain`, but quicker and perhaps with none. Unless `afresh`, only near the `earlier` draws of some kinds."""
    if afresh:
        with suppress(SolverError):
            return explain(problem, days, generations=QUICK_GENERATIONS)
    searches = {kind: _search(problem, kind, days) for kind in earlier}
    for kind, draw in earlier.items():
        searches[kind].revise(draw)
    return _found(searches)


def _search(problem: Problem, kind: str, days: float) -> Search:
    assert problem.plant
    past = FeedHistoryPrior.from_log(problem.plant, problem.model, HISTORY_CLASSES[kind], problem.schedule, days)
    return Search(past, problem.schedule, problem.used, days)


def _found(searches: Mapping[str, Search]) -> list[PriorComponent]:
    found = (
        PriorComponent(kind, search.past, search.belief, search.implausibility)
        for kind, search in searches.items()
        if np.isfinite(search.implausibility)
    )
    return sorted(found, key=lambda one: one.neg_log_evidence)
