"""ADM1da as a hybrid model: learned factors on its process rates, trained on a plant's logs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from adm1opt.adm1da.processes import PROCESSES
from adm1opt.adm1da.species import TITRATOR_OUTPUTS, UNITS
from adm1opt.arguments import check_function, check_mapping, check_type
from adm1opt.dae.terms import Network, Term
from adm1opt.digester.setup import build_problem, get_default_initialiser
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.estimators.collocation.bounds import Bounds, check_bounded, check_bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.estimator import Collocation, discretise
from adm1opt.hybrid.learning import Learning
from adm1opt.hybrid.training import check_misfit, check_training, train
from adm1opt.inference.initialiser import initialise, with_initial_guess
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.schema.units import parse_days


@dataclass(frozen=True, eq=False)
class HybridPlant(Learning):
    """`plant` has the trained terms, and the parameters that were fitted with them."""

    plant: Plant = field(repr=False)


def learn(
    plant: Plant,
    logs: Log | list[Log] | tuple[Log, ...],
    factors: Mapping[str, Term],
    *,
    method: str = "simultaneous",
    bounds: Bounds | None = None,
    max_misfit: float = 3.0,
    seed: int = 0,
    progress: Progress = silent,
) -> HybridPlant:
    """Train a factor on each of some processes' rates, together with the plant's parameters and each log's states.

    The other arguments are those of `Hybrid` and its `fit`.
    """
    check_training(method, max_misfit, seed)
    check_type(plant, "plant", Plant)
    check_function(progress, "progress")
    check_names(check_mapping(factors, "factors"), PROCESSES, "process")
    logs, limits = list(logs) if isinstance(logs, list | tuple) else [logs], check_bounds(bounds or {})
    kinds = [*(isinstance(own, Term) for own in factors.values()), *(isinstance(own, Log) for own in logs)]
    if not (factors and logs and all(kinds)):
        raise InputError(
            'learn needs a log from plant.read_log, and factors such as {"uptake_ac": ao.Network(["S_fa", "pH"])}'
        )
    known = [name for name in UNITS if plant.titrator or name not in TITRATOR_OUTPUTS]
    check_names([name for term in factors.values() for name in term.inputs], known, "quantity")
    plant = plant.updated(learned=dict.fromkeys(factors)) if plant.learned else plant
    terms = {
        f"f_{name}": replace(own, positive=True) if isinstance(own, Network) and not own.weights else own
        for name, own in factors.items()
    }
    with single_threaded():
        problems = [build_problem(plant, log) for log in logs]
        problems = [initialise(problem, get_default_initialiser(problem.system), progress) for problem in problems]
        problems = [with_initial_guess(problem, progress) for problem in problems]
        cases = [_case(plant, problem, limits) for problem in problems]
        progress("training", None)
        try:
            found, courses, statistics = train(cases, terms, limits, method, seed)
        except SolverError:
            cases = [_case(plant, _solved(problem), limits) for problem in problems]
            found, courses, statistics = train(cases, terms, limits, method, seed)
    check_misfit(statistics, max_misfit)
    trained, names = {name: found[f"f_{name}"] for name in factors}, cases[0].problem.model.parameter_names
    fitted = plant.with_values({name: float(courses[-1][name]) for name in names}).updated(learned=trained)
    tables = [
        pd.DataFrame(own, case.problem.to_times(case.mesh.nodes)).drop(columns=list(names))
        for case, own in zip(cases, courses, strict=True)
    ]
    return HybridPlant(trained, tables, statistics, fitted)


def _solved(problem: Problem) -> Problem:
    """With the plain model's estimate as its guess. A smoother's can be far off in a solid that is not yet fed."""
    return replace(problem, guess=Collocation(max_misfit=math.inf).transcribe(problem).solve().trajectory)


def _case(plant: Plant, problem: Problem, bounds: Bounds) -> DiscretisedProblem:
    """With tight random walks, though the smoother may have needed loose ones: the terms must follow the log."""
    problem = replace(problem, model=build_estimation_model(plant, problem.readings))
    check_bounded(problem.model, bounds)
    return discretise(problem, parse_days(Collocation().element, "element"))
