"""From a plant and its log to an estimation problem, with nothing left for the user to tune."""

from typing import Any

import numpy as np

from adm1opt.arguments import check_type
from adm1opt.dae.data import Quality
from adm1opt.digester.ensemble_start import EnsembleStart
from adm1opt.digester.model import list_reported, points_from_table
from adm1opt.digester.plans import check_size
from adm1opt.digester.system import DigesterSystem, get_plant
from adm1opt.digester.unit_checks import check_log
from adm1opt.digester.unknowns import ModelBuilder, build_estimation_model, with_known_state
from adm1opt.errors import EmptyLog, InputError
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.initialiser import CAUSAL_DAYS, FixedPrior, Initialiser
from adm1opt.inference.layout import Trajectory
from adm1opt.inference.observation import interpolate_rows
from adm1opt.inference.problem import Problem
from adm1opt.inference.system import System
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.plant.resample import LogArrays, pool_rows
from adm1opt.plant.screening import screen_readings

LEAD = 1 / 24  # The prior applies so many days before the first row, so that fast states have relaxed by then.
PLANT_INITIALISER: Initialiser = EnsembleStart()


def build_problem(
    plant: Plant,
    log: Log,
    *,
    causal: bool = False,
    pool: bool = True,
    build_model: ModelBuilder = build_estimation_model,
) -> Problem:
    """Build the problem of estimating a plant from its log. Its prior is empty until it is initialised.

    Args:
        causal: whether only the first day may shape the model, and no reading may be judged by a later one.
        pool: whether fast rows are pooled.
        build_model: builds the plant's model from the readings that may shape it.

    Raises:
        InputError: if the log cannot be of this plant, has no usable reading, or is too long.
    """
    check_type(plant, "plant", Plant)
    check_type(log, "log, which plant.read_log gives,", Log)
    events = LogArrays(log.days, log.feed, screen_readings(plant, log.readings, hindsight=not causal))
    check_log(plant, log, events.readings)
    times, schedule, readings = pool_rows(plant, events) if pool else events
    check_size(log.source, len(times), times[-1])
    if not (readings.quality == Quality.GOOD).any():
        raise EmptyLog(f"{log.source}: has no reading that can be right; see adm1opt check")
    system = DigesterSystem.from_plant(plant, log)
    readings = system.add_assumptions(with_known_state(plant, readings), times, schedule)
    model = build_model(plant, readings[readings.end <= CAUSAL_DAYS] if causal else readings)
    empty = Gaussian(np.zeros(0), np.zeros((0, 0)))
    return Problem(model, empty, schedule, readings, -LEAD, times, zero=log.times[0], system=system, trusted=True)


def get_default_initialiser(system: System) -> Initialiser:
    """Return the ensemble smoother for a plant. Any other problem starts from its own prior."""
    return PLANT_INITIALISER if isinstance(system, DigesterSystem) else FixedPrior()


def with_guess_from(problem: Problem, guess: Any) -> Problem:
    """Return a plant's problem with a guess from an estimate, or from a network that can be asked `at` its times."""
    model = problem.model
    times = problem.to_times(problem.times)
    if isinstance(guess, Estimate):
        table = guess.values.join(guess.parameter_paths).reindex(times)
    elif hasattr(guess, "outputs"):
        table = guess.at(times)
    else:
        raise InputError(f"guess should be an estimate or an exported PINN, not {type(guess).__name__}")
    if len(times) < 2 or table.reindex(columns=list_reported(get_plant(problem).all_tanks)).isna().any(axis=None):
        raise InputError(f"{problem.source}: the guess must have every state at each of its times")
    known = table.reindex(columns=list(model.parameter_names)).to_numpy()
    controls = problem.steps.values[np.searchsorted(problem.grid, problem.times) - 1]
    points = points_from_table(model, table, controls, np.where(np.isnan(known), model.nominal, known))
    outputs = table.reindex(columns=list(model.output_names)).to_numpy()
    points, outputs = (interpolate_rows(problem.grid, problem.times, rows) for rows in (points, outputs))
    return problem.replace(guess=Trajectory(points, np.zeros(problem.steps.values.shape), outputs[1:]))
