"""A square-root sigma-point filter, as a pure function from one track to the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.data import SPIKE_SIGMAS, Readings
from adm1opt.errors import SolverError
from adm1opt.inference.adaptive_noise import InnovationMonitor
from adm1opt.inference.gaussian import Gaussian, Update
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Moments, Problem, Step, Trajectory, iterate_steps
from adm1opt.inference.robust import InnovationGate
from adm1opt.inference.unscented import EKF, Layout, SigmaPointRule, statistical_linearisation

_JITTER = 1e-7  # of each entry's own spread, which keeps factors invertible
_MOST_SHIFT = 1.5  # of a logarithm in one update. Beyond it, a linear update says little about where the truth lies
_NOTABLE = 1.2  # the widening that is reported
_LEASH = 4.0  # how far a logarithm may be from its guide's


class Incident(NamedTuple):
    """Something that an estimator had to deal with."""

    day: float
    kind: str
    detail: str


def spike_incident(day: float, sensor: str, sigmas: float) -> Incident:
    return Incident(day, "spike", f"{sensor} was {abs(sigmas):.0f} sigma from its prediction, and was set aside")


def inflation_incident(day: float, sensor: str) -> Incident:
    return Incident(day, "widened", f"{sensor} is missed by more than expected, so the bands are widened")


@dataclass(frozen=True)
class FilterState:
    """All that a filter carries from one step to the next.

    Attributes:
        belief: over the point, the controls' errors and the unfinished running means.
        linearisation: a narrower belief.
        record: of the reported controls that those errors belong to.
        y_guess: the DAE's variables near the mean.
        evidence: the log density of all readings so far.
    """

    belief: Gaussian
    linearisation: Gaussian | None
    record: Array
    y_guess: Array | None
    gate: InnovationGate
    monitor: InnovationMonitor
    evidence: float = 0.0


@dataclass(frozen=True)
class StepResult:
    """One step of a filter.

    Attributes:
        carried, start: the belief that went into it, before and after its process noise.
        predicted, update: the belief after it, before and after its readings.
        sigmas: how far each reading that was due lay from its prediction.
        rejected: which of them are spikes.
        inflation: the factor by which earlier misses have widened each sensor's predictions.
        noise_inflation: the factor that a robust loss has put on each one's noise.
    """

    step: Step
    state: FilterState
    carried: Gaussian
    start: Gaussian
    predicted: Gaussian
    update: Update
    sigmas: Array
    rejected: Array
    inflation: Array
    noise_inflation: Array
    incidents: list[Incident]


@dataclass(frozen=True, eq=False)
class SigmaPointFilter:
    """The settings of a filter.

    Attributes:
        walks: (levels, point), the diffusions among which it moves as the readings demand. By default the model's.
            With them, it also widens the predictions of a sensor that it keeps missing.
        open_loop: the coordinates and outputs that readings must not correct. Their uncertainty still counts.
        for_smoother: whether beliefs end with the standard normals ξ that their step began from, as a smoother needs.
        robust: whether, short of being a spike, a reading counts the less the further off it is.
    """

    model: Model
    rule: SigmaPointRule = EKF
    skip_spikes: bool = False
    walks: Array | None = None
    open_loop: frozenset[str] = frozenset()
    for_smoother: bool = False
    robust: bool = False

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model)

    @cached_property
    def open_rows(self) -> Array:
        model = self.model
        names = (*model.point_names, *[""] * len(model.controls), *model.integrator.output_names)
        return np.flatnonzero([name in self.open_loop for name in names])

    def initial_state(
        self, prior: Gaussian, time: float, known: Readings, guide: Gaussian | None = None
    ) -> FilterState:
        """A track from beliefs about the point. `known` are the readings that may be counted in advance."""
        controls, sensors = len(self.model.controls), len(self.model.instruments)
        watches = InnovationGate.initial(known, sensors), InnovationMonitor.initial(sensors, time)
        prior = self._leashed(prior, guide) if guide else prior
        return FilterState(prior.pad(controls), guide and guide.pad(controls), np.full(controls, -1), None, *watches)

    def run(self, problem: Problem, track: FilterState, around: Trajectory | None = None) -> Iterator[StepResult]:
        """Follow a problem from its start, with sigma points `around` a trajectory if one is given."""
        for k, step in enumerate(iterate_steps(problem)):
            centre = None if around is None else np.concatenate([around.points[k], around.errors[k]])
            if (stage := self.step(track, step, centre)) is None:
                raise self.make_failure(problem, step)
            yield stage
            track = stage.state

    @staticmethod
    def make_failure(problem: Problem, step: Step) -> SolverError:
        return SolverError(
            f"{problem.source}: the model cannot follow the readings past day {max(step.start, 0):.2f}; "
            "check them there, and the units of feeds and sensors"
        )

    def moments(self, belief: Gaussian) -> Moments:
        shown = belief[: self.layout.instruments]
        return Moments(shown.mean.copy(), shown.variance, belief[: self.layout.errors].covariance)

    def step(self, track: FilterState, step: Step, centre: Array | None = None) -> StepResult | None:
        """None if not even the centre can be integrated."""
        carried, start = self._disturbed(track.belief, track, step)
        about = self._disturbed(track.linearisation, track, step)[1] if track.linearisation else start
        if centre is not None:
            about = Gaussian(np.concatenate([centre, start.mean[len(centre) :]]), start.factor)
        if (mapped := statistical_linearisation(self.model, step, about, self.rule, track.y_guess)) is None:
            return None
        predicted, guide = mapped.of(start), mapped.of(about) if track.linearisation else None
        if self.for_smoother:
            own = np.eye(len(start.mean), predicted.factor.shape[1])
            predicted = Gaussian(np.append(predicted.mean, np.zeros(len(own))), np.vstack([predicted.factor, own]))

        # The guide knows more, so it is the one that judges readings.
        rows, due = self.layout.rows(step), step.readings[step.due]
        sensors, values = due.sensor, due.value
        seen = (guide or predicted)[rows]
        noise = self.model.reading_std(due, seen.mean)
        std = np.sqrt(seen.variance + noise**2)
        sigmas = (values - seen.mean) / std
        learned = track.monitor.inflation ** (self.walks is not None)
        gate, held, widening = track.gate.update(
            step.end, sensors, sigmas / learned[sensors] * self.skip_spikes, self.robust
        )
        doubts = np.sqrt(1 + (widening**2 - 1) * (std / noise) ** 2)
        noise = noise * doubts
        update, tempering = self._tempered(guide or predicted, rows[~held], values[~held], noise[~held])
        if guide:
            guide = update.belief
            update = predicted.condition(rows[~held], values[~held], tempering * noise[~held], self.open_rows)
            update = update._replace(belief=self._leashed(update.belief, guide))
        restlessness, biased = track.monitor.update(step.end, sensors[~held], sigmas[~held], len(self.levels))

        # So that no model gains by missing a reading, a spike counts as if on the gate's edge, and the rest in full.
        evidence = (
            track.evidence + update.density - np.sum(SPIKE_SIGMAS**2 / 2 + np.log(np.sqrt(2 * np.pi) * std[held]))
        )
        evidence -= np.sum((1 - widening**-2.0) * sigmas**2 / 2 - np.log(widening))
        kept = np.append(np.arange(self.layout.outputs), self.layout.unfinished(step))
        after = FilterState(
            update.belief[kept], guide and guide[kept], step.record, mapped.near, gate, restlessness, evidence
        )
        incidents = self._incidents(step, track, mapped.radius, tempering, held, sigmas, biased)
        if self.walks is not None:
            begun = np.flatnonzero((learned < _NOTABLE) & (restlessness.inflation >= _NOTABLE))
            incidents += [inflation_incident(step.end, self.model.instruments[j].name) for j in begun]
        return StepResult(step, after, carried, start, predicted, update, sigmas, held, learned, doubts, incidents)

    def _disturbed(self, belief: Gaussian, track: FilterState, step: Step) -> tuple[Gaussian, Gaussian]:
        """A belief without the errors of controls that have been reported anew, and that with a step's noise."""
        size, renewed = self.layout.errors, np.flatnonzero(step.record != track.record)
        carried = Gaussian(belief.mean.copy(), belief.factor.copy())
        carried.mean[size + renewed] = carried.factor[size + renewed] = 0
        noise = _JITTER * np.sqrt(carried.variance) + 1e-150
        noise[:size] = np.hypot(noise[:size], self.levels[track.monitor.level] * np.sqrt(step.width))
        noise[size + renewed] += step.rel_std[renewed]
        return carried, carried.add_noise(noise)

    def _tempered(self, belief: Gaussian, rows: Array, values: Array, noise: Array) -> tuple[Update, float]:
        """An update, and the factor by which its readings' noise was raised to keep it within reach."""
        tempering, logs = 1.0, np.flatnonzero(self.model.logarithmic)
        while True:
            update = belief.condition(rows, values, tempering * noise, self.open_rows)
            if self.rule is EKF or not (np.abs(update.belief.mean[logs] - belief.mean[logs]) > _MOST_SHIFT).any():
                return update, tempering
            tempering *= 1.5

    def _leashed(self, belief: Gaussian, guide: Gaussian) -> Gaussian:
        """A belief is linearised at its guide, so a mean far from there is no digester at all. It is drawn back.

        A smoother reports no such mean, and needs it as it is.
        """
        if self.for_smoother:
            return belief
        away = belief.mean - guide.mean
        excess = np.abs(away[np.flatnonzero(self.model.logarithmic)]).max(initial=0) / _LEASH
        return Gaussian(guide.mean + away / excess, belief.factor) if excess > 1 else belief

    def _incidents(
        self,
        step: Step,
        before: FilterState,
        radius: float,
        tempering: float,
        held: Array,
        sigmas: Array,
        biased: Array,
    ) -> list[Incident]:
        names, found = [sensor.name for sensor in self.model.instruments], []
        if radius < self.rule.radius:
            found.append(("narrowed", f"sigma points would integrate only within {radius:.2g} standard deviations"))
        if tempering > 1:
            found.append(("tempered", f"readings far from the prediction were given {tempering:.2g} times their noise"))
        for j, distance in zip(step.readings.sensor[step.due[held]], sigmas[held], strict=True):
            found.append(spike_incident(step.end, names[j], distance)[1:])
        if len(biased) and self.walks is not None:
            kind = "loosened" if before.monitor.level + 1 < len(self.levels) else "biased"
            found.append((kind, f"{', '.join(names[j] for j in biased)} kept to one side of the prediction"))
        return [Incident(step.end, *incident) for incident in found]

    @cached_property
    def levels(self) -> Array:
        """`walks`, or the one level of the model."""
        return self.model.process_noise_std[None] if self.walks is None else self.walks
