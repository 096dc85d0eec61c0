"""The model as estimators see it: a DAE, what drives it, what is unknown in it, and how it is observed."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import casadi as ca
import numpy as np

from adm1opt.arguments import (
    check_distinct,
    check_function,
    check_items,
    check_mapping,
    check_number,
    check_type,
)
from adm1opt.arrays import Array, Bool, Float, Int
from adm1opt.dae.data import Readings
from adm1opt.dae.equations import Dae, ExplicitForm, Scalar, Values
from adm1opt.errors import InputError, check_names, suggest_name
from adm1opt.inference.derivatives import PointDerivatives
from adm1opt.inference.instrument import WANDERS, Instrument, combine_noise
from adm1opt.inference.layout import Layout, Moments, Trajectory, Uncertainty, apply_log, apply_shift, undo_log
from adm1opt.inference.noise import Noise, NoisePolicy
from adm1opt.inference.parameter import Parameter
from adm1opt.integrate.integrator import Inputs, Integrator, RowFunction, Variables, get_integrator
from adm1opt.integrate.kernel import call, compile_when_busy

Points = Float[Array, "*rows point"]
Controls = Float[Array, "*rows controls"]
Parameters = Float[Array, "*rows parameters"]

_CONTRADICTION_SIGMAS = 5.0  # Two readings of one output that differ by more cannot both be right.


def _bind_by_name(controls: Values, parameters: Values) -> Values:
    return {**controls, **parameters}


@dataclass(frozen=True, eq=False)
class Model:
    """A DAE with its controls, its unknown parameters, its instruments and its process noise.

    Estimators work on the augmented state, or *point*: the DAE's coordinates, and then the parameters, each as a
    logarithm if it is positive. `point_names` lists its entries.

    Attributes:
        dae: the equations.
        controls: the names of the inputs that a `Schedule` gives.
        parameters: the unknown constants.
        instruments: the sensors. Readings refer to them by position.
        bind: a function that gives the DAE's inputs from the controls and the parameters by name, in plain arithmetic.
            By default each control and parameter is the input of its name.
        noise: for each of the DAE's coordinates, the standard deviation of its random walk after one day. It is
            relative for a positive one. A state that has a stand-in shares its noise, under either name.
        noise_policy: how far estimators may doubt that noise and the readings. By default they take both as stated.
        alarm, alarm_limit: an output, and the value in its unit whose exceedance is reported as `alarm_probability`.
            A plant's model leaves that value to the estimator's `limit`. Of several outputs `UNIT.NAME`, each gets a
            `UNIT.alarm_probability`, and `alarm_probability` is the highest.
        explicit: a closed-form solution of the algebraic equations, if there is one.
        default_controls: the values of the last controls, for rows that give only the others.
        untraced: whether `bind` is called directly, because it is needed too seldom to pay for tracing it.
        subgrid: states, outputs and controls that swing faster than a mesh can follow, and on which no other state
            depends. Collocation does not shorten its elements for them, but corrects for what it misses.

    Raises:
        InputError: if a name is given twice, or `noise` names no state.

    Example:
        >>> def tank(v, ops):
        ...     return ao.Equations(rates={"c": v["feed"] - v["k"] * v["c"]}, outputs={"c": v["c"]})
        >>> dae = ao.Dae(("c",), ("feed", "k"), tank)
        >>> model = ao.Model(dae, ["feed"], [ao.Parameter("k", 0.3, std=1)], [ao.Instrument("probe", "c", std=0.02)])
        >>> model.point_names
        ('c', 'k')
    """

    dae: Dae
    controls: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    instruments: tuple[Instrument, ...] = ()
    bind: Callable[[Values, Values], Values] = _bind_by_name
    noise: Mapping[str, float] = field(default_factory=dict)
    noise_policy: NoisePolicy = field(default_factory=NoisePolicy)
    alarm: str | tuple[str, ...] | None = None
    alarm_limit: float | None = None
    explicit: ExplicitForm | None = None
    default_controls: tuple[float, ...] = ()
    untraced: bool = False
    subgrid: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        dae = check_type(self.dae, "dae", Dae)
        check_function(self.bind, "bind")
        check_type(self.noise_policy, "noise_policy", NoisePolicy)
        if self.alarm_limit is not None:
            for name in self.alarms or [None]:
                check_type(name, "alarm, the output that alarm_limit is about,", str)
                check_number(self.alarm_limit, "alarm_limit", above=0 if name in dae.positive else None)
        vars(self).update(
            controls=check_items(self.controls, "controls", str),
            parameters=check_items(self.parameters, "parameters", Parameter),
            instruments=check_items(self.instruments, "instruments", Instrument),
            noise=check_mapping(self.noise, "noise"),
        )
        check_distinct((*self.controls, *self.parameter_names), "the controls and parameters")
        check_distinct((*dae.variables, *self.parameter_names), "the variables and parameters")
        check_distinct(self.instrument_names, "the instruments")
        check_names(self.noise, dict.fromkeys((*dae.states, *dae.coordinates)), "state in noise")
        for cause in self.noise_policy.causes:
            check_names([cause.entry, *dict(cause.unsettles)], self.point_names, f"entry of the cause {cause.name}:")
        check_names(self.noise_policy.trusted, self.instrument_names, "instrument in the noise policy's trusted")
        check_names(self._named_by_others, self.parameter_names, "parameter, as a trend or a shared gain:")
        for name, std in self.noise.items():
            check_number(std, f"noise of {name}", least=0)
            if dae.stand_ins.get(name) in self.noise:
                raise InputError(f"noise names both {name} and its stand-in {dae.stand_ins[name]}; give it once")

    def check_equations(self) -> None:
        """Raise `InputError` unless the DAE gets all its inputs and has every output that is asked of it.

        This traces the equations, so it is left to the `Problem` that the model goes into.
        """
        if self.bind is _bind_by_name:
            calibration = [f"{name}.{key}" for name in self.instrument_names for key in ("gain", "offset", *WANDERS)]
            check_names(self.parameter_names, (*self.dae.inputs, *calibration, *self._named_by_others), "parameter")
        self._trace_inputs()
        for sensor in self.instruments:
            check_names([sensor.output], self.output_names, f"output for the instrument {sensor.name}:")
        check_names(self.alarms, self.output_names, "output for the alarm:")
        y = np.array([[self.dae.algebraics.get(name) or 1.0 for name in self.dae.variables]])
        for (state, name), gain in self.state_gains(y, np.ones((1, len(self.controls))), self.nominal[None]).items():
            if name in self.controls and abs(gain[0]) > 1e-12:
                raise InputError(f"{self.dae.stand_ins[state]} cannot stand in for {state}: it jumps when {name} does")

    @property
    def integrator(self) -> Integrator:
        """The DAE's compiled functions."""
        return get_integrator(self.dae)

    @property
    def alarms(self) -> tuple[str, ...]:
        """The outputs that alarms are about."""
        return self.alarm if isinstance(self.alarm, tuple) else () if self.alarm is None else (self.alarm,)

    @property
    def resolved_controls(self) -> list[str]:
        """The controls that a mesh has to follow."""
        return [name for name in self.controls if name not in self.subgrid]

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the DAE's outputs."""
        return self.integrator.output_names

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return tuple(parameter.name for parameter in self.parameters)

    @cached_property
    def instrument_names(self) -> tuple[str, ...]:
        """The names of the instruments."""
        return tuple(sensor.name for sensor in self.instruments)

    @cached_property
    def point_names(self) -> tuple[str, ...]:
        """The names of the entries of the augmented state, which a `Problem`'s prior is about."""
        return self.dae.coordinates + self.parameter_names

    @cached_property
    def layout(self) -> Layout:
        """Where each quantity lies in a belief."""
        parts = (self.dae.states, self.parameters, self.controls, self.output_names, self.instruments)
        return Layout.from_sizes(*map(len, parts))

    @cached_property
    def nominal(self) -> Float[Array, "parameters"]:
        """The parameters' values before any reading."""
        return np.array([parameter.value for parameter in self.parameters])

    @cached_property
    def logarithmic(self) -> Bool[Array, "point"]:
        """Which entries of a point are logarithms."""
        coordinates = [name in self.dae.positive for name in self.dae.coordinates]
        return np.array(coordinates + [parameter.positive for parameter in self.parameters])

    @cached_property
    def positive_variables(self) -> Bool[Array, "variables"]:
        """Which of the DAE's variables are positive."""
        return np.array([name in self.dae.positive for name in self.dae.variables])

    @cached_property
    def positive_outputs(self) -> Bool[Array, "outputs"]:
        """Which outputs are positive."""
        return np.array([name in self.dae.positive for name in self.output_names], dtype=bool)

    @cached_property
    def has_averages(self) -> bool:
        """Whether any instrument may give means over a period."""
        return any(sensor.averaged for sensor in self.instruments)

    @cached_property
    def process_noise_std(self) -> Float[Array, "point"]:
        """Each entry's random walk after one day, as it is stated."""
        pairs = zip(self.dae.states, self.dae.coordinates, strict=True)
        stated = [self.noise.get(coordinate, self.noise.get(state, 0.0)) for state, coordinate in pairs]
        return np.array(stated + [parameter.drift for parameter in self.parameters])

    @cached_property
    def stated_noise(self) -> Noise:
        """The noise of the process and of the instruments, as it is stated."""
        return Noise(self.process_noise_std, np.ones(len(self.instruments)))

    @cached_property
    def cause_entries(self) -> Int[Array, "causes"]:
        """The position in the point of each cause's entry."""
        return np.array([self.point_names.index(cause.entry) for cause in self.noise_policy.causes], dtype=int)

    @cached_property
    def moving_parameters(self) -> Bool[Array, "parameters"]:
        """Which parameters may change within a day: those that move by themselves, their trends, and disturbances."""
        trends = {parameter.trend for parameter in self.parameters}
        moving = [p.memory < math.inf or bool(p.trend) or p.name in trends or not p.listed for p in self.parameters]
        return np.array(moving, dtype=bool)

    @cached_property
    def outlier_chances(self) -> Float[Array, "instruments"]:
        """For each instrument, the chance that a reading is an outlier."""
        policy = self.noise_policy
        return np.array([policy.outliers * (s.logged and s.name not in policy.trusted) for s in self.instruments])

    @property
    def idle_controls(self) -> Float[Array, "controls"]:
        """The controls when each is at its default or, if it has none, at zero."""
        return np.append(np.zeros(len(self.controls) - len(self.default_controls)), self.default_controls)

    def advance_parameters(self, theta: Scalar, days: Scalar) -> dict[int, Scalar]:
        """Return, by position, those parameters that move by themselves, after so many days.

        `theta` has all parameters as a point has them. This is plain arithmetic.
        """
        advanced = {}
        for i, parameter in enumerate(self.parameters):
            if parameter.memory < math.inf:
                rest = math.log(parameter.value) if parameter.positive else parameter.value
                advanced[i] = rest + (theta[i] - rest) * math.e ** (-days / parameter.memory)
            if parameter.trend:
                advanced[i] = advanced.get(i, theta[i]) + days * theta[self.parameter_names.index(parameter.trend)]
        return advanced

    def draw_parameters(self, normals: Parameters) -> Parameters:
        """Turn standard normal numbers into draws from the parameters' priors."""
        shift = normals * [parameter.std for parameter in self.parameters]
        return apply_shift(self.nominal, shift, self.logarithmic[self.layout.parameters])

    def inputs(self, controls: Controls, parameters: Parameters) -> Float[Array, "*rows inputs"]:
        """Return the DAE's inputs. The leading axes of the controls and parameters are broadcast."""
        if lacking := len(self.controls) - controls.shape[-1]:
            rest = np.broadcast_to(self.default_controls[-lacking:], (*controls.shape[:-1], lacking))
            controls = np.concatenate([controls, rest], axis=-1)
        if controls.ndim == parameters.ndim == 2 and len(controls) == len(parameters):
            return self._bind(controls, parameters)
        shape = np.broadcast_shapes(controls.shape[:-1], parameters.shape[:-1])
        rows = (np.broadcast_to(a, (*shape, a.shape[-1])).reshape(math.prod(shape), -1) for a in (controls, parameters))
        return self._bind(*rows).reshape(*shape, len(self.dae.inputs))

    def encode(self, y: Variables, parameters: Parameters) -> Points:
        """Return the points for rows of the DAE's variables and of parameters."""
        return apply_log(np.hstack([y[:, self._coordinates], parameters]), self.logarithmic)

    def decode(self, points: Points, controls: Controls, y_guess: Scalar = None) -> tuple[Variables, Parameters]:
        """Return the DAE's variables and the parameters at some points. A guess of the variables speeds this up."""
        values = self.to_physical(points)
        parameters = values[:, self.layout.parameters]
        y = np.empty((len(points), len(self.dae.variables)))
        y[:] = [self.dae.algebraics.get(name, 1.0) for name in self.dae.variables] if y_guess is None else y_guess
        y[:, self._coordinates] = values[:, self.layout.states]
        return self.integrator.solve_algebraic(y, self.inputs(controls, parameters)), parameters

    def to_physical(self, points: Points) -> Points:
        """Return points with their logarithms undone."""
        return undo_log(points, self.logarithmic)

    def get_parameters(self, points: Points) -> Parameters:
        """Return the parameters of some points, in their own units."""
        return self.to_physical(points)[..., self.layout.parameters]

    def read(self, outputs: Float[Array, "rows outputs"], parameters: Parameters) -> Float[Array, "rows instruments"]:
        """Return what each instrument would read without noise."""
        named = dict(zip(self.output_names, outputs.T, strict=True))
        values = dict(zip(self.parameter_names, parameters.T, strict=True))
        return np.array([sensor.read(named, values) for sensor in self.instruments]).reshape(-1, len(outputs)).T

    def instrument_std(self, sensors: Int[Array, "n"], levels: Float[Array, "n"]) -> Float[Array, "n"]:
        """Return the noise of the instruments at the positions `sensors`, about some true levels."""
        return combine_noise(self._stated_errors[0, sensors], self._stated_errors[1, sensors], levels)

    def reading_std(self, readings: Readings, levels: Float[Array, "n"]) -> Float[Array, "n"]:
        """Return the noise of some readings about their true levels."""
        return readings.combine_std(self.instrument_std(readings.sensor, levels))

    def get_reading_errors(self, readings: Readings) -> tuple[Float[Array, "n"], Float[Array, "n"]]:
        """Return the absolute and the relative part of some readings' noise."""
        std, rel_std = self._stated_errors[:, readings.sensor]
        return readings.combine_std(std), readings.scale * rel_std

    def get_outlier_chances(self, readings: Readings) -> Float[Array, "n"]:
        """Return the chance that each of a step's readings is an outlier. Two that contradict are not trusted."""
        chances = self.outlier_chances[readings.sensor]
        if chances.all():
            return chances
        sensors = [self.instruments[j] for j in readings.sensor]
        outputs = np.array([sensor.output for sensor in sensors])
        read = [readings.value - [sensor.offset for sensor in sensors], self.reading_std(readings, readings.value)]
        values, std = np.divide(read, [sensor.gain * sensor.scale for sensor in sensors])
        apart = np.abs(values[:, None] - values) > _CONTRADICTION_SIGMAS * np.hypot(std[:, None], std)
        return np.where((apart & (outputs[:, None] == outputs)).any(axis=1), self.noise_policy.outliers, chances)

    def stack_moments(self, path: Sequence[Moments]) -> tuple[Trajectory, Uncertainty]:
        """Join the moments at every time of a grid. Of the first, only the point counts."""
        layout = self.layout
        means = np.array([moments.mean for moments in path[1:]])
        std = np.sqrt(np.array([moments.variance for moments in path[1:]]).clip(min=0))
        points = np.vstack([path[0].mean[layout.point], means[:, layout.point]])
        return (
            Trajectory(points, means[:, layout.errors], undo_log(means[:, layout.outputs], self.positive_outputs)),
            Uncertainty(np.array([m.covariance for m in path]), std[:, layout.errors], std[:, layout.outputs]),
        )

    def output_jacobian(self, y: Variables, controls: Controls, parameters: Parameters) -> Float[Array, "rows _ point"]:
        """Return the derivatives of the outputs, and then of the parameters, by the entries of the point."""
        return call(self._derivatives.of_outputs, y, controls, parameters).reshape(len(y), -1, len(self.point_names))

    def state_gains(
        self, y: Variables, controls: Controls, parameters: Parameters
    ) -> dict[tuple[str, str], Float[Array, "rows"]]:
        """Return the derivatives of the states that have stand-ins by the point's entries and the controls.

        Process noise moves the point. A state that is no entry of it then moves as the algebraic equations demand.
        The result has a key for each such state and each name on which it depends. What is positive is a logarithm.
        """
        if not self.dae.stand_ins:
            return {}
        keys, function = self._derivatives.of_states
        return dict(zip(keys, call(function, y, controls, parameters).T, strict=True))

    @property
    def _named_by_others(self) -> list[str]:
        named = (*(parameter.trend for parameter in self.parameters), *(sensor.shared for sensor in self.instruments))
        return [name for name in named if name]

    @cached_property
    def _stated_errors(self) -> Float[Array, "2 instruments"]:
        return np.array([[s.std for s in self.instruments], [s.rel_std for s in self.instruments]])

    @cached_property
    def _coordinates(self) -> list[int]:
        return [self.dae.variables.index(name) for name in self.dae.coordinates]

    @cached_property
    def _bind(self) -> RowFunction:
        if self.untraced:
            return self._bind_untraced
        *arguments, inputs = self._trace_inputs()
        return compile_when_busy(ca.Function("bind", arguments, [inputs]))

    def _bind_untraced(self, controls: Controls, parameters: Parameters) -> Inputs:
        inputs = np.empty((len(controls), len(self.dae.inputs)))
        for column, values in zip(inputs.T, self._bind_columns(controls.T, parameters.T), strict=True):
            column[:] = values
        return inputs

    def _bind_columns(self, controls: Iterable[Scalar], parameters: Iterable[Scalar]) -> list[Scalar]:
        named = dict(zip(self.parameter_names, parameters, strict=True))
        inputs = self.bind(dict(zip(self.controls, controls, strict=True)), named)
        return [inputs[name] for name in self.dae.inputs]

    def _trace_inputs(self) -> tuple[ca.SX, ca.SX, ca.SX]:
        """Return symbols for the controls and the parameters, and the DAE's inputs in terms of them."""
        controls = ca.SX.sym("control", len(self.controls))
        parameters = ca.SX.sym("parameter", len(self.parameters))
        try:
            inputs = self._bind_columns(ca.vertsplit(controls), ca.vertsplit(parameters))
        except KeyError as error:
            hint = suggest_name(str(error.args[0]), (*self.controls, *self.parameter_names))
            raise InputError(f"the model needs {error}, which no control, parameter or bind gives; {hint}") from None
        return controls, parameters, ca.densify(ca.vertcat(ca.SX(0, 1), *inputs))

    @cached_property
    def _derivatives(self) -> PointDerivatives:
        return PointDerivatives(self.dae, self._trace_inputs, self.point_names, self.controls, tuple(self.logarithmic))
