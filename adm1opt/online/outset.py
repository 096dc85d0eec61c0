"""What the causal estimators share: their model, their filter, and their first look at a log."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from adm1opt.estimation.explanations import QUICK_GENERATIONS, Explanation, explain
from adm1opt.estimation.filtering import Filter
from adm1opt.estimation.posing import FIRST_LOOK, outline
from adm1opt.estimation.problem import Problem
from adm1opt.estimation.unknowns import ROUGHNESS, estimation_model, walks
from adm1opt.estimation.unscented import UNSCENTED
from adm1opt.online.report import Report
from adm1opt.plant.events import Readings
from adm1opt.plant.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.progress import Progress
from adm1opt.simulation.model import Model

_ROUGHNESS = ROUGHNESS[1:]
TRACKING_ROUGHNESS = _ROUGHNESS[0]


def tracking_model(plant: Plant, opening: Readings) -> Model:
    """The model that `first_look` chooses, from the readings that it saw."""
    return estimation_model(plant, opening, TRACKING_ROUGHNESS)


def tracking_filter(plant: Plant | None, model: Model) -> Filter:
    """Only a plant's filter doubts its readings and its process noise. Another problem is taken at its word."""
    return Filter(model, UNSCENTED, bool(plant), walks(plant, model, _ROUGHNESS) if plant else None)


def first_look(plant: Plant, log: Log, pool: bool, progress: Progress) -> tuple[Problem, list[Explanation], float]:
    """The problem of a log, the pasts that explain its opening, and that opening's days."""
    problem = outline(plant, log, TRACKING_ROUGHNESS, FIRST_LOOK, pool=pool)
    days = min(FIRST_LOOK, problem.schedule.edges[-1])
    found = explain(problem, days, partial(progress, "finding the digester's past"), QUICK_GENERATIONS)
    return replace(problem, prior=found[0].beliefs[0]), found, days


def collected(
    followed: Iterable[tuple[Any, Report]], problem: Problem, advance: Callable[[float], None]
) -> tuple[Any, list[Report]]:
    """The last state and every report. `advance` is told the share of the problem that is done."""
    last, reports = None, []
    for state, report in followed:
        last = state
        reports.append(report)
        advance((len(reports) + 1) / len(problem.grid))
    return last, reports
