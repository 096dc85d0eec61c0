"""The public calls: run the methods or take their results, check them, and fuse those that pass."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.arguments import check_number, check_type
from adm1opt.dae.data import Quality
from adm1opt.digester.setup import build_problem, get_default_initialiser
from adm1opt.digester.system import DigesterSystem, get_log, get_plant
from adm1opt.digester.unknowns import build_estimation_model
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
from adm1opt.reconciliation.checks import Checks
from adm1opt.reconciliation.comparison import MethodResult, measure_distances, read_result_table
from adm1opt.reconciliation.diagnosis import Diagnosis
from adm1opt.reconciliation.fusion import fuse
from adm1opt.reconciliation.result import Reconciliation
from adm1opt.reconciliation.verdict import Finding, reach_verdict
from adm1opt.runtime import Progress, silent, single_threaded

_TOO_FEW = "Fewer than two different estimates have an uncertainty and the log's times, so none could be cross-checked."


def reconcile(
    subject: Plant | Mapping[str, Estimate],
    log: Log | None = None,
    methods: Mapping[str, Any] | None = None,
    *,
    causal: bool = False,
    limit: float | None = None,
    progress: Progress = silent,
) -> Reconciliation:
    """Check estimates of a plant against each other, the readings and the physics, and fuse those that pass.

    Args:
        subject: a plant, or else estimates by name. Those are held against the plant and log that most of them share.
        log: with a plant, its log.
        methods: with a plant, what to check, by name. Each is an estimator to run, None for the method of that name, an
            `Estimate`, or a result table or its path. By default they are collocation, the UKF smoother and the PINN.
        causal: whether the default methods are MHE, the UKF and the observer instead.
        limit: the FOS/TAC that `alarm_probability` is about. By default it is the first estimate's, or else 0.6.
        progress: a function that is told the stage of the work, and the share of it that is done or None.

    Returns:
        The verdict, the figures of each check, and the fused result. A method that fails is named and left out.

    Raises:
        InputError: if an argument or a table is malformed, or an estimate is a forecast or is not of a plant.
        SolverError: if no past of the digester fits the log, or the equations allow no state near the fused one.

    Example:
        >>> check = ao.reconcile(plant, log, {"nlp": ao.Collocation(), "smoother": ao.UKFSmoother()})
        >>> check.agree, list(check.weights)
        (True, ['nlp', 'smoother'])
    """
    if isinstance(subject, Plant):
        if not isinstance(log, Log):
            raise InputError("with a plant, reconcile needs its log, from plant.read_log")
        plant = subject
        if methods is None:
            methods = dict.fromkeys(list_default_methods(plant, causal))
    elif log is None and methods is None:
        plant, log = _find_common_log(subject)
        methods = subject
    else:
        raise InputError("give reconcile either estimates by name, or a plant, its log and perhaps methods by name")
    if not (isinstance(methods, Mapping) and methods and all(isinstance(name, str) and name for name in methods)):
        raise InputError('reconcile needs methods by name, as in {"nlp": fit, "filter": other}')
    outcome = _check_methods(plant, log, methods, limit, progress)
    levels = [check.result.levels for check in outcome.checks.values() if check.is_complete]
    if all(np.allclose(levels[0], other, rtol=1e-9, atol=1e-9) for other in levels[1:]):
        outcome.findings.append(Finding("methods", tuple(methods), None, _TOO_FEW))
    return outcome


def list_default_methods(plant: Plant, causal: bool) -> list[str]:
    """Return the methods that are checked by default. The observer is only for one tank."""
    return [name for name in (ONLINE if causal else WHOLE_RECORD) if name != "observer" or plant.is_one_tank]


def report(fit: Estimate, path: StrPath, log: Log | None = None, *, progress: Progress = silent) -> Reconciliation:
    """Check one estimate against its readings and the physics, and write its HTML page.

    Args:
        fit: an estimate of a plant, or the `attempt` of one that failed.
        path: the file to write.
        log: its log, which a fit that was loaded from a file lacks.
        progress: as for `reconcile`.

    Returns:
        The outcome of the checks.

    Raises:
        InputError: if the estimate is not of a plant or lacks its log, or the file cannot be written.
        SolverError: as for `reconcile`.

    Example:
        >>> ao.report(ao.UKFSmoother().estimate(plant, log), "state.html").headline
        'The estimate agrees with the readings.'
    """
    if not (isinstance(fit, Estimate) and (log := log or get_log(fit.problem))):
        raise InputError("a report needs the estimate of a plant and, if that was loaded from a file, its log")
    outcome = _check_methods(get_plant(fit.problem), log, {fit.method: fit}, None, progress)
    if failure := fit.statistics.get("failure"):
        outcome.findings.insert(0, Finding("model", (), None, failure))
    write_text(outcome.page(), path)
    return outcome


def _check_methods(
    plant: Plant, log: Log, methods: Mapping[str, Any], limit: float | None, progress: Progress
) -> Reconciliation:
    """Run those of the methods that are estimators, and make every check but that there are enough of them."""
    fits = _select_estimates(methods)
    tables = {name: m for name, m in methods.items() if isinstance(m, pd.DataFrame | str | os.PathLike)}
    results = {name: MethodResult(name, read_result_table(table, plant)) for name, table in tables.items()}
    if limit is None:
        limit = next((fit.limit for fit in fits.values()), CRITICAL_FOS_TAC)
    limit = check_number(limit, "limit", above=0)
    estimators = {name: method for name, method in methods.items() if name not in fits | tables}
    for name, estimator in estimators.items():
        if estimator is None:
            check_method(name)
        elif isinstance(estimator, type) or not hasattr(estimator, "estimate"):
            raise InputError(f"{name} should be an estimator such as ao.UKF(), an estimate, or a result table")

    problem, diagnosis = _diagnose(plant, log, list(fits.values()), len(methods) == 1 == len(fits), progress)
    failed = {}
    for name, estimator in estimators.items():
        try:
            fits |= _select_estimates({name: _run_estimator(name, estimator, problem, log, limit, progress)})
        except Exception as error:  # Whatever stops one method must not stop the others.
            cause = str(error) if isinstance(error, InputError | SolverError) else repr(error)
            failed[name] = f"it failed: {' '.join(cause.split())}"
    results |= {name: MethodResult(name, fit.table, fit) for name, fit in fits.items()}

    with single_threaded():
        progress("comparing the methods", None)
        matching = [name for name, fit in fits.items() if _is_from(fit, plant, log)]
        reference = fits[matching[0]] if matching else _make_reference(problem)
        checks = {}
        for name in methods:
            if name in failed:
                continue
            if check := Checks.from_result(results[name], reference):
                checks[name] = check
            elif (pd.DatetimeIndex(results[name].table.index).tz is None) == (log.times.tz is None):
                failed[name] = "it has none of the log's times"
            else:
                failed[name] = "only one of it and the log has UTC offsets; set [log] zone"
        distances = measure_distances(check.result for check in checks.values())
        findings, notes, left_out = reach_verdict(diagnosis, problem, checks, distances, matching)
        reference = next((fits[name] for name in matching if name not in left_out), reference)
        passed = [check.result for name, check in checks.items() if name not in left_out]
        fused, weights = fuse(passed, reference, limit)
    return Reconciliation(
        findings,
        notes,
        failed | left_out,
        fused,
        weights,
        distances,
        checks,
        fits,
        diagnosis,
        reference,
        limit,
        attempted=tuple(name for name in methods if name not in tables),
        inputs=tuple(Path(table) for table in tables.values() if not isinstance(table, pd.DataFrame)),
    )


def _diagnose(
    plant: Plant, log: Log, fits: list[Estimate], is_alone: bool, progress: Progress
) -> tuple[Problem, Diagnosis]:
    """Return a log's problem with hindsight, and its diagnosis. A filter that `is_alone` speaks for itself."""
    for fit in (fit for fit in fits if _is_from(fit, plant, log) and fit.problem.mixture):
        hindsight = fit.problem.hindsight
        if hindsight and hindsight.sigmas is not None and not (fit.problem.readings.quality == Quality.UNUSED).any():
            return fit.problem, Diagnosis.from_problem(fit.problem)
        if is_alone and fit.innovations is not None:
            return fit.problem, Diagnosis.from_filter(fit)
    problem = build_problem(plant, log)
    with single_threaded():
        problem = initialise(problem, get_default_initialiser(problem.system), progress)
    return problem, Diagnosis.from_problem(problem)


