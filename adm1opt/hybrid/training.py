"""Terms trained on cases, by either method."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adm1opt.arguments import check_count, check_number, check_type
from adm1opt.arrays import Array
from adm1opt.dae.terms import Term
from adm1opt.errors import SolverError, check_names
from adm1opt.estimators.collocation.bounds import Bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.hybrid.joint import Joint
from adm1opt.hybrid.shooting import shoot

METHODS = ("simultaneous", "sequential")


class Trained(NamedTuple):
    """`courses` has each case's outputs at its nodes, and its last parameters."""

    terms: dict[str, Term]
    courses: list[dict[str, Array]]
    statistics: dict[str, Any]


def check_training(method: str, max_misfit: float, seed: int) -> None:
    """Refuse wrong settings before any training begins."""
    check_names([check_type(method, "method", str)], METHODS, "method")
    check_number(max_misfit, "max_misfit", above=0, infinite=True)
    check_count(seed, "seed")


def train(
    cases: Sequence[DiscretisedProblem], terms: Mapping[str, Term], bounds: Bounds, method: str, seed: int
) -> Trained:
    joint = None
    if method == "simultaneous" or not all(term.weights for term in terms.values()):
        joint = Joint(cases, terms, bounds)
        joint.pretrain(seed)
        terms = joint.terms
    if joint and method == "simultaneous":
        iterations, courses = joint.train().iterations, joint.courses()
        misses = np.array([own() for part in joint.parts for own in part.pyomo.residual.values()])
    else:
        terms, courses, best = shoot(cases, terms)
        iterations, misses = best.njev, best.fun[: sum(len(case.problem.used) for case in cases)]
    statistics = {"method": method, "iterations": iterations, "misfit": float(np.sqrt(np.mean(misses**2)))}
    return Trained(dict(terms), courses, statistics)


def check_misfit(statistics: Mapping[str, Any], most: float) -> None:
    if not statistics["misfit"] <= most:
        raise SolverError(
            f"the trained model misses the readings by {statistics['misfit']:.1f} times their noise, where max_misfit "
            f"is {most:g}.\nA term may lack an input, an unread state a rough guess, or the noise be larger."
        )
