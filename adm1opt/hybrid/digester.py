"""ADM1da as a hybrid model: learned factors on its process rates, trained on a plant's logs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from adm1opt.adm1da.processes import PROCESSES
from adm1opt.arguments import check_function, check_mapping, check_type
from adm1opt.dae.terms import Network, Term
from adm1opt.digester.setup import build_problem, get_default_initialiser
from adm1opt.digester.unknowns import build_plain_model
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.estimators.collocation.bounds import Bounds, check_bounded, check_bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.estimators.collocation.estimator import Collocation, discretise
from adm1opt.hybrid.training import TermTrainer, TrainingResult
from adm1opt.inference.initialiser import initialise, with_initial_guess
from adm1opt.inference.problem import Problem
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.schema.units import parse_days

_NOISE_SHARE = 1 / 8  # Of the model's process noise.


@dataclass(frozen=True, eq=False)
class HybridPlant(TrainingResult):
    """The result of `learn`.

    Attributes:
        terms, tables, statistics: as for every `TrainingResult`. The terms are named by their processes.
        plant: the plant with the trained terms, and with the parameters that were fitted along with them.
    """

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
    """Train factors on the rates of some processes, together with the plant's parameters and each log's states.

    A factor scales its whole reaction, so the balances of COD, carbon and nitrogen close whatever it is.

    Args:
        plant: the plant.
        logs: one or more of its logs, from `plant.read_log`.
        factors: a term for each process, such as "uptake_ac". Its inputs are states or measurable quantities.
        method, max_misfit, seed: as for `Hybrid.fit`.
        bounds: the (low, high) of any state, output or parameter, in its own unit, with None for an open side.
        progress: a function that is told the stage of the work, and the share of it that is done or None.

    Returns:
        The trained terms, and the plant that has them.

    Raises:
        InputError: if a process or a quantity is unknown, or a log cannot be of this plant.
        SolverError: if training fails, or the trained model misses the readings.
    """
    trainer = TermTrainer(method, max_misfit, seed)
    check_type(plant, "plant", Plant).get_only_tank("learning a rate law")
    check_function(progress, "progress")
    check_names(check_mapping(factors, "factors"), PROCESSES, "process")
    bounds = check_bounds(bounds or {})
    logs = logs if isinstance(logs, list | tuple) else [logs]
    valid = [isinstance(term, Term) for term in factors.values()] + [isinstance(log, Log) for log in logs]
    if not (factors and logs and all(valid)):
        raise InputError(
            'learn needs a log from plant.read_log, and factors such as {"uptake_ac": ao.Network(["S_fa", "pH"])}'
        )
    check_names([name for term in factors.values() for name in term.inputs], plant.list_quantities(""), "quantity")
    if plant.learned:
        plant = plant.updated(learned=dict.fromkeys(factors))
    terms: Mapping[str, Term] = {
        f"f_{process}": replace(term, positive=True) if isinstance(term, Network) and not term.weights else term
        for process, term in factors.items()
    }
    with single_threaded():
        # Every log is checked before the slow work begins. The terms are to explain it, and not upsets.
        problems = [build_problem(plant, log, build_model=build_plain_model) for log in logs]
        problems = [_initialise(problem, progress) for problem in problems]
        parts = [_discretise(plant, problem, bounds) for problem in problems]
        progress("training", None)
        try:
            terms, solutions, statistics = trainer.train(parts, terms, bounds)
        except SolverError:
            # A smoother's guess can be far off in a solid that is not yet fed. The plain model's estimate is safer.
            plain = Collocation(max_misfit=math.inf)
            problems = [problem.replace(guess=plain.solve(problem).trajectory) for problem in problems]
            parts = [_discretise(plant, problem, bounds) for problem in problems]
            terms, solutions, statistics = trainer.train(parts, terms, bounds)
    trainer.check_misfit(statistics["misfit"])
    learned = {process: terms[f"f_{process}"] for process in factors}
    parameters = {name: float(solutions[-1][name]) for name in parts[0].problem.model.parameter_names}
    tables = [
        pd.DataFrame(solution, part.problem.to_times(part.mesh.nodes)).drop(columns=list(parameters))
        for part, solution in zip(parts, solutions, strict=True)
    ]
    return HybridPlant(learned, tables, statistics, plant.with_values(parameters).updated(learned=learned))


def _initialise(problem: Problem, progress: Progress) -> Problem:
    """Give a problem its prior, and a smoother's trajectory as its guess."""
    return with_initial_guess(initialise(problem, get_default_initialiser(problem.system), progress), progress)


def _discretise(plant: Plant, problem: Problem, bounds: Bounds) -> DiscretisedProblem:
    """Put a problem on a mesh with the least process noise, so that the terms and not the noise follow the log."""
    noise = problem.model.stated_noise
    least = np.where(
        [name in plant.drifts or name.endswith(".wander") for name in problem.model.point_names], 1, _NOISE_SHARE
    )
    problem = problem.replace(learned=replace(noise, process_std=least * noise.process_std))
    check_bounded(problem.model, bounds)
    return discretise(problem, parse_days(Collocation.element, "element"))
