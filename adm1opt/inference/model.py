"""The model as estimators see it: a DAE, what drives it, what is unknown in it, and how it is observed."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import casadi as ca
import numpy as np

from adm1opt.arguments import (
    check_distinct,
    check_flag,
    check_function,
    check_items,
    check_mapping,
    check_number,
    check_type,
)
from adm1opt.arrays import Array
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.data import Readings
from adm1opt.dae.equations import Dae, Scalar, Values
from adm1opt.errors import InputError, check_names, suggest
from adm1opt.integrate.integrator import Integrator, get_integrator
from adm1opt.integrate.kernel import call, compile_when_busy


@dataclass(frozen=True)
class Parameter:
    """An unknown of the model. For a positive one, `std` and `drift` apply to its logarithm.

    Attributes:
        value, std: what is known before any reading.
        drift: the standard deviation of its random walk after one day.
    """

    name: str
    value: float
    std: float
    drift: float = 0.0
    positive: bool = True

    def __post_init__(self) -> None:
        name = check_type(self.name, "a parameter's name", str)
        positive = check_flag(self.positive, f"positive of the parameter {name}")
        value = check_number(self.value, f"value of the parameter {name}")
        if positive and value <= 0:
            raise InputError(f"value of the parameter {name} should be above 0, not {value:g}, unless positive=False")
        check_number(self.std, f"std of the parameter {name}", least=0)
        check_number(self.drift, f"drift of the parameter {name}", least=0)
        vars(self).update(value=value, positive=positive)


@dataclass(frozen=True)
class Instrument:
    """A sensor on one output. Parameters named `NAME.gain` and `NAME.offset` take the place of those fields.

    Attributes:
        averaged: whether its readings may be means over a period.
        logged: false for one that stands for prior knowledge.
        wander: the part of its error that lasts, as a multiple of the output `NAME.wander`.
    """

    name: str
    output: str
    std: float = 0.0
    rel_std: float = 0.0
    scale: float = 1.0
    gain: float = 1.0
    offset: float = 0.0
    averaged: bool = False
    logged: bool = True
    wander: float = 0.0

    def __post_init__(self) -> None:
        name = check_type(self.name, "an instrument's name", str)
        check_type(self.output, f"output of the instrument {name}", str)
        for key in ("std", "rel_std", "wander"):
            check_number(getattr(self, key), f"{key} of the instrument {name}", least=0)
        for key in ("scale", "gain", "offset"):
            check_number(getattr(self, key), f"{key} of the instrument {name}")
        for key in ("averaged", "logged"):
            check_flag(getattr(self, key), f"{key} of the instrument {name}")

    @property
    def outputs(self) -> list[str]:
        """Those that it reads."""
        return [self.output, *[f"{self.name}.wander"] * bool(self.wander)]

    def read(self, outputs: Values, parameters: Values) -> Scalar:
        """The reading without its noise, in the sensor's own unit."""
        gain = parameters.get(f"{self.name}.gain", self.gain)
        shown = gain * self.scale * outputs[self.output] + parameters.get(f"{self.name}.offset", self.offset)
        return shown + self.wander * outputs[self.outputs[-1]] if self.wander else shown

    def noise(self, level: Array) -> Array:
        """The standard deviation of a reading about its true `level`."""
        return _noise(self.std, self.rel_std, level)


def _noise(std: Scalar, rel_std: Scalar, level: Array) -> Array:
    return np.hypot(std, rel_std * level)


def apply_shift(value: Array, shift: Array, positive: Array) -> Array:
    """Where `positive`, the shift is one of the logarithm."""
    return np.where(positive, value * np.exp(shift * positive), value + shift)


def _by_name(controls: Values, parameters: Values) -> Values:
    return {**controls, **parameters}


