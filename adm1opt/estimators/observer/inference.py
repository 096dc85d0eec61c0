"""Running a trained observer over a log, one step at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.data import GAP_REL_STD
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.setup import LEAD
from adm1opt.estimators.observer.features import (
    INTERVAL,
    Features,
    Targets,
    build_nominal_model,
    get_gas_flow,
    spin_up_nominal,
)
from adm1opt.estimators.observer.network import LSTM_CELLS, ObserverNetwork, TrainedObserver
from adm1opt.inference.causal import StepReport
from adm1opt.inference.initialiser import CAUSAL_DAYS
from adm1opt.inference.kalman import Incident, make_failure, spike_incident
from adm1opt.inference.layout import Moments, undo_log
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem, Step
from adm1opt.inference.robust import is_lost, judge_outliers, update_misfit
from adm1opt.inference.unscented import propagate
from adm1opt.plant.plant import Plant
from adm1opt.plant.pressure import pressure_bar, pressure_inputs
from adm1opt.twins.scenarios import usual_flows

_Cells = Float[Array, "2 cells"]

_MAX_AGE = 150.0  # In days. The network's clock stops here, since the longest training series end soon after.


@dataclass(frozen=True)
class ObserverState:
    """All that an observer carries from one step to the next. It holds the network too, so a checkpoint is whole.

    Attributes:
        nominal: the nominal digester's point, its feeds' errors, which are zero, and its unfinished running means.
        y_guess: its variables.
        cells: the LSTM's state after the last whole interval.
        interval_start: the day on which that one ended and the present one began.
        amounts: each feed's m³ since then.
        sums: since then, each instrument's sum of readings, its sum of nominal readings, and their count.
        suspect: whether each instrument's last reading looked like an outlier.
        misfit: each instrument's moving average of its squared normalised innovations.
        provisional: whether the nominal digester was started before a whole day's feed was known.
    """

    network: TrainedObserver
    time: float
    nominal: Float[Array, "carried"]
    y_guess: Float[Array, "variables"]
    cells: _Cells
    interval_start: float
    amounts: Float[Array, "feeds"]
    sums: Float[Array, "3 instruments"]
    suspect: Bool[Array, "instruments"]
    misfit: Float[Array, "instruments"]
    provisional: bool

    @classmethod
    def initial(cls, network: TrainedObserver, plant: Plant, problem: Problem) -> Self:
        """Make the state at a problem's start, with the nominal digester settled under the first day's feed."""
        model = problem.model
        instruments = len(model.instruments)
        provisional = bool(problem.times[-1] < CAUSAL_DAYS)
        if provisional:  # The doses of a few hours say little about a day's.
            is_amount = [feed.is_amount for feed in plant.feeds.values()]
            flows = np.where(is_amount, usual_flows(plant), problem.schedule.initial_mean(CAUSAL_DAYS))[None]
        else:
            flows = problem.schedule.average(np.zeros(1), np.full(1, CAUSAL_DAYS))
        y = spin_up_nominal(plant, _build_nominal_as_trained(network, plant, model), flows)
        return cls(
            network,
            time=problem.start,
            nominal=np.append(model.encode(y, model.nominal[None]), np.zeros(len(plant.feeds))),
            y_guess=y[0],
            cells=np.zeros((2, LSTM_CELLS), np.float32),
            interval_start=problem.start,
            amounts=np.zeros(len(plant.feeds)),
            sums=np.zeros((3, instruments)),
            suspect=np.ones(instruments, bool),  # A first reading has only the training to be held against.
            misfit=np.zeros(instruments),
            provisional=provisional,
        )

    @property
    def looks_back_to(self) -> float:
        """The earliest day whose rows it may still need. A provisional run starts over, and so needs them all."""
        return -np.inf if self.provisional else self.time


class ObserverRunner:
    """Takes an `ObserverState` through a problem's steps.

    A step's estimate is the network's output for the present interval so far. The LSTM's state moves on only when that
    interval is whole.
    """

    def __init__(self, plant: Plant, model: Model) -> None:
        self._plant = plant
        self._model = model
        self._built: dict[TrainedObserver, tuple[ObserverNetwork, Model]] = {}

    def __call__(
        self, problem: Problem, state: ObserverState, wanted: float
    ) -> Iterator[tuple[ObserverState, StepReport]]:
        """Serve as a `StepIterator`. Every step gives an estimate, whether it is `wanted` or not."""
        return ((after, report) for after, report, _ in self.run(problem, state))

    def run(self, problem: Problem, state: ObserverState) -> Iterator[tuple[ObserverState, StepReport, Features]]:
        """Yield the state after each further step, its report, and the features of its interval so far."""
        if state.provisional and problem.times[-1] >= CAUSAL_DAYS:
            restarted = self.run(problem, ObserverState.initial(state.network, self._plant, problem))
            yield from (result for result in restarted if result[0].time > state.time)
            return
        _, nominal_model = self._build(state.network)
        for step in problem.cut_before(state.time).iterate_steps():
            with np.errstate(all="ignore"):
                (row,), (y,) = propagate(nominal_model, step, state.nominal[None], state.y_guess)
            if not np.isfinite(row).all():
                raise make_failure(problem, step)
            amounts = state.amounts + step.controls * step.width
            nominal = row[step.find_carried_rows(self._model.layout)]
            state = replace(state, time=step.end, nominal=nominal, y_guess=y, amounts=amounts)
            state, report, features = self._update(state, step, row)
            yield state, report, features

    def _build(self, network: TrainedObserver) -> tuple[ObserverNetwork, Model]:
        """Return a network's torch module and its nominal digester, which are built only once."""
        if network not in self._built:
            self._built[network] = network.build_module(), _build_nominal_as_trained(network, self._plant, self._model)
        return self._built[network]

    def _update(
        self, state: ObserverState, step: Step, row: Float[Array, "belief"]
    ) -> tuple[ObserverState, StepReport, Features]:
        """Take in a step's readings. `row` is the nominal digester after the step, in the model's layout."""
        model = self._model
        layout = model.layout
        due = step.readings[step.due]
        nominal = np.append(row[layout.point], row[layout.outputs])
        nominal_readings = row[step.find_read_rows(layout)]

        # The readings are judged by the estimate without them.
        mean, std, _ = self._evaluate(state, self._make_features(state, nominal))
        expected = self._predict_readings(mean, std)
        predicted, predicted_std = expected[:, due.sensor]
        # An average differs from the value at its end as it does in the nominal digester.
        predicted += nominal_readings - row[layout.predictions][due.sensor]
        sigmas = (due.value - predicted) / predicted_std
        # A jump is likelier than two outliers, whether they come together or in a row.
        is_far = judge_outliers(sigmas, model.outlier_chances[due.sensor])[0] > 0
        rejected = is_far & ~state.suspect[due.sensor] & (is_far.sum() == 1)
        used = ~rejected
        suspect = state.suspect.copy()
        suspect[due.sensor] = is_far
        sums = state.sums.copy()
        np.add.at(sums.T, due.sensor[used], np.column_stack([due.value, nominal_readings, np.ones(len(due))])[used])
        misfit = update_misfit(state.misfit, due.sensor, sigmas**2, ~is_far)
        state = replace(state, sums=sums, suspect=suspect, misfit=misfit)

        features = self._make_features(state, nominal)
        mean, std, cells = self._evaluate(state, features)
        outside = self._find_outside(state, step, features)
        names = model.instrument_names
        incidents = [
            *(spike_incident(step.end, names[due.sensor[i]], sigmas[i]) for i in np.flatnonzero(rejected)),
            *(Incident(step.end, "outside", f"{name} is beyond what the observer was trained on") for name in outside),
            *(self._describe_start(state) if step.start < 0 else ()),
        ]
        # An unlogged load is nearly always nothing, however wide its rare values make its spread. So is a trend.
        stated = [np.inf if p.listed or p.positive else p.std for p in model.parameters]
        std[layout.parameters] = np.minimum(std[layout.parameters], stated)
        # The feeds' errors are not estimated, and keep their stated spread.
        moments = Moments(
            np.insert(mean, layout.errors.start, 0 * step.rel_std),
            np.insert(std, layout.errors.start, step.rel_std) ** 2,
            state.network.correlation * np.outer(std[layout.point], std[layout.point]),
        )
        report = StepReport(
            step.end,
            moments,
            expected,
            due,
            (predicted, predicted_std),
            used,
            float(sigmas[used] @ sigmas[used]),
            is_lost(state.misfit),
            None,
            incidents,
            outside=bool(outside),
        )
        if step.end // INTERVAL > max(state.interval_start, 0) // INTERVAL:
            state = replace(state, cells=cells, interval_start=step.end, amounts=0 * state.amounts, sums=0 * sums)
        return state, report, features

    def _make_features(self, state: ObserverState, nominal: Targets) -> Features:
        sums = state.sums[:, : len(self._plant.sensors)]
        readings, nominal_readings = sums[:2] / sums[2].clip(min=1)
        length = state.time - state.interval_start
        clock = np.array([length, min(state.time + LEAD, _MAX_AGE)])
        return Features(clock, state.amounts / length, nominal, readings, nominal_readings, counts=sums[2])

    def _evaluate(self, state: ObserverState, features: Features) -> tuple[Targets, Targets, _Cells]:
        """Return the estimated targets, their standard deviations, and the LSTM's state if the interval ends here."""
        network = state.network
        module, _ = self._build(network)
        inputs = torch.from_numpy(network.scales.to_inputs(features))[None, None]
        with torch.no_grad():
            labels, log_scale, cells = module(inputs, tuple(torch.tensor(state.cells)[:, None, None]))
        std = np.exp(log_scale.numpy()[0, 0]) * network.inflation
        return *network.scales.to_targets(labels.numpy()[0, 0], std, features.nominal), torch.cat(cells).numpy()[:, 0]

    def _predict_readings(self, mean: Targets, std: Targets) -> Float[Array, "2 instruments"]:
        """Return each reading's mean and standard deviation, from the outputs at their mean and one sigma above it."""
        model = self._model
        size = len(model.point_names)
        outputs = undo_log(mean[size:] + np.outer([0, 1], std[size:]), model.positive_outputs)
        middle, higher = model.read(outputs, np.tile(model.get_parameters(mean[:size]), (2, 1)))
        return np.array([middle, np.hypot(higher - middle, model.instrument_std(np.arange(len(middle)), middle))])

    def _find_outside(self, state: ObserverState, step: Step, features: Features) -> list[str]:
        """Return the names of the inputs that are beyond what training has covered."""
        scales = state.network.scales
        feeds = self._plant.feeds.values()
        flows = state.amounts / INTERVAL  # A short pulse is judged by its mean over a whole interval.
        in_gap = (step.rel_std >= GAP_REL_STD) & [feed.logged and feed.rel_std < GAP_REL_STD for feed in feeds]
        checks = (
            (self._plant.sensors, _is_beyond(features.readings, scales.reading_range) & (features.counts > 0)),
            (self._plant.feeds, (flows > scales.flow_range[1]) & [not feed.is_amount for feed in feeds]),
            (["the load"], _is_beyond(get_gas_flow(self._model, features.nominal), scales.gas_range)),
            (["a gap in the feed"], [in_gap.any()]),
        )
        return [name for names, flags in checks for name, flag in zip(names, flags, strict=True) if flag]

    def _describe_start(self, state: ObserverState) -> Iterator[Incident]:
        """Yield an incident for each part of the plant file that the observer does not follow."""
        if self._plant.prior.state or self._plant.prior.history:
            yield Incident(state.time, "unused", "the observer takes nothing from the plant file's [prior]")
        if (trained := state.network.match_pressure(self._plant)) is not self._plant:
            detail = f"the observer was trained at {pressure_bar(trained):.3f} bar, and estimates for that pressure"
            yield Incident(state.time, "pressure", detail)


def _build_nominal_as_trained(network: TrainedObserver, plant: Plant, model: Model) -> Model:
    """Return the nominal digester at the pressure of a network's training."""
    return hold_inputs(build_nominal_model(model), pressure_inputs(network.match_pressure(plant).first_tank))


def _is_beyond(values: Float[Array, "n"], limits: Float[Array, "2 n"]) -> Bool[Array, "n"]:
    return (values < limits[0]) | (values > limits[1])