def _select_estimates(methods: Mapping[str, Any]) -> dict[str, Estimate]:
    """Return the methods that are estimates, or raise `InputError` if one of those cannot be checked."""
    fits = {name: method for name, method in methods.items() if isinstance(method, Estimate)}
    for name, fit in fits.items():
        if not isinstance(fit.problem.system, DigesterSystem):
            raise InputError(f"{name}: is an estimate of a model of your own, but only a plant's can be reconciled")
        if fit.method == "forecast":
            raise InputError(f"{name}: a forecast has no readings to be checked against")
    return fits


def _run_estimator(name: str, estimator: Any, problem: Problem, log: Log, limit: float, progress: Progress) -> Estimate:
    """Run an estimator or, if it is None, the method of that name.

    Whole-record estimators share the problem's prior and its upsets, unless their initialiser or model differs.
    """
    if estimator is None:
        estimator_class = get_estimator_class(name)
        estimator = estimator_class(limit=limit, progress=lambda stage, done: progress(f"{name}: {stage}", done))
    is_whole_record = isinstance(estimator, Estimator) and not isinstance(estimator, OnlineEstimator)
    if is_whole_record and not estimator.initialiser and estimator.build_model is build_estimation_model:
        return estimator.solve(problem)
    return check_type(estimator.estimate(get_plant(problem), log), "its result", Estimate)


def _make_reference(problem: Problem) -> Estimate:
    """Smooth the log, for when no method has given an estimate of this plant and log."""
    return Estimate("smoother", problem, *smooth(problem, with_initial_guess(problem).guess), {}, CRITICAL_FOS_TAC)


def _is_from(fit: Estimate, plant: Plant, log: Log) -> bool:
    fit_log = get_log(fit.problem)
    return fit_log is not None and get_plant(fit.problem) == plant and _identify(fit_log) == _identify(log)


def _identify(log: Log) -> tuple[Any, ...]:
    """Return a key that two logs share if they have the same times, feeds and readings."""
    arrays = log.days, log.feed.edges, log.feed.values, log.readings.sensor, log.readings.end, log.readings.value
    return log.times[0], *(array.tobytes() for array in arrays)


def _find_common_log(fits: Any) -> tuple[Plant, Log]:
    """Return the plant that most estimates have, and its commonest log. Of two that are as common, the first wins."""
    if not (isinstance(fits, Mapping) and fits):
        raise InputError('reconcile needs a plant and its log, or estimates by name, as in {"nlp": fit, "ukf": other}')
    pairs = [(get_plant(fit.problem), log) for fit in _select_estimates(fits).values() if (log := get_log(fit.problem))]
    if not pairs:
        raise InputError("no estimate here has a plant and a log of its own; call reconcile(plant, log, methods)")
    plant = mode(plant for plant, _ in pairs)
    logs = [log for other, log in pairs if other == plant]
    counts = Counter(map(_identify, logs))
    return plant, max(logs, key=lambda log: counts[_identify(log)])
