"""Run the methods, or take their results, and check them."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.arguments import check_number
from adm1opt.digester.setup import build_problem, get_default_initialiser
from adm1opt.digester.system import DigesterSystem, get_log, get_plant
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import Estimator, OnlineEstimator
from adm1opt.estimators.registry import ONLINE, WHOLE_RECORD, check_method, get_estimator_class
from adm1opt.files import StrPath, write_text
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.initialiser import initialise, with_initial_guess
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import smooth
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.reconciliation.audit import audit
from adm1opt.reconciliation.examination import Checks, distances
from adm1opt.reconciliation.findings import Finding
from adm1opt.reconciliation.fusion import fuse
from adm1opt.reconciliation.result import Reconciliation
from adm1opt.reconciliation.verdict import judged
from adm1opt.reconciliation.witness import MethodResult
from adm1opt.runtime import Progress, silent, single_threaded

_ALONE = "Fewer than two different estimates have an uncertainty and the log's times, so none could be cross-checked."


def reconcile(
    subject: Plant | Mapping[str, Estimate],
    log: Log | None = None,
    methods: Mapping[str, Any] | None = None,
    *,
    causal: bool = False,
    limit: float | None = None,
    progress: Progress = silent,
) -> Reconciliation:
    """Check estimates against each other, the readings and the physics, and fuse those that pass.

    Args:
        subject: a plant, or else estimates by name. Those are held against the plant and log that most of them share.
        methods: with a plant and its `log`, by name: an estimator to run, an `Estimate`, or a result table or its
            path. By default collocation, the UKF smoother and the PINN or, if `causal`, MHE, UKF and observer.
        limit: the FOS/TAC that `alarm_probability` is about.
    """
    if isinstance(subject, Plant):
        if not isinstance(log, Log):
            raise InputError("with a plant, reconcile needs its log, from plant.read_log")
        plant, chosen = subject, dict.fromkeys(ONLINE if causal else WHOLE_RECORD) if methods is None else methods
    elif log is not None or methods is not None:
        raise InputError("give reconcile either estimates by name, or a plant, its log and perhaps methods by name")
    else:
        (plant, log), chosen = _shared(subject), subject
    if not (isinstance(chosen, Mapping) and chosen and all(isinstance(name, str) and name for name in chosen)):
        raise InputError('reconcile needs methods by name, as in {"nlp": fit, "filter": other}')
    check = _checked(plant, log, chosen, limit, progress)
    first, *others = [one.witness.level for one in check.examined.values() if one.complete] or [pd.DataFrame()]
    if any(not np.allclose(first, other, rtol=1e-9, atol=1e-9) for other in others):
        return check
    return replace(check, findings=[*check.findings, Finding("methods", tuple(chosen), None, _ALONE)])


def report(fit: Estimate, path: StrPath, log: Log | None = None, *, progress: Progress = silent) -> Reconciliation:
    """Check one estimate against its readings and the physics, and write its page. A loaded fit needs its `log`."""
    if not (
        isinstance(fit, Estimate)
        and isinstance(fit.problem.system, DigesterSystem)
        and (log := log or get_log(fit.problem))
    ):
        raise InputError("a report needs the estimate of a plant and, if that was loaded from a file, its log")
    check = _checked(get_plant(fit.problem), log, {fit.method: fit}, None, progress)
    write_text(check.page(), path)
    return check


def _checked(
    plant: Plant, log: Log, methods: Mapping[str, Any], limit: float | None, progress: Progress
) -> Reconciliation:
    given = {name: one for name, one in methods.items() if isinstance(one, Estimate | pd.DataFrame | str | os.PathLike)}
    witnesses = {name: MethodResult.of(name, one, plant) for name, one in given.items()}
    fits = {name: one.fit for name, one in witnesses.items() if one.fit}
    limit = check_number(
        next((fit.limit for fit in fits.values()), CRITICAL_FOS_TAC) if limit is None else limit, "limit", above=0
    )
    for name in (name for name in methods if name not in given):
        if methods[name] is None:
            check_method(name)
        elif isinstance(methods[name], type) or not hasattr(methods[name], "estimate"):
            raise InputError(f"{name} should be an estimator such as ao.UKF(), an estimate, or a result table")
    with single_threaded():
        posed = (fit.problem for fit in fits.values() if fit.problem.mixture and _is_of(fit, plant, log))
        problem = next(posed, None) or build_problem(plant, log)
        problem = initialise(problem, get_default_initialiser(problem.system), progress)
    failed = {}
    for name in (name for name in methods if name not in given):
        try:
            fits[name] = _estimated(name, methods[name], problem, limit, progress)
            witnesses[name] = MethodResult.of(name, fits[name], plant)
        except Exception as error:  # whatever stops one method must not stop the others
            cause = str(error) if isinstance(error, InputError | SolverError) else repr(error)
            failed[name] = f"it failed: {' '.join(cause.split())}"

    with single_threaded():
        found = audit(problem, progress)
        progress("comparing the methods", None)
        faithful = [name for name, fit in fits.items() if _is_of(fit, plant, log)]
        reference = fits[faithful[0]] if faithful else _smoothed(problem)
        every = {name: Checks.of(witnesses[name], reference) for name in methods if name in witnesses}
        examined = {name: one for name, one in every.items() if one}
        failed |= {name: _elsewhen(witnesses[name], log) for name, one in every.items() if not one}
        pairs = distances(examined)
        verdict = judged(found, problem, examined, pairs, faithful)
        reference = next((fits[name] for name in faithful if name in verdict.fused), reference)
        fused, weights = fuse([examined[name].witness for name in verdict.fused], reference, limit)
    attempted = tuple(name for name in methods if name in fits or name not in given)
    told = verdict.findings, verdict.notes, failed | verdict.left_out
    inputs = tuple(Path(one) for one in given.values() if isinstance(one, str | os.PathLike))
    return Reconciliation(*told, fused, weights, pairs, examined, fits, found, reference, limit, attempted, inputs)


def _estimated(name: str, estimator: Any, problem: Problem, limit: float, progress: Progress) -> Estimate:
    """Without an `estimator`, by the method of that `name`. The whole-record ones share one search for the past."""
    estimator = estimator or get_estimator_class(name)(limit=limit, progress=partial(_told, progress, name))
    if isinstance(estimator, Estimator) and not (isinstance(estimator, OnlineEstimator) or estimator.initialiser):
        return estimator.solve(problem)
    return estimator.estimate(get_plant(problem), get_log(problem))


def _elsewhen(witness: MethodResult, log: Log) -> str:
    if (pd.DatetimeIndex(witness.table.index).tz is None) == (log.times.tz is None):
        return "it has none of the log's times"
    return "only one of it and the log has UTC offsets; set [log] zone"


def _told(progress: Progress, name: str, stage: str, done: float | None) -> None:
    progress(f"{name}: {stage}", done)


def _smoothed(problem: Problem) -> Estimate:
    return Estimate("smoother", problem, *smooth(problem, with_initial_guess(problem).guess), {}, CRITICAL_FOS_TAC)


def _is_of(fit: Estimate, plant: Plant, log: Log) -> bool:
    own = get_log(fit.problem)
    return own is not None and get_plant(fit.problem) == plant and _content(own) == _content(log)


def _content(log: Log) -> tuple[Any, ...]:
    arrays = log.days, log.feed.edges, log.feed.values, log.readings.sensor, log.readings.end, log.readings.value
    return log.times[0], *(own.tobytes() for own in arrays)


def _shared(fits: Any) -> tuple[Plant, Log]:
    """The plant that most estimates have, and then the log; of two that are as common, the first."""
    if not (isinstance(fits, Mapping) and fits):
        raise InputError('reconcile needs a plant and its log, or estimates by name, as in {"nlp": fit, "ukf": other}')
    problems = (fit.problem for fit in fits.values() if isinstance(fit, Estimate))
    if not (pairs := [(get_plant(one), log) for one in problems if (log := get_log(one))]):
        raise InputError("no estimate here has a plant and a log of its own; call reconcile(plant, log, methods)")
    ((plant, _),) = Counter(plant for plant, _ in pairs).most_common(1)
    logs = [log for own, log in pairs if own == plant]
    counts = Counter(map(_content, logs))
    return plant, max(logs, key=lambda log: counts[_content(log)])
