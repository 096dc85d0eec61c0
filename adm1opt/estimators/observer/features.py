"""What goes into the observer's network and what comes out of it, and how both are scaled.

The network advances by *intervals* of about half a day, over which feeds and readings are pooled. It estimates the
*targets*: a model's point and then its outputs, with logarithms where a filter has them.

Beside the network runs the *nominal digester*. That is the plant's model under the logged feed, with microbes so
vigorous that it never sours. The network's *labels* are the scaled differences between the true targets and the nominal
digester's, so it need not learn the balances.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from adm1opt.arrays import Array, Float
from adm1opt.digester.indicators import degradable_cod
from adm1opt.digester.model import hold_inputs
from adm1opt.digester.steady_state import spin_up
from adm1opt.inference.layout import apply_log
from adm1opt.inference.model import Model, Parameters
from adm1opt.integrate.integrator import Inputs, Variables, get_rtol
from adm1opt.plant.plant import Plant
from adm1opt.twins.scenarios import usual_flows

Targets = Float[Array, "... targets"]

INTERVAL = 0.5  # In days.

# The nominal digester takes up acids and hydrogen four times as fast as the plant, and ammonia hardly inhibits it.
_NOMINAL_INPUTS = {f"f_uptake_{substrate}": 4.0 for substrate in ("fa", "va", "bu", "pro", "ac", "h2")}
_NOMINAL_INPUTS |= {"K_I_nh3_ac": 1.0, "K_I_nh3_pro": 1.0}
_SETTLING_DAYS = 200.0
_MIN_LOAD = 0.15  # The share of the usual load under which it settles at least.

# The scaling is a heuristic of our own.
_FLOOR_SHARE = 0.1  # A target's floor is this share of its level in the series where it is low.
_MIN_LEVEL = 0.02  # The lowest estimate of a positive target, as a share of its floor.
_RANGE_MARGIN = 0.1  # The share by which the training range is extended on each side.
_MAX_INPUT = 8.0  # The network's inputs are clipped at so many standard deviations.


def build_nominal_model(model: Model) -> Model:
    """Return the nominal digester of a plant's model."""
    return hold_inputs(model, _NOMINAL_INPUTS)


def spin_up_nominal(plant: Plant, nominal_model: Model, flows: Float[Array, "rows feeds"]) -> Variables:
    """Settle the nominal digester under a first day's flows, in m³/d. The usual feed tops up a very low load."""
    usual = usual_flows(plant)
    cod = degradable_cod(plant)
    flows = flows + np.maximum(_MIN_LOAD - flows @ cod / (usual @ cod), 0)[:, None] * usual
    days = np.full((len(flows), 1), _SETTLING_DAYS)
    parameters = np.tile(nominal_model.nominal, (len(flows), 1))
    return spin_up(nominal_model, flows[:, None], days, parameters, get_rtol("estimation"))


def compute_targets(
    model: Model, y: Variables, inputs: Inputs, parameters: Parameters
) -> tuple[Targets, Float[Array, "rows instruments"]]:
    """Return the targets for rows of variables, and what the instruments would read without noise."""
    outputs = model.integrator.outputs(y, inputs)
    targets = np.hstack([model.encode(y, parameters), apply_log(outputs, model.positive_outputs)])
    return targets, model.read(outputs, parameters)


def get_gas_flow(model: Model, targets: Targets) -> Float[Array, "... 1"]:
    """Return the biogas flow among some targets. The nominal digester's is the measure of the load."""
    return targets[..., [len(model.point_names) + model.output_names.index("Q_gas")]]


class Features(NamedTuple):
    """What is known about one interval, or about each interval of some series.

    Attributes:
        clock: the interval's length and its end, in days.
        flows: the means of the logged flows, in m³/d.
        nominal: the nominal digester's targets at the interval's end.
        readings: each sensor's mean reading.
        nominal_readings: the mean of what it would have read in the nominal digester, at the same times.
        counts: the number of those readings.
    """

    clock: Float[Array, "... 2"]
    flows: Float[Array, "... feeds"]
    nominal: Targets
    readings: Float[Array, "... sensors"]
    nominal_readings: Float[Array, "... sensors"]
    counts: Float[Array, "... sensors"]


