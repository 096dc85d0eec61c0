"""Terms trained on cases, by either method."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adm1opt.collocation.bounds import Bounds
from adm1opt.collocation.case import Case
from adm1opt.core.dae import Array
from adm1opt.core.terms import Term
from adm1opt.errors import InputError, SolverError, suggest
from adm1opt.hybrid.joint import Joint
from adm1opt.hybrid.shooting import shoot

METHODS = ("simultaneous", "sequential")


class Trained(NamedTuple):
    """`courses` has each case's outputs at its nodes, and its last parameters."""

    terms: dict[str, Term]
    courses: list[dict[str, Array]]
    statistics: dict[str, Any]
    joint: Joint | None


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"unknown method {method!r}: {suggest(str(method), METHODS)}")


def train(
    cases: Sequence[Case], terms: Mapping[str, Term], bounds: Bounds, method: str, seed: int, max_misfit: float
) -> Trained:
    """Raises `SolverError` if the readings are then missed by more than `max_misfit` standard deviations, RMS."""
    started, joint = time.perf_counter(), None
    if method == "simultaneous" or not all(term.weights for term in terms.values()):
        joint = Joint(cases, terms, bounds)
        joint.pretrain(seed)
        terms = joint.terms
    if joint and method == "simultaneous":
        iterations, courses = joint.train().iterations, joint.courses()
        misses = np.array([own() for part in joint.parts for own in part.pyomo.residual.values()])
    else:
        joint, (terms, courses, best) = None, shoot(cases, terms)
        iterations, misses = best.njev, best.fun[: sum(len(case.problem.used) for case in cases)]
    if not (misfit := float(np.sqrt(np.mean(misses**2)))) <= max_misfit:
        raise SolverError(
            f"the trained model misses the readings by {misfit:.1f} times their noise, where max_misfit is "
            f"{max_misfit:g}.\nIt may lack an input or be stuck in a local minimum, or the noise is larger than stated."
        )
    statistics = {
        "method": method,
        "iterations": iterations,
        "misfit": misfit,
        "seconds": time.perf_counter() - started,
    }
    return Trained(dict(terms), courses, statistics, joint)