@dataclass(frozen=True, eq=False)
class Model:
    """A DAE bound to one system.

    Estimators work on *points*: the DAE's coordinates, then the parameters, each as a logarithm if it is positive.

    Attributes:
        controls: the inputs that a schedule gives.
        bind: the DAE's inputs from the controls and parameters, in plain arithmetic.
        noise: for each of the DAE's coordinates, its random walk after one day; relative if it is positive. The noise
            of a state with a stand-in acts on the stand-in, and may be given under either name.
        default_controls: the values of the last controls, for rows that give only the others.
        untraced: whether it will be asked for its inputs too seldom to pay for tracing `bind`.
    """

    dae: Dae
    controls: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    instruments: tuple[Instrument, ...] = ()
    bind: Callable[[Values, Values], Values] = _by_name
    noise: Mapping[str, float] = field(default_factory=dict)
    default_controls: tuple[float, ...] = ()
    untraced: bool = False

    def __post_init__(self) -> None:
        dae = check_type(self.dae, "dae", Dae)
        check_function(self.bind, "bind")
        vars(self).update(
            controls=check_items(self.controls, "controls", str),
            parameters=check_items(self.parameters, "parameters", Parameter),
            instruments=check_items(self.instruments, "instruments", Instrument),
            noise=check_mapping(self.noise, "noise"),
        )
        check_distinct((*self.controls, *self.parameter_names), "the controls and parameters")
        check_distinct((*dae.variables, *self.parameter_names), "the variables and parameters")
        check_distinct((sensor.name for sensor in self.instruments), "the instruments")
        check_names(self.noise, dict.fromkeys((*dae.states, *dae.coordinates)), "state in noise")
        for name, std in self.noise.items():
            check_number(std, f"noise of {name}", least=0)
            if dae.stand_ins.get(name) in self.noise:
                raise InputError(f"noise names both {name} and its stand-in {dae.stand_ins[name]}; give it once")

    def check_equations(self) -> None:
        """Raise `InputError` unless the DAE gets all its inputs and has every output that an instrument reads.

        This traces the equations, so it is left to the `Problem` that the model goes into.
        """
        if self.bind is _by_name:
            calibration = [f"{sensor.name}.{key}" for sensor in self.instruments for key in ("gain", "offset")]
            check_names(self.parameter_names, (*self.dae.inputs, *calibration), "parameter")
        self._trace_inputs()
        for sensor in self.instruments:
            check_names(sensor.outputs, self.integrator.output_names, f"output for the instrument {sensor.name}:")
        y = np.array([[self.dae.algebraics.get(name) or 1.0 for name in self.dae.variables]])
        for (state, name), gain in self.state_gains(y, np.ones((1, len(self.controls))), self.nominal[None]).items():
            if name in self.controls and abs(gain[0]) > 1e-12:
                raise InputError(f"{self.dae.stand_ins[state]} cannot stand in for {state}: it jumps when {name} does")

    @property
    def integrator(self) -> Integrator:
        return get_integrator(self.dae)

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @cached_property
    def nominal(self) -> Array:
        return np.array([parameter.value for parameter in self.parameters])

    @cached_property
    def point_names(self) -> tuple[str, ...]:
        return self.dae.coordinates + self.parameter_names

    @cached_property
    def logarithmic(self) -> Array:
        """Which entries of a point are logarithms."""
        return np.array(
            [name in self.dae.positive for name in self.dae.coordinates] + [p.positive for p in self.parameters]
        )

    @cached_property
    def positive_outputs(self) -> Array:
        return np.array([name in self.dae.positive for name in self.integrator.output_names], dtype=bool)

    @cached_property
    def has_averages(self) -> bool:
        return any(sensor.averaged for sensor in self.instruments)

    @cached_property
    def process_noise_std(self) -> Array:
        """The random walk of each entry of a point after one day."""
        pairs = zip(self.dae.states, self.dae.coordinates, strict=True)
        walks = [self.noise.get(coordinate, self.noise.get(state, 0.0)) for state, coordinate in pairs]
        return np.array(walks + [parameter.drift for parameter in self.parameters], dtype=float)

    def state_gains(self, y: Array, controls: Array, parameters: Array) -> dict[tuple[str, str], Array]:
        """Give the derivatives of the states that have stand-ins by a point's entries and the controls, at some rows.

        Process noise moves a point. A state that is no entry of it then moves as the algebraic equations demand.

        Returns:
            For each state and each name on which it depends, a (rows,) array. What is positive counts as a logarithm.
        """
        if not self.dae.stand_ins:
            return {}
        keys, function = self._state_gains
        return dict(zip(keys, call(function, y, controls, parameters).T, strict=True))

    def draw_parameters(self, normals: Array) -> Array:
        """Rows of parameters from their priors, given rows of standard normals."""
        spread = normals * [parameter.std for parameter in self.parameters]
        return apply_shift(self.nominal, spread, self.logarithmic[len(self.dae.states) :])

    def inputs(self, controls: Array, parameters: Array) -> Array:
        """(..., inputs) from (..., controls) and (..., parameters), whose leading axes broadcast."""
        if controls.shape[-1] < len(self.controls):
            rest = np.broadcast_to(self.default_controls, (*controls.shape[:-1], len(self.default_controls)))
            controls = np.concatenate([controls, rest], axis=-1)
        if controls.ndim == parameters.ndim == 2 and len(controls) == len(parameters):
            return self._bind(controls, parameters)
        shape = np.broadcast_shapes(controls.shape[:-1], parameters.shape[:-1])
        rows = (np.broadcast_to(a, (*shape, a.shape[-1])).reshape(math.prod(shape), -1) for a in (controls, parameters))
        return self._bind(*rows).reshape(*shape, len(self.dae.inputs))

    @property
    def idle_controls(self) -> Array:
        """The controls when nothing is fed."""
        return np.append(np.zeros(len(self.controls) - len(self.default_controls)), self.default_controls)

    def encode(self, y: Array, parameters: Array) -> Array:
        """Points from rows of the DAE's variables and of parameters."""
        values = np.hstack([y[:, self._coordinates], parameters])
        return np.log(values, out=values, where=self.logarithmic)

    def to_physical(self, points: Array) -> Array:
        """Points with their logarithms undone."""
        return np.exp(points, out=points.copy(), where=self.logarithmic)

    def decode(self, points: Array, controls: Array, y_guess: Array | None = None) -> tuple[Array, Array]:
        """The DAE's variables and the parameters at `points`. A row of variables `near` them speeds this up."""
        values = self.to_physical(points)
        y, parameters = np.empty((len(points), len(self.dae.variables))), values[:, len(self.dae.states) :]
        y[:] = [self.dae.algebraics.get(name, 1.0) for name in self.dae.variables] if y_guess is None else y_guess
        y[:, self._coordinates] = values[:, : len(self.dae.states)]
        return self.integrator.solve_algebraic(y, self.inputs(controls, parameters)), parameters

    def read(self, outputs: Array, parameters: Array) -> Array:
        """(rows, instruments): what each would show for rows of outputs and parameters."""
        named = dict(zip(self.integrator.output_names, outputs.T, strict=True))
        values = dict(zip(self.parameter_names, parameters.T, strict=True))
        return np.array([sensor.read(named, values) for sensor in self.instruments]).reshape(-1, len(outputs)).T

    def instrument_std(self, sensors: Array, levels: Array) -> Array:
        """The standard deviation of readings by the instruments at the positions `sensors`."""
        return _noise(self._errors[0, sensors], self._errors[1, sensors], levels)

    def reading_std(self, readings: Readings, levels: Array) -> Array:
        """The standard deviation of each of some readings about its true level."""
        return readings.combine_std(self.instrument_std(readings.sensor, levels))

    @cached_property
    def _errors(self) -> Array:
        return np.array([[s.std for s in self.instruments], [s.rel_std for s in self.instruments]])

    @cached_property
    def _coordinates(self) -> list[int]:
        return [self.dae.variables.index(name) for name in self.dae.coordinates]

    @cached_property
    def _bind(self) -> Callable[[Array, Array], Array]:
        if self.untraced:
            return self._bind_untraced
        *given, inputs = self._trace_inputs()
        return compile_when_busy(ca.Function("bind", given, [inputs]))

    def _trace_inputs(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """Give symbols for the controls and the parameters, and the DAE's inputs in terms of them."""
        controls = ca.SX.sym("control", len(self.controls))
        parameters = ca.SX.sym("parameter", len(self.parameters))
        try:
            bound = self._bound(ca.vertsplit(controls), ca.vertsplit(parameters))
        except KeyError as error:
            hint = suggest(str(error.args[0]), (*self.controls, *self.parameter_names))
            raise InputError(f"the model needs {error}, which no control, parameter or bind gives; {hint}") from None
        return controls, parameters, ca.densify(ca.vertcat(ca.SX(0, 1), *bound))

    @cached_property
    def _state_gains(self) -> tuple[list[tuple[str, str]], ca.Function]:
        """The keys and values of `state_gains`, by the implicit function theorem."""
        dae, y = self.dae, ca.SX.sym("y", len(self.dae.variables))
        controls, parameters, inputs = self._trace_inputs()
        named = dict(zip(dae.variables + dae.inputs, ca.vertsplit(ca.vertcat(y, inputs)), strict=True))
        equations = dae.equations(named, casadi_ops())
        residuals = ca.vertcat(*(equations.residuals[name] for name in dae.algebraics))
        implied = [name for name in dae.variables if name not in dae.coordinates]
        given, names = ca.vertcat(y[self._coordinates], parameters, controls), self.point_names + self.controls
        logarithmic = np.pad(self.logarithmic, (0, len(self.controls)))
        by_implied = ca.jacobian(residuals, ca.vertcat(*(named[name] for name in implied)))
        slopes = -ca.inv(by_implied) @ ca.jacobian(residuals, given)
        gains = {}
        for i, j in zip(*slopes.sparsity().get_triplet(), strict=True):
            if (state := implied[i]) in dae.stand_ins:
                gain = slopes[i, j] * given[j] if logarithmic[j] else slopes[i, j]
                gains[state, names[j]] = gain / named[state] if state in dae.positive else gain
        return list(gains), ca.Function("gains", [y, controls, parameters], [ca.vertcat(ca.SX(0, 1), *gains.values())])

    def _bind_untraced(self, controls: Array, parameters: Array) -> Array:
        inputs = np.empty((len(controls), len(self.dae.inputs)))
        for column, own in zip(inputs.T, self._bound(controls.T, parameters.T), strict=True):
            column[:] = own
        return inputs

    def _bound(self, controls: Iterable[Scalar], parameters: Iterable[Scalar]) -> list[Scalar]:
        named = (
            dict(zip(self.controls, controls, strict=True)),
            dict(zip(self.parameter_names, parameters, strict=True)),
        )
        inputs = self.bind(*named)
        return [inputs[name] for name in self.dae.inputs]