@dataclass(frozen=True)
class Scales:
    """The statistics by which inputs and labels are scaled. They come from the training series, and from no others.

    Attributes:
        coordinates: how many of the targets are the DAE's coordinates. Only those go into the network.
        floors: for each target that is a logarithm, the level below which differences do not matter. Otherwise −∞.
        flow, reading: the typical size of each feed's flow and of each sensor's reading.
        inputs, labels: the mean and the standard deviation of each, before scaling.
        reading_range, flow_range, gas_range: the lowest and highest values that training has covered. The gas flow is
            the nominal digester's.
    """

    coordinates: int
    floors: Float[Array, "targets"]
    flow: Float[Array, "feeds"]
    reading: Float[Array, "sensors"]
    inputs: Float[Array, "2 inputs"]
    labels: Float[Array, "2 targets"]
    reading_range: Float[Array, "2 sensors"]
    flow_range: Float[Array, "2 feeds"]
    gas_range: Float[Array, "2 1"]

    @classmethod
    def from_series(cls, model: Model, features: Features, truth: Float[Array, "series intervals targets"]) -> Self:
        """Compute the statistics of some series, and of their true targets."""
        is_log = np.append(model.logarithmic, model.positive_outputs)
        levels = np.quantile(np.sqrt(np.mean(np.exp(2 * truth * is_log), axis=1)), 0.2, axis=0)
        identity = np.array([0.0, 1.0])
        unscaled = cls(
            coordinates=len(model.dae.states),
            floors=np.where(is_log, np.log(_FLOOR_SHARE * levels), -np.inf),
            flow=np.abs(features.flows).mean(axis=(0, 1)) + 1e-30,
            reading=np.abs(features.nominal_readings).mean(axis=(0, 1)) + 1e-30,
            inputs=identity,
            labels=identity,
            reading_range=_find_range(np.ma.array(features.readings, mask=features.counts == 0)),
            flow_range=_find_range(features.flows),
            gas_range=_find_range(get_gas_flow(model, features.nominal)),
        )
        return replace(
            unscaled,
            inputs=_find_mean_and_std(np.ma.masked_invalid(unscaled._stack_inputs(features))),
            labels=_find_mean_and_std(unscaled.to_labels(truth, features.nominal)),
        )

    def to_inputs(self, features: Features) -> Float[Array, "... inputs"]:
        """Return the network's inputs. Those of a sensor without readings are zero, and its count says so."""
        scaled = (self._stack_inputs(features) - self.inputs[0]) / self.inputs[1]
        return np.nan_to_num(scaled).clip(-_MAX_INPUT, _MAX_INPUT).astype(np.float32)

    def to_labels(self, targets: Targets, nominal: Targets) -> Targets:
        """Return what the network should put out for some targets, given the nominal digester's."""
        return (self._add_floors(targets) - self._add_floors(nominal) - self.labels[0]) / self.labels[1]

    def to_targets(self, labels: Targets, std: Targets, nominal: Targets) -> tuple[Targets, Targets]:
        """Invert `to_labels` for one interval's labels and their standard deviations."""
        mean = self._add_floors(nominal) + self.labels[0] + labels * self.labels[1]
        std = std * self.labels[1]
        is_log = np.isfinite(self.floors)
        level = np.maximum(np.expm1(mean[is_log] - self.floors[is_log]), _MIN_LEVEL)  # As a multiple of the floor.
        mean[is_log] = self.floors[is_log] + np.log(level)
        std[is_log] = np.arcsinh(np.sinh(std[is_log]) * (1 + 1 / level))
        # A label that never varied in training needs no network.
        return np.where(self.labels[1] > 1e-8, mean, nominal + self.labels[0].round(9)), std

    def _add_floors(self, targets: Targets) -> Targets:
        """Turn each logarithm into that of the value plus its floor. The first targets may be given alone."""
        return np.logaddexp(targets, self.floors[: targets.shape[-1]])

    def _stack_inputs(self, features: Features) -> Float[Array, "... inputs"]:
        """Return the inputs before scaling, with their wide ranges compressed. Missing readings are NaN."""
        readings = np.where(features.counts > 0, np.arcsinh(10 * features.readings / self.reading), np.nan)
        parts = (
            np.log(features.clock + 0.05),
            np.log1p(3 * features.flows / self.flow),
            self._add_floors(features.nominal[..., : self.coordinates]),
            readings,
            readings - np.arcsinh(10 * features.nominal_readings / self.reading),
            np.sqrt(features.counts.clip(max=48)),
            features.counts > 0,
        )
        return np.concatenate(parts, axis=-1)


def _find_mean_and_std(values: Float[Array, "series intervals n"]) -> Float[Array, "2 n"]:
    return np.array([values.mean(axis=(0, 1)), values.std(axis=(0, 1)) + 1e-9])


def _find_range(values: Float[Array, "series intervals n"]) -> Float[Array, "2 n"]:
    """Return the lowest and highest values with a margin, which never takes a positive one below zero."""
    low = np.array(values.min(axis=(0, 1)))
    high = np.array(values.max(axis=(0, 1)))
    return np.array([low - _RANGE_MARGIN * np.minimum(high - low, np.abs(low)), high + _RANGE_MARGIN * (high - low)])
