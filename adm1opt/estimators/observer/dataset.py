"""The observer's training data: twins of a plant, drawn in batches and simulated at the network's own intervals.

All the distributions are heuristics of our own, chosen to span the ways in which plants are fed and logged. A seed must
always give the same weights, so the order of the random draws must not change.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Shaped
from numpy.random import Generator

from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.dae.data import GAP_REL_STD, Readings
from adm1opt.digester.trust import Trust, list_trusts
from adm1opt.digester.unknowns import TRACE, ModelBuilder, build_estimation_model
from adm1opt.errors import SolverError
from adm1opt.estimators.observer.features import (
    INTERVAL,
    Features,
    build_nominal_model,
    compute_targets,
    spin_up_nominal,
)
from adm1opt.inference.jumps import get_cause_priors
from adm1opt.inference.layout import apply_log, undo_log
from adm1opt.inference.model import Model, Parameters
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.scenarios import BENCHMARK_MODES, HISTORIES, MODES, ScenarioSampler, usual_flows

_Edges = Float[Array, "intervals+1"]  # In days.
_Flows = Float[Array, "series intervals feeds"]  # In m³/d.

_CANDIDATES = 32  # The digesters that are drawn for each mode.
_SERIES_PER_MODE = 8  # Those of them that go into a batch.
_INTERVALS = 140  # The length of a series.
_REGULAR_INTERVALS = 0.75  # The share of them that have the usual length. Rows between the ends see shorter ones.
_CADENCES = np.array([0.25, 1, 3, 6, 12, 24, 72, 168, np.inf]) / 24  # The days between a sensor's readings.
# The shares of series in which:
_USUAL_CADENCES = 0.6  # all sensors are read hourly or, for wet chemistry, daily;
_SLOW_ROWS = 0.15  # the log's rows are up to a day apart, which limits every sensor;
_SWINGING_RATION = 0.2  # the ration changes from day to day;
_DAILY_DOSES = 0.7  # a feed that is logged as an amount comes once a day;
_UPSETS = 0.3  # something may go wrong, as often as the model expects;
_HOURLY_FEED = 0.8  # the feed is reported hourly, and not once in an interval.


class TrajectoryBatch(NamedTuple):
    """Some simulated series, with the true targets and the mode of each. Their readings are exact and complete."""

    features: Features
    truth: Float[Array, "series intervals targets"]
    modes: Shaped[Array, "series"]

    def select(self, series: Int[Array, "n"]) -> Self:
        """Return the series at some positions."""
        return type(self)(Features(*(part[series] for part in self.features)), self.truth[series], self.modes[series])


@dataclass(frozen=True)
class TrajectorySampler:
    """Draws batches of twins from a plant's estimation model. A batch has every mode equally often."""

    plant: Plant
    model: Model

    @classmethod
    def from_plant(cls, plant: Plant, build_model: ModelBuilder = build_estimation_model) -> Self:
        """Make a plant's sampler.

        The prior of a sensor's offset depends on the level of its readings. Training has no log, so that level is taken
        from the nominal digester under the usual feed.
        """
        plant = plant.updated(prior=None)
        model = build_nominal_model(build_model(plant, Readings.merge()))
        flows = usual_flows(plant)[None]
        y = spin_up_nominal(plant, model, flows)
        _, levels = compute_targets(model, y, model.inputs(flows, model.nominal), model.nominal[None])
        day = np.zeros(1)
        readings = Readings.merge(*(Readings.of(j, day, day, level) for j, level in enumerate(levels.T)))
        return cls(plant, build_model(plant, readings))

    def draw_batch(self, rng: Generator, long: bool = False) -> TrajectoryBatch:
        """Draw and simulate a batch. A `long` one has a third of the series, for three times as long."""
        length = 3 * _INTERVALS if long else _INTERVALS
        hours = np.where(rng.random(length) < _REGULAR_INTERVALS, 24 * INTERVAL, rng.integers(1, 16, length))
        hours[0] = rng.integers(1, 16)
        edges = np.append(0, np.cumsum(hours)) / 24
        per_mode = _SERIES_PER_MODE // 3 + 1 if long else _SERIES_PER_MODE
        plans, parameters, y, noise, modes = self._draw_digesters(edges, per_mode, rng)
        true, logged = self._draw_flows(plans, edges, rng)
        truth, readings = _simulate(
            self.model, y, true, _draw_courses(self.model, parameters, noise, edges, rng), edges
        )

        model = self._nominal_model
        y = spin_up_nominal(self.plant, model, np.diff(edges.clip(max=1)) @ logged)
        nominal, nominal_readings = _simulate(model, y, logged, np.tile(model.nominal, (len(y), len(edges), 1)), edges)

        clock = np.broadcast_to(np.column_stack([np.diff(edges), edges[1:]]), (len(y), length, 2))
        features = Features(clock, logged, nominal, readings, nominal_readings, np.ones(readings.shape))
        succeeded = np.isfinite(truth + nominal).all(axis=(1, 2))
        return TrajectoryBatch(features, truth, modes).select(np.flatnonzero(succeeded))

    def draw_readings(self, exact: Features, rng: Generator) -> Features:
        """Return a batch's features as a log would give them: each sensor has a cadence, noise, and maybe an outage."""
        series, length, sensors = exact.readings.shape
        shape = (series, 1, sensors)
        usual = [1.0 if QUANTITIES[sensor.measures].wet_chemistry else 1 / 24 for sensor in self.plant.sensors.values()]
        is_unusual = (rng.random((series, 1, 1)) > _USUAL_CADENCES) & (rng.random(shape) < 0.6)
        row_spacing = rng.choice(_CADENCES[_CADENCES <= 1], (series, 1, 1)) * _draw_flags(_SLOW_ROWS, series, rng)
        cadence = np.maximum(np.where(is_unusual, rng.choice(_CADENCES, shape), usual), row_spacing)
        phase = np.where(is_unusual, rng.random(shape), 0.96)  # Usually the first reading is in the first row.
        totals = np.floor(exact.clock[..., 1:] / cadence + 1e-9 + phase)

        # An outage lasts ten intervals on average. Most end outside their series, and so never happen.
        until_outage_ends = rng.uniform(-2, 6, shape) * length - np.arange(length)[:, None]
        is_working = (until_outage_ends < 0) | (until_outage_ends > rng.exponential(10, shape))
        counts = np.diff(totals, axis=1, prepend=0) * is_working
        std = self.model.instrument_std(np.arange(sensors), exact.readings) / np.sqrt(counts.clip(min=1))
        return exact._replace(readings=exact.readings + std * rng.normal(size=counts.shape), counts=counts)

    @cached_property
    def _scenario_samplers(self) -> list[tuple[ScenarioSampler, Trust]]:
        """A sampler for each answer to how far the plant file is right."""
        draws = ((partial(trust.draw_parameters, self.model), trust) for trust in list_trusts(self.plant, self.model))
        return [(ScenarioSampler(self.plant, self.model, TRACE, "history", draw_parameters=d), t) for d, t in draws]

    @cached_property
    def _nominal_model(self) -> Model:
        return build_nominal_model(self.model)

    def _draw_digesters(self, edges: _Edges, per_mode: int, rng: Generator) -> list[Shaped[Array, "series ..."]]:
        """Return the feed plans, parameters, first variables, random walks and modes of some living digesters.

        For each mode, they are one that is taken at random, and the candidates that fit the mode best.
        """
        middles = (edges[1:] + edges[:-1]) / 2
        found = []
        for name in BENCHMARK_MODES:
            mode = MODES[name]
            days = edges[-1] * rng.uniform(0.7, 1.3)
            history = HISTORIES[rng.integers(len(HISTORIES))]
            sampler, trust = self._scenario_samplers[rng.integers(len(self._scenario_samplers))]
            noise = trust.noise_scale * self.model.process_noise_std
            drawn = sampler.draw(mode, history, days, _CANDIDATES, rng, inherited=rng.random() < 1 / 3)
            living = np.flatnonzero(np.isfinite(drawn.distance))
            chosen = [*living[:1], *sorted(living[1:], key=drawn.distance.item)][:per_mode]
            found += [
                (drawn.scenarios[i].flows_at(middles), drawn.parameters[i], drawn.y[i], noise, name) for i in chosen
            ]
        if not found:
            raise SolverError(
                f"{self.plant.source}: every drawn run sours the digester; give its feeds a lower `usual`"
            )
        return [np.array(column) for column in zip(*found, strict=True)]

    def _draw_flows(self, plans: _Flows, edges: _Edges, rng: Generator) -> tuple[_Flows, _Flows]:
        """Return the true flows and the logged ones. A feed that is not logged is taken to have its usual flow."""
        feeds = self.plant.feeds.values()
        series = len(plans)
        days = edges[:-1].astype(int)
        widths = np.diff(edges)[:, None]
        daily_normals = rng.normal(size=(series, days[-1] + 1, len(feeds)))[:, days]
        swings = daily_normals * rng.exponential(0.15, (series, 1, 1)) * _draw_flags(_SWINGING_RATION, series, rng)
        true = plans * np.exp(swings)

        doses_per_day = np.diff(np.floor(edges + rng.random((series, 1))))[..., None] / widths
        is_dosed = [feed.is_amount for feed in feeds] & _draw_flags(_DAILY_DOSES, series, rng)
        true = np.where(is_dosed, true * doses_per_day, true)

        reports = np.where(_draw_flags(_HOURLY_FEED, series, rng), 24 * widths, 1)
        errors = [feed.rel_std for feed in feeds] / np.sqrt(reports) * rng.normal(size=true.shape)
        is_logged = [feed.logged for feed in feeds]
        usual = usual_flows(self.plant)
        logged = np.where(is_logged, true * np.exp(errors), usual)
        return np.where(is_logged, true, usual * np.exp(GAP_REL_STD * daily_normals)), logged


