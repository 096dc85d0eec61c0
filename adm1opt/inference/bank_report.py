"""What a bank of filters reports after a step."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import GAP_REL_STD, Readings, Schedule
from adm1opt.inference.causal import StepReport
from adm1opt.inference.findings import list_findings
from adm1opt.inference.gaussian_sum import BankStep, FilterBank, PriorFinder, run_bank
from adm1opt.inference.kalman import FilterState, SigmaPointFilter, make_failure, spike_incident
from adm1opt.inference.noise import Noise
from adm1opt.inference.problem import Problem
from adm1opt.times import round_to_microseconds


def iterate_reports(
    kalman: SigmaPointFilter, problem: Problem, bank: FilterBank, find_prior: PriorFinder | None = None
) -> Iterator[tuple[FilterBank, StepReport]]:
    """Yield the bank after each further step of a problem, and its report. The arguments are those of `run_bank`."""
    for done in run_bank(kalman, problem, bank, find_prior):
        yield done.bank, make_report(kalman, problem, done)


def make_report(kalman: SigmaPointFilter, problem: Problem, done: BankStep) -> StepReport:
    """Return the bank's estimate after a step, and how the step's readings compared with its predictions."""
    model = kalman.model
    step = done.step
    best = done.outcomes[0]
    noise = best.hypothesis.noise
    used = best.result.robust.used

    belief = done.predicted
    due = step.due_readings
    rows = step.find_read_rows(model.layout)
    std = model.reading_std(due, belief.mean[rows]) * done.factors[due.sensor]
    predicted, spread = belief.mean[rows], np.sqrt(belief[rows].variance + std**2)
    nis = belief[rows[used]].condition(np.arange(used.sum()), due.value[used], std[used]).nis

    # An average that is stamped at the start of its period ends here, but belongs to an earlier row. So this row's
    # predictions may use it.
    earlier = due.arrival < step.end
    if earlier.all() and len(due):
        belief = done.collapse_updates()
    else:
        known = earlier & used
        belief = belief.condition(rows[known], due.value[known], std[known], kalman.open_rows).belief
    sensors = np.arange(len(model.instruments))
    predicted_rows = model.layout.predictions.start + sensors
    predicted_rows[due.sensor[~earlier]] = rows[~earlier]
    expected = np.array([belief.mean[predicted_rows], belief[predicted_rows].variance])
    if model.has_averages:
        begun = step.readings[step.readings.start == step.end]
        if len(coming := begun[(begun.arrival == step.end) & (begun.end > step.end)]):
            state = replace(best.result.state, belief=belief[model.layout.carried])
            expected[:, coming.sensor] = _predict_averages(kalman, problem, step.end, state, noise, coming)
    expected[1] = np.hypot(np.sqrt(expected[1]), model.instrument_std(sensors, expected[0]) * done.factors)

    incidents = [*done.incidents, *kalman.list_incidents(best.result)]
    for i in np.flatnonzero(~used):
        fitted = best.result.updated[rows[i : i + 1]]
        sigmas = (due.value[i] - fitted.mean[0]) / np.sqrt(fitted.variance[0] + std[i] ** 2)
        incidents.append(spike_incident(step.end, model.instrument_names[due.sensor[i]], sigmas))
    return StepReport(
        step.end,
        kalman.get_moments(done.updated),
        expected,
        due,
        (predicted, spread),
        used,
        nis,
        done.bank.lost,
        noise,
        incidents,
        inflation=done.factors[due.sensor],
        findings=list_findings(model, done.outcomes, done.weights, step.end),
    )


def _predict_averages(
    kalman: SigmaPointFilter, problem: Problem, now: float, state: FilterState, noise: Noise, coming: Readings
) -> Float[Array, "2 coming"]:
    """Return the means and variances of averages whose period begins now, without using them or any later row."""
    found = np.empty((2, len(coming)))
    schedule = _extrapolate_controls(problem, now)
    for end in np.unique(coming.end):
        ending = coming.end == end
        ahead = problem.replace(schedule=schedule, readings=coming[ending], start=now, times=np.zeros(0))
        reached = state
        for step in ahead.iterate_steps():
            if (result := kalman.step(reached, step, noise)) is None:
                raise make_failure(problem, step)
            reached = result.state
            predicted = result.predicted[step.find_read_rows(kalman.model.layout)]
        found[:, ending] = predicted.mean, predicted.variance
    return found


def _extrapolate_controls(problem: Problem, now: float) -> Schedule:
    """Return the controls of the next two rows, as far as the row at `now` tells them.

    A rate holds, and a dose lasts as long as the last row did. What no row has told yet is unknown.
    """
    schedule = problem.schedule
    row = int(np.searchsorted(problem.times, now))
    spacing = np.diff(problem.times[max(row - 1, 0) :][:2]).sum() or schedule.edges[-1] - now
    ahead = schedule.regrid(now + np.array([0, 1e-9, 2e-9]))
    channels = problem.system.controls.values()
    from_now = [channel.stamp == "start" for channel in channels]
    known = np.array([from_now, [channel.stamp == "start" and not channel.is_amount for channel in channels]], bool)
    return Schedule(
        schedule.names,
        round_to_microseconds(now + spacing * np.arange(3)),
        np.where(known, ahead.values, schedule.recent_mean(now)),
        np.where(~known & np.array([channel.is_feed for channel in channels], bool), GAP_REL_STD, ahead.rel_std),
        np.where(known, ahead.record, -2),
    )
