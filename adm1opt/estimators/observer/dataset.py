"""Twins for the observer to learn from, drawn in batches and simulated at its own ticks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.dae.data import GAP_REL_STD, Readings
from adm1opt.digester.unknowns import CAUSAL_NOISE_SCALE, TRACE, build_estimation_model
from adm1opt.errors import SolverError
from adm1opt.estimators.observer.features import TICK, Features, nominal_model, nominal_start, pictures
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.scenarios import HISTORIES, MODES, ScenarioSampler, usual_flows
from adm1opt.twins.world import WET_CHEMISTRY

_PER_MODE, _CANDIDATES, _TICKS = 8, 32, 140
_USUAL_CADENCE = 0.6  # the share of series in which a sensor is read hourly or, for wet chemistry, daily
_CADENCES = np.array([0.25, 1, 3, 6, 12, 24, 72, 168, np.inf]) / 24  # days between readings


class TrajectoryBatch(NamedTuple):
    """(series, ticks, ·) arrays. `ticks.read` is as yet without noise or holes."""

    ticks: Features
    truth: Array
    modes: Array

    def of_series(self, which: Array) -> Self:
        return type(self)(Features(*(own[which] for own in self.ticks)), self.truth[which], self.modes[which])


@dataclass(frozen=True)
class TrajectorySampler:
    """Draws lessons about a plant's `model`. Each has every mode equally often."""

    plant: Plant
    model: Model

    @classmethod
    def of(cls, plant: Plant) -> Self:
        """An offset's prior depends on its sensor's level, for which the ideal digester's stands in."""
        plant = plant.updated(prior=None)
        ideal, flows = (
            nominal_model(build_estimation_model(plant, Readings.merge(), CAUSAL_NOISE_SCALE)),
            usual_flows(plant)[None],
        )
        y, now = nominal_start(plant, ideal, flows), np.zeros(1)
        shown = pictures(ideal, y, ideal.inputs(flows, ideal.nominal), ideal.nominal[None])[1]
        return cls(
            plant,
            build_estimation_model(
                plant,
                Readings.merge(*(Readings.of(j, now, now, own) for j, own in enumerate(shown.T))),
                CAUSAL_NOISE_SCALE,
            ),
        )

    def lesson(self, rng: np.random.Generator, long: bool = False) -> TrajectoryBatch:
        """A `long` one has a third of the series, for three times as long."""
        hours = np.where(
            rng.random(_TICKS * (1 + 2 * long)) < 0.75, 24 * TICK, rng.integers(1, 16, _TICKS * (1 + 2 * long))
        )
        hours[0] = rng.integers(1, 16)
        edges = np.append(0, np.cumsum(hours)) / 24
        plans, parameters, y, modes = self._series(edges, _PER_MODE // 3 + 1 if long else _PER_MODE, rng)
        true, logged = self._fed(plans, edges, rng)

        nominal = np.tile(self.model.nominal, (len(y), 1))
        first_day = np.diff(edges.clip(max=1)) @ logged
        truth, read = _followed(self.model, y, true, parameters, edges)
        ideal, expected = _followed(
            self._ideal, nominal_start(self.plant, self._ideal, first_day), logged, nominal, edges
        )
        clock = np.broadcast_to(np.column_stack([np.diff(edges), edges[1:]]), (*logged.shape[:2], 2))
        whole = np.flatnonzero(np.isfinite(truth + ideal).all(axis=(1, 2)))
        return TrajectoryBatch(
            Features(clock, logged, ideal, read, expected, np.ones(read.shape)), truth, modes
        ).of_series(whole)

    def as_logged(self, ticks: Features, rng: np.random.Generator) -> Features:
        """With each sensor read at some cadence, now and then out of order, and with its noise."""
        series, length, sensors = ticks.read.shape
        usual = np.array(
            [1.0 if sensor.measures in WET_CHEMISTRY else 1 / 24 for sensor in self.plant.sensors.values()]
        )
        odd = (rng.random((series, 1, 1)) > _USUAL_CADENCE) & (rng.random((series, 1, sensors)) < 0.6)
        rows = rng.choice(_CADENCES[:6], (series, 1, 1)) * (rng.random((series, 1, 1)) < 0.15)
        cadence = np.maximum(np.where(odd, rng.choice(_CADENCES, odd.shape), usual), rows)
        taken = np.floor(ticks.clock[..., 1:] / cadence + 1e-9 + np.where(odd, rng.random(odd.shape), 0.96))
        out = rng.uniform(-2, 6, odd.shape) * length - np.arange(length)[:, None]
        counts = np.diff(taken, axis=1, prepend=0) * ((out < 0) | (out > rng.exponential(10, odd.shape)))
        noise = self.model.instrument_std(np.arange(sensors), ticks.read) / np.sqrt(counts.clip(min=1))
        return ticks._replace(read=ticks.read + noise * rng.normal(size=counts.shape), counts=counts)

    @cached_property
    def _nursery(self) -> ScenarioSampler:
        return ScenarioSampler(self.plant, self.model, TRACE, "history")

    @cached_property
    def _ideal(self) -> Model:
        return nominal_model(self.model)

    def _series(self, edges: Array, count: int, rng: np.random.Generator) -> tuple[Array, ...]:
        """The feed plans, parameters, first variables and modes of those that fit best, and of one that only lives."""
        found, middles = [], (edges[1:] + edges[:-1]) / 2
        for name, mode in MODES.items():
            days, history = edges[-1] * rng.uniform(0.7, 1.3), HISTORIES[rng.integers(len(HISTORIES))]
            drawn = self._nursery.draw(mode, history, days, _CANDIDATES, rng, inherited=rng.random() < 1 / 3)
            living = np.flatnonzero(np.isfinite(drawn.distance))
            chosen = [*living[:1], *living[1:][np.argsort(drawn.distance[living[1:]], kind="stable")]][:count]
            found += [(drawn.scenarios[i].flows_at(middles), drawn.parameters[i], drawn.y[i], name) for i in chosen]
        if not found:
            raise SolverError(
                f"{self.plant.source}: every drawn run sours the digester; give its feeds a lower `usual`"
            )
        return tuple(np.array(column) for column in zip(*found, strict=True))

    def _fed(self, plans: Array, edges: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The true and the logged flows. Some plants' rations swing from day to day, and doses come once a day."""
        feeds, days, widths = self.plant.feeds.values(), edges[:-1].astype(int), np.diff(edges)[:, None]
        daily = rng.normal(size=(len(plans), days[-1] + 1, len(feeds)))[:, days]
        true = plans * np.exp(
            daily * rng.exponential(0.15, (len(plans), 1, 1)) * (rng.random((len(plans), 1, 1)) < 0.2)
        )
        doses = np.diff(np.floor(edges + rng.random((len(plans), 1))))[..., None] / widths
        true = np.where([feed.is_amount for feed in feeds] & (rng.random((len(plans), 1, 1)) < 0.7), true * doses, true)
        values = np.where(rng.random((len(plans), 1, 1)) < 0.8, 24 * widths, 1)  # that are reported in a tick
        noise = np.array([feed.rel_std for feed in feeds]) / np.sqrt(values) * rng.normal(size=true.shape)
        logged, usual = np.array([feed.logged for feed in feeds]), usual_flows(self.plant)
        return np.where(logged, true, usual * np.exp(GAP_REL_STD * daily)), np.where(
            logged, true * np.exp(noise), usual
        )


def _followed(model: Model, y: Array, flows: Array, parameters: Array, edges: Array) -> tuple[Array, Array]:
    """The pictures at each tick's end, and the means of what the sensors show over it."""
    inputs, length = model.inputs(flows, parameters[:, None]), flows.shape[1] + 1
    path = model.integrator.integrate(y, inputs, np.diff(edges), get_rtol("estimation"), max_attempts=300)
    path, inputs = (np.concatenate(pair, axis=1) for pair in ((y[:, None], path), (inputs[:, :1], inputs)))
    rows = np.concatenate(path), np.concatenate(inputs), np.repeat(parameters, length, axis=0)
    picture, shown = (own.reshape(len(y), length, -1).astype(np.float32) for own in pictures(model, *rows))
    return picture[:, 1:], (shown[:, 1:] + shown[:, :-1]) / 2
