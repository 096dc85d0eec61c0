"""What a bank of filters has to tell after a step."""

from dataclasses import replace

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD, Readings, Schedule
from adm1opt.inference.adaptive_noise import overall_inflation
from adm1opt.inference.causal import StepReport
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.gaussian_sum import BankStep, evidence_weights
from adm1opt.inference.kalman import FilterState, SigmaPointFilter
from adm1opt.inference.problem import Problem, Step
from adm1opt.times import round_to_microseconds


def report(forward: SigmaPointFilter, problem: Problem, done: BankStep) -> StepReport:
    stages, leader, model = done.results, done.results[0], forward.model
    step, after = leader.step, evidence_weights([stage.state.evidence for stage in stages])
    updated = Gaussian.collapse([stage.update.belief[: forward.layout.instruments] for stage in stages], after)
    due, rows, used = step.readings[step.due], forward.layout.rows(step), ~leader.rejected

    # An average that is stamped at the start of its period ends here, but belongs to an earlier row.
    belief, earlier = Gaussian.collapse([stage.predicted for stage in stages], done.weights), due.arrival < step.end
    noise = model.reading_std(due, belief.mean[rows])
    innovations = belief.mean[rows], np.sqrt(belief[rows].variance + noise**2) * leader.inflation[due.sensor]
    nis = belief[rows[used]].condition(np.arange(used.sum()), due.value[used], noise[used]).nis
    belief = belief.condition(
        rows[earlier & used], due.value[earlier & used], noise[earlier & used], forward.open_rows
    )[0]

    shown = forward.layout.instruments + np.arange(len(model.instruments))
    shown[due.sensor[~earlier]] = rows[~earlier]
    expected = np.array([belief.mean[shown], belief[shown].variance])
    if model.has_averages:
        begun = step.readings[step.readings.start == step.end]
        if len(coming := begun[(begun.arrival == step.end) & (begun.end > step.end)]):
            expected[:, coming.sensor] = _foreseen(forward, problem, step, leader.state, belief, coming)
    expected[1] = np.hypot(np.sqrt(expected[1]), model.instrument_std(np.arange(len(shown)), expected[0]))
    expected[1] *= leader.inflation
    if (factor := overall_inflation(leader.inflation)) > 1:
        updated = replace(updated, factor=factor * updated.factor)
    unrest = leader.state.monitor
    judged = nis, unrest.lost, forward.levels[unrest.level], done.incidents
    return StepReport(
        step.end,
        forward.moments(updated),
        expected,
        due,
        innovations,
        used,
        *judged,
        inflation=leader.inflation[due.sensor],
    )


def _foreseen(
    forward: SigmaPointFilter, problem: Problem, step: Step, track: FilterState, belief: Gaussian, coming: Readings
) -> Array:
    """The means and variances of averages whose period begins now, without a look at them or at any later row."""
    track, found = (
        replace(track, belief=belief[: forward.layout.outputs], linearisation=None),
        np.empty((2, len(coming))),
    )
    for end in np.unique(coming.end):
        own = coming.end == end
        feed = _feed_ahead(problem, step.end)
        ahead = Problem(problem.model, problem.prior, feed, coming[own], step.end, np.zeros(0), trusted=True)
        *_, last = forward.run(ahead, track)
        seen = last.predicted[forward.layout.rows(last.step)]
        found[:, own] = seen.mean, seen.variance
    return found


def _feed_ahead(problem: Problem, now: float) -> Schedule:
    """A rate holds, and a dose lasts as long as the last row did. What no row has told yet is unknown."""
    schedule, row = problem.schedule, int(np.searchsorted(problem.times, now))
    spacing = np.diff(problem.times[max(row - 1, 0) :][:2]).sum() or schedule.edges[-1] - now
    ahead = schedule.regrid(now + np.array([0, 1e-9, 2e-9]))
    if not problem.plant:
        return ahead
    feeds = problem.plant.controls.values()
    told = np.array([[f.stamp == "start" for f in feeds], [f.stamp == "start" and not f.is_amount for f in feeds]])
    return Schedule(
        schedule.names,
        round_to_microseconds(now + spacing * np.arange(3)),
        np.where(told, ahead.values, schedule.recent_mean(now)),
        np.where(told | (np.arange(len(feeds)) >= len(problem.plant.feeds)), ahead.rel_std, GAP_REL_STD),
        np.where(told, ahead.record, -2),
    )
