"""A trained observer, one step of a log at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.setup import LEAD
from adm1opt.estimators.observer.features import TICK, Features, gas_entry, nominal_model, nominal_start
from adm1opt.estimators.observer.network import MEMORY, Recurrent, TrainedObserver
from adm1opt.inference.adaptive_noise import InnovationMonitor
from adm1opt.inference.causal import StepReport
from adm1opt.inference.initialiser import CAUSAL_DAYS
from adm1opt.inference.kalman import Incident, make_failure, spike_incident
from adm1opt.inference.layout import Moments
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem, Step
from adm1opt.inference.robust import InnovationGate
from adm1opt.inference.unscented import propagate
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_bar, pressure_inputs
from adm1opt.twins.scenarios import usual_flows

_OLDEST = 150.0  # days. The network is never told of a longer run, since the long lessons end soon after


@dataclass(frozen=True)
class ObserverState:
    """All that an observer carries from one step to the next. It holds the network too, so a checkpoint is whole.

    Attributes:
        nominal, y_guess: the ideal digester's point, zero errors and running means; and its variables.
        cells: the network's memory after the last whole tick, which ended at `since`.
        fed, sums: since then, the feeds' amounts; and each sensor's sum of readings, of ideal ones, and their count.
        provisional: whether the ideal digester was started before a whole day's feed was known.
    """

    network: TrainedObserver
    time: float
    nominal: Array
    y_guess: Array
    cells: Array
    since: float
    fed: Array
    sums: Array
    gate: InnovationGate
    monitor: InnovationMonitor
    provisional: bool

    @classmethod
    def initial(cls, learned: TrainedObserver, plant: Plant, problem: Problem) -> Self:
        model, start, sensors = problem.model, problem.start, len(problem.model.instruments)
        flows = np.diff(problem.schedule.integrate(np.array([0, CAUSAL_DAYS])), axis=0) / CAUSAL_DAYS
        if provisional := problem.times[-1] < CAUSAL_DAYS:  # the doses of a few hours say little about a day's
            doses = [feed.is_amount for feed in plant.feeds.values()]
            flows = np.where(doses, usual_flows(plant), problem.schedule.initial_mean(CAUSAL_DAYS))[None]
        y, fed = nominal_start(plant, _ideal_model(learned, plant, model), flows), np.zeros(len(model.controls))
        ideal, cells = np.append(model.encode(y, model.nominal[None]), fed), np.zeros((2, MEMORY), np.float32)
        watches = InnovationGate.initial(problem.used[:0], sensors), InnovationMonitor.initial(sensors, start)
        return cls(learned, start, ideal, y[0], cells, start, fed, np.zeros((3, sensors)), *watches, bool(provisional))

    @property
    def looks_back_to(self) -> float:
        return -np.inf if self.provisional else self.time


class ObserverRunner:
    """Each row's estimate is the network's answer to the tick so far. Its memory moves on when the tick is whole."""

    def __init__(self, plant: Plant, model: Model) -> None:
        self._plant, self._model, self._layout = plant, model, model.layout
        self._built: tuple[TrainedObserver, Recurrent, Model] | None = None

    def __call__(
        self, problem: Problem, watch: ObserverState, wanted: float
    ) -> Iterator[tuple[ObserverState, StepReport]]:
        return ((after, report) for after, report, _ in self.steps(problem, watch))

    def steps(self, problem: Problem, watch: ObserverState) -> Iterator[tuple[ObserverState, StepReport, Features]]:
        """Also with the tick so far."""
        if watch.provisional and problem.times[-1] >= CAUSAL_DAYS:
            again = self.steps(problem, ObserverState.initial(watch.network, self._plant, problem))
            yield from (done for done in again if done[0].time > watch.time)
            return
        for step in problem.cut_before(watch.time).iterate_steps():
            with np.errstate(all="ignore"):
                (row,), (near,) = propagate(self._build(watch.network)[1], step, watch.nominal[None], watch.y_guess)
            if not np.isfinite(row).all():
                raise make_failure(problem, step)
            with torch.no_grad():
                watch, report, ticks = self._after(watch, step, row, near)
            yield watch, report, ticks

    def _build(self, learned: TrainedObserver) -> tuple[Recurrent, Model]:
        """The network and its ideal digester, which are built once."""
        if self._built is None or self._built[0] is not learned:
            self._built = learned, learned.module(), _ideal_model(learned, self._plant, self._model)
        return self._built[1:]

    def _after(
        self, watch: ObserverState, step: Step, row: Array, near: Array
    ) -> tuple[ObserverState, StepReport, Features]:
        model, layout, due = self._model, self._layout, step.readings[step.due]
        watch = replace(watch, time=step.end, fed=watch.fed + step.controls * step.width)
        picture = np.append(row[layout.point], row[layout.outputs])
        ideal_reads = row[step.find_read_rows(layout)]

        expected = self._expected(*self._answer(watch, self._ticks(watch, picture))[:2])
        predicted = expected[:, due.sensor]
        predicted[0] += (
            ideal_reads - row[layout.predictions.start + due.sensor]
        )  # an average differs from its last instant
        sigmas = (due.value - predicted[0]) / predicted[1]
        gate, held, _ = watch.gate.update(step.end, due.sensor, sigmas, robust=True)
        sums = watch.sums.copy()
        np.add.at(sums.T, due.sensor[~held], np.column_stack([due.value, ideal_reads, np.ones(len(due))])[~held])
        restlessness = watch.monitor.update(step.end, due.sensor[~held], sigmas[~held], 1)[0]
        kept = step.find_carried_rows(layout)
        watch = replace(watch, nominal=row[kept], y_guess=near, sums=sums, gate=gate, monitor=restlessness)

        mean, std, cells = self._answer(watch, ticks := self._ticks(watch, picture))
        outside = self._outside(watch, step, ticks)
        incidents = [
            spike_incident(step.end, model.instruments[j].name, own)
            for j, own in zip(due.sensor[held], sigmas[held], strict=True)
        ]
        incidents += [
            Incident(step.end, "outside", f"{name} is beyond what the observer was trained on") for name in outside
        ]
        if step.start < 0 and (self._plant.prior.state or self._plant.prior.history):
            incidents.append(Incident(step.end, "unused", "the observer takes nothing from the plant file's [prior]"))
        if step.start < 0 and (trained := watch.network.match_pressure(self._plant)) is not self._plant:
            detail = f"the observer was trained at {pressure_bar(trained):.3f} bar, and estimates for that pressure"
            incidents.append(Incident(step.end, "pressure", detail))
        judged = float(sigmas[~held] @ sigmas[~held]), restlessness.lost, model.process_noise_std, incidents
        moments = self._moments(watch.network, step, mean, std)
        report = StepReport(step.end, moments, expected, due, (*predicted,), ~held, *judged, outside=bool(outside))
        if step.end // TICK > max(watch.since, 0) // TICK:
            watch = replace(watch, cells=cells, since=step.end, fed=0 * watch.fed, sums=0 * sums)
        return watch, report, ticks

    def _ticks(self, watch: ObserverState, picture: Array) -> Features:
        (read, expected, counts), length = watch.sums[:, : len(self._plant.sensors)], watch.time - watch.since
        means = read / counts.clip(min=1), expected / counts.clip(min=1)
        return Features(
            np.array([length, min(watch.time + LEAD, _OLDEST)]), watch.fed / length, picture, *means, counts
        )

    def _answer(self, watch: ObserverState, ticks: Features) -> tuple[Array, Array, Array]:
        """The picture, its standard deviations, and the memory after this tick."""
        learned = watch.network
        shown = torch.from_numpy(learned.scales.shown(ticks))[None, None]
        cells = torch.tensor(watch.cells)[:, None, None]
        mean, scale, cells = self._build(learned)[0](shown, (*cells,))
        std = np.exp(scale.numpy()[0, 0]) * learned.inflation
        return *learned.scales.picture_for(mean.numpy()[0, 0], std, ticks.ideal), torch.cat(cells).numpy()[:, 0]

    def _expected(self, mean: Array, std: Array) -> Array:
        """(2, instruments): each reading's mean and standard deviation."""
        model, size = self._model, self._layout.point.stop
        outputs = mean[size:] + np.outer([0, 1], std[size:])
        parameters = np.tile(model.to_physical(mean[:size])[len(model.dae.states) :], (2, 1))
        shown, higher = model.read(np.exp(outputs, out=outputs, where=model.positive_outputs), parameters)
        return np.array([shown, np.hypot(higher - shown, model.instrument_std(np.arange(len(shown)), shown))])

    def _moments(self, learned: TrainedObserver, step: Step, mean: Array, std: Array) -> Moments:
        """It does not estimate the feeds' errors, which keep their stated spread."""
        size = self._layout.point.stop
        means, stds = np.insert(mean, size, 0 * step.rel_std), np.insert(std, size, step.rel_std)
        return Moments(means, stds**2, learned.correlation * np.outer(std[:size], std[:size]))

    def _outside(self, watch: ObserverState, step: Step, ticks: Features) -> list[str]:
        scales, feeds = watch.network.scales, self._plant.feeds.values()
        rates = np.array([not feed.is_amount for feed in feeds])
        unknown = (step.rel_std >= GAP_REL_STD) & [feed.logged and feed.rel_std < GAP_REL_STD for feed in feeds]
        checks = (
            (self._plant.sensors, _beyond(ticks.read, scales.reading_range) & (ticks.counts > 0)),
            (self._plant.feeds, (ticks.flows * (watch.time - watch.since) / TICK > scales.flow_range[1]) & rates),
            (["the load"], _beyond(ticks.ideal[[gas_entry(self._model)]], scales.gas_range)),
            (["a gap in the feed"], [unknown.any()]),
        )
        return [name for names, flags in checks for name, flag in zip(names, flags, strict=True) if flag]


def _ideal_model(learned: TrainedObserver, plant: Plant, model: Model) -> Model:
    return hold_inputs(nominal_model(model), pressure_inputs(learned.match_pressure(plant)))


def _beyond(values: Array, limits: Array) -> Array:
    return (values < limits[0]) | (values > limits[1])
