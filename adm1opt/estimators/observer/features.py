"""What the observer is shown and what it answers, and their scales.

It advances by *ticks* of about half a day, over which feeds and readings are pooled. A *picture* is a digester's point
and then its outputs, with logarithms where a filter has them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array
from adm1opt.digester.indicators import degradable_cod
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.steady_state import spin_up
from adm1opt.inference.model import Model
from adm1opt.integrate.integrator import get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.scenarios import usual_flows

TICK = 0.5  # days
_MARGIN = 0.1  # of the training range, on each side of it
_CLIP = 8.0  # standard deviations


class Features(NamedTuple):
    """Each array is (..., entries), for any number of ticks and series.

    Attributes:
        clock: the tick's length and its end, in days.
        flows: the logged ones, as means.
        ideal: the ideal digester's picture at the tick's end.
        read, expected, counts: each sensor's mean reading, the ideal digester's at those times, and their number.
    """

    clock: Array
    flows: Array
    ideal: Array
    read: Array
    expected: Array
    counts: Array


def logarithmic(model: Model) -> Array:
    """Which entries of a picture are logarithms."""
    return np.append(model.logarithmic, model.positive_outputs)


def pictures(model: Model, y: Array, inputs: Array, parameters: Array) -> tuple[Array, Array]:
    """For rows of variables: their pictures, and what the instruments show."""
    outputs = model.integrator.outputs(y, inputs)
    shown = model.read(outputs, parameters)
    return np.hstack([model.encode(y, parameters), np.log(outputs, out=outputs, where=model.positive_outputs)]), shown


@dataclass(frozen=True)
class Scales:
    """Statistics of the training series, and of no others.

    Attributes:
        floors: for each logarithm in a picture, a level below which differences do not matter; else −∞.
        flow, reading: typical sizes.
        features, answers: the mean and standard deviation of each.
        reading_range, flow_range, gas_range: (2, ·), what training has covered. Gas is the ideal digester's.
    """

    coordinates: int
    floors: Array
    flow: Array
    reading: Array
    features: Array
    answers: Array
    reading_range: Array
    flow_range: Array
    gas_range: Array

    @classmethod
    def of(cls, model: Model, ticks: Features, truth: Array) -> Self:
        """From (series, ticks, ·) arrays."""
        logs, axes = logarithmic(model), (0, 1)
        levels = np.quantile(np.sqrt(np.mean(np.exp(2 * truth * logs), axis=1)), 0.2, axis=0)
        floors = np.where(logs, np.log(0.1 * levels), -np.inf)
        flow, reading = (np.abs(own).mean(axis=axes) + 1e-30 for own in (ticks.flows, ticks.expected))
        read, unit = np.ma.array(ticks.read, mask=ticks.counts == 0), np.array([0.0, 1.0])
        ranges = (_widened(own) for own in (read, ticks.flows, ticks.ideal[..., [gas_entry(model)]]))
        plain = cls(len(model.dae.states), floors, flow, reading, unit, unit, *ranges)
        raw, answers = np.ma.masked_invalid(plain._raw(ticks)), plain.answer_for(truth, ticks.ideal)
        features, answers = (np.array([a.mean(axis=axes), a.std(axis=axes) + 1e-9]) for a in (raw, answers))
        return replace(plain, features=features, answers=answers)

    def shown(self, ticks: Features) -> Array:
        """The network's inputs. Those of a sensor without readings are zero, and its count says so."""
        scaled = (self._raw(ticks) - self.features[0]) / self.features[1]
        return np.nan_to_num(scaled).clip(-_CLIP, _CLIP).astype(np.float32)

    def answer_for(self, picture: Array, ideal: Array) -> Array:
        """What the network should say of a picture."""
        return (self._floored(picture) - self._floored(ideal) - self.answers[0]) / self.answers[1]

    def picture_for(self, answer: Array, std: Array, ideal: Array) -> tuple[Array, Array]:
        """The way back, with standard deviations."""
        floored, std = self._floored(ideal) + self.answers[0] + answer * self.answers[1], std * self.answers[1]
        logs = np.isfinite(self.floors)
        above = np.maximum(np.expm1(floored[logs] - self.floors[logs]), 0.02)  # over the floor
        floored[logs], std[logs] = self.floors[logs] + np.log(above), np.arcsinh(np.sinh(std[logs]) * (1 + 1 / above))
        return np.where(self.answers[1] > 1e-8, floored, ideal + self.answers[0].round(9)), std

    def _floored(self, picture: Array) -> Array:
        return np.logaddexp(picture, self.floors[: picture.shape[-1]])

    def _raw(self, ticks: Features) -> Array:
        read, expected = (np.arcsinh(10 * own / self.reading) for own in (ticks.read, ticks.expected))
        absent = np.where(ticks.counts > 0, 0, np.nan)
        parts = (
            np.log(ticks.clock + 0.05),
            np.log1p(3 * ticks.flows / self.flow),
            self._floored(ticks.ideal[..., : self.coordinates]),
            read + absent,
            read - expected + absent,
            np.sqrt(ticks.counts.clip(max=48)),
            ticks.counts > 0,
        )
        return np.concatenate(parts, axis=-1)


def gas_entry(model: Model) -> int:
    return len(model.point_names) + model.integrator.output_names.index("Q_gas")


def _widened(values: Array) -> Array:
    low, high = np.array(values.min(axis=(0, 1))), np.array(values.max(axis=(0, 1)))
    return np.array([low - _MARGIN * np.minimum(high - low, np.abs(low)), high + _MARGIN * (high - low)])


# The ideal digester: a plant's model under its logged feed, which never sours. The observer learns what differs.

_VIGOUR = {f"f_uptake_{substrate}": 4.0 for substrate in ("fa", "va", "bu", "pro", "ac", "h2")}
_VIGOUR |= {"K_I_nh3_ac": 1.0, "K_I_nh3_pro": 1.0}
_SETTLING = 200.0  # days
_LEAST_LOAD = 0.15  # of the usual one


def nominal_model(model: Model) -> Model:
    return hold_inputs(model, _VIGOUR)


def nominal_start(plant: Plant, ideal: Model, flows: Array) -> Array:
    """(rows, variables), settled under rows of a first day's `flows`. Next to no feed is made up from the usual one."""
    usual, cod = usual_flows(plant), degradable_cod(plant)
    flows = flows + np.maximum(_LEAST_LOAD - flows @ cod / (usual @ cod), 0)[:, None] * usual
    days, parameters = np.full((len(flows), 1), _SETTLING), np.tile(ideal.nominal, (len(flows), 1))
    return spin_up(ideal, flows[:, None], days, parameters, get_rtol("estimation"))