def _draw_flags(chance: float, series: int, rng: Generator) -> Bool[Array, "series 1 1"]:
    return rng.random((series, 1, 1)) < chance


def _draw_courses(
    model: Model, first: Parameters, noise: Float[Array, "series point"], edges: _Edges, rng: Generator
) -> Float[Array, "series edges parameters"]:
    """Return the parameters at each edge, after their random walks and, in some series, the upsets of the model."""
    rows = model.layout.parameters
    widths = np.diff(edges)[:, None]
    steps = noise[:, None] * np.sqrt(widths) * rng.normal(size=(len(noise), len(widths), noise.shape[1]))
    priors = get_cause_priors(model)
    shape = (*steps.shape[:2], len(priors.sizes))
    jumps = rng.random(shape) < np.exp(priors.log_rates) * widths * _draw_flags(_UPSETS, len(noise), rng)
    sizes = priors.sizes * rng.normal(size=shape)
    steps[..., model.cause_entries] += jumps * np.where(priors.signs, priors.signs * np.abs(sizes), sizes)
    courses = [apply_log(first, model.logarithmic[rows])]
    for width, step in zip(widths[:, 0].tolist(), steps[..., rows].swapaxes(0, 1), strict=True):
        theta = courses[-1] + step
        for i, column in model.advance_parameters(theta.T.copy(), width).items():
            theta[:, i] = column
        courses.append(theta)
    return undo_log(np.stack(courses, axis=1), model.logarithmic[rows])


def _simulate(
    model: Model, y: Variables, flows: _Flows, parameters: Float[Array, "series edges parameters"], edges: _Edges
) -> tuple[Float[Array, "series intervals targets"], Float[Array, "series intervals sensors"]]:
    """Return the targets at each interval's end, and the mean of the exact readings at its two ends."""
    inputs = model.inputs(flows, parameters[:, 1:])
    path = model.integrator.integrate(y, inputs, np.diff(edges), get_rtol("estimation"), max_attempts=300)
    path = np.concatenate(np.hstack([y[:, None], path]))
    inputs = np.concatenate(np.hstack([inputs[:, :1], inputs]))
    targets, readings = compute_targets(model, path, inputs, np.concatenate(parameters))
    targets = targets.reshape(len(y), len(edges), -1).astype(np.float32)
    readings = readings.reshape(len(y), len(edges), -1).astype(np.float32)
    return targets[:, 1:], (readings[:, 1:] + readings[:, :-1]) / 2
