"""What the causal estimators share: their model, their filter, and their first look at a log."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from adm1opt.dae.data import Readings
from adm1opt.digester.history_search import QUICK_GENERATIONS, PriorComponent, explain
from adm1opt.digester.setup import FIRST_LOOK, build_problem
from adm1opt.digester.unknowns import NOISE_SCALES, build_estimation_model, walks
from adm1opt.inference.causal import StepReport
from adm1opt.inference.kalman import SigmaPointFilter
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.unscented import UNSCENTED
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress

_ROUGHNESS = NOISE_SCALES[1:]
TRACKING_ROUGHNESS = _ROUGHNESS[0]


def tracking_model(plant: Plant, opening: Readings) -> Model:
    """The model that `first_look` chooses, from the readings that it saw."""
    return build_estimation_model(plant, opening, TRACKING_ROUGHNESS)


def tracking_filter(plant: Plant | None, model: Model) -> SigmaPointFilter:
    """Only a plant's filter doubts its readings and its process noise. Another problem is taken at its word."""
    return SigmaPointFilter(model, UNSCENTED, bool(plant), walks(plant, model, _ROUGHNESS) if plant else None)


def first_look(plant: Plant, log: Log, pool: bool, progress: Progress) -> tuple[Problem, list[PriorComponent], float]:
    """The problem of a log, the pasts that explain its opening, and that opening's days."""
    problem = build_problem(plant, log, TRACKING_ROUGHNESS, FIRST_LOOK, pool=pool)
    days = min(FIRST_LOOK, problem.schedule.edges[-1])
    found = explain(problem, days, partial(progress, "finding the digester's past"), QUICK_GENERATIONS)
    return replace(problem, prior=found[0].beliefs[0]), found, days


def collected(
    followed: Iterable[tuple[Any, StepReport]], problem: Problem, advance: Callable[[float], None]
) -> tuple[Any, list[StepReport]]:
    """The last state and every report. `advance` is told the share of the problem that is done."""
    last, reports = None, []
    for state, report in followed:
        last = state
        reports.append(report)
        advance((len(reports) + 1) / len(problem.grid))
    return last, reports
