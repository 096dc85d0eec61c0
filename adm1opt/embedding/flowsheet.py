"""IDAES unit models: a plant's substrates as one stream, and its digester.

For the framework, see Lee et al. (2021, The IDAES process modeling framework and model library, J. Adv. Manuf.
Process. 3).
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyomo.environ as pyo
from idaes.core import UnitModelBlockData
from idaes.core.initialization import ModularInitializerBase
from idaes.core.util.config import is_physical_parameter_block
from idaes.core.util.tables import create_stream_table_dataframe
from pyomo.common.config import ConfigValue
from pyomo.network import Port

import adm1opt.nlp.factory  # noqa: F401  This registers the solver, so that whoever has a flowsheet can solve it.
from adm1opt.adm1da.analyses import VOLATILE_SHARE
from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.adm1da.quantities import get_unit
from adm1opt.adm1da.species import GAS_FLOWS, OUTPUTS, TOTALS
from adm1opt.arrays import Array, Float
from adm1opt.dae.equations import Scalar, Values
from adm1opt.dae.names import select_unit
from adm1opt.digester.model import build_model, variables_at
from adm1opt.embedding.properties import COMPONENTS, FLOW_UNIT, SlurryPropertiesData, declare_public_block
from adm1opt.embedding.snapshot import Snapshot
from adm1opt.embedding.tank import add_tank, build_tank_model, load_tank
from adm1opt.errors import InputError, SolverError
from adm1opt.integrate.integrator import Inputs, get_rtol
from adm1opt.nlp.components import add_derivatives
from adm1opt.plant.plant import Plant
from adm1opt.schema.documents import prefix_errors

if TYPE_CHECKING:  # IDAES's decorator makes these.
    DigesterUnit: Any
    FeedUnit: Any

_Entry = Callable[[str, float], Scalar]  # It takes the name of a stream's quantity, and a time.

_STREAM = ("flow", *COMPONENTS)
_SETTLING_DAYS = 10.0 ** np.arange(7)  # The intervals over which a tank is simulated until it is steady.
_TRACK_ASH = {"ash": "feeds"}  # Streams carry their ash, so a tank has it as a state, whatever its plant file says.
_TANK_TABLES = ("digester", "parameters", "learned")  # The tables of a plant file that describe the tank itself.


class _SimulationInitializer(ModularInitializerBase):
    """Serves IDAES's newer interface. The values come from the simulator, and the flowsheet's solve refines them."""

    def initialize(
        self,
        model: Any,
        initial_guesses: Mapping[str, Any] | None = None,
        json_file: str | None = None,
        *,
        state_args: Mapping[str, Any] | None = None,
        **ignored: Any,
    ) -> None:
        """Load the guesses, and then initialise a unit as its own `initialize` does."""
        self.load_initial_guesses(model, initial_guesses, json_file)
        model.initialize_build(state_args)


class _FlowsheetUnit(UnitModelBlockData):
    """What the two units share: their options, and ports whose variables equal expressions."""

    CONFIG = UnitModelBlockData.CONFIG()
    CONFIG.declare("property_package", ConfigValue(domain=is_physical_parameter_block, description="SlurryProperties"))
    CONFIG.declare("plant", ConfigValue(description="a Plant; or an estimate or a Snapshot, which bring their own"))
    CONFIG.declare("tank", ConfigValue(description="the name of a tank, if the plant has several"))
    default_initializer = _SimulationInitializer

    def build(self) -> None:
        """Check the options, and build the plant's model. IDAES calls this."""
        super().build()
        if not isinstance(self.config.property_package, SlurryPropertiesData) or self.config.plant is None:
            raise InputError(f"{self.name} needs a plant, and SlurryProperties as its property_package")
        snapshot = None if isinstance(self.config.plant, Plant) else Snapshot.of(self.config.plant)
        plant = snapshot.plant if snapshot else self.config.plant.without_conditions()
        with prefix_errors(self.name):
            tank = plant.find_tank(self.config.tank, "tank")
        self._is_fed = bool(plant.list_feeds(tank))
        self._plant = plant.isolate_tank(tank)
        self._snapshot = snapshot and Snapshot(
            self._plant, select_unit(tank, snapshot.state), {name: snapshot.feed[name] for name in self._plant.feeds}
        )
        # A stream does not say what was fed before, so a unit has no VS reduction.
        unknown = {name: None for name, sensor in self._plant.sensors.items() if sensor.measures == "VS_reduction"}
        self._model = build_tank_model(self._plant.updated(digester=_TRACK_ASH, sensors=unknown))

    def _add_stream(self, port: str) -> _Entry:
        """Add a port with its state block `PORT_state`, and return a function that gives its variables."""
        stream = self.config.property_package.build_state_block(self.flowsheet().time)
        self.add_component(f"{port}_state", stream)
        self.add_port(port, stream)
        return lambda name, time: stream[time].flow_vol if name == "flow" else stream[time].concentration(name)

    def _equate(self, names: Iterable[str], variable: _Entry, value: _Entry) -> Any:
        """Return constraints that a port's variables equal some values, which have no Pyomo units."""

        def rule(b: Any, time: float, name: str) -> Any:
            if b is not self:  # A clone's rules still refer to the original's variables.
                raise InputError(f"{b.name} is a copy, and cannot be discretised; discretise first, and then clone")
            return variable(name, time) == value(name, time) * variable(name, time).get_units()

        return pyo.Constraint(self.flowsheet().time, names, rule=rule)

    def _initialise_ports(self) -> None:
        """Check that the arcs cover all times, and set each port's free variables to the values that they equal."""
        for arc in (arc for port in self.component_objects(Port) for arc in port.arcs()):
            constraints = arc.expanded_block.component_objects(pyo.Constraint) if arc.expanded_block else ()
            if any(len(rows) % len(self.flowsheet().time) or len(rows) < len(rows.index_set()) for rows in constraints):
                raise InputError(f"{arc.name} misses some times: discretise first, and then expand the arcs")
        for row in self.component_data_objects(pyo.Constraint, descend_into=False):
            variable, value = row.expr.args
            if not variable.fixed:
                variable.set_value(pyo.value(value))

    def _get_stream_table_contents(self, time_point: float = 0) -> Any:
        ports = {port.local_name: port for port in self.component_objects(Port) if port.local_name != "gas"}
        return create_stream_table_dataframe(ports, time_point=time_point)


@declare_public_block("FeedUnit")
class FeedUnitData(_FlowsheetUnit):
    """An IDAES unit that mixes a plant's substrates into one stream.

    Args:
        property_package: the flowsheet's `SlurryProperties`.
        plant: a `Plant`, an estimate or a `Snapshot`.
        tank: in a plant that has several, the one whose feeds it mixes.

    Attributes:
        rate: `rate[time, feed]` in each feed's own unit, per day for an amount. It starts fixed, at the snapshot's
            rates or else at the plant's `usual` ones.
        outlet: the port of the mixture.

    Raises:
        InputError: if it lacks a `plant`, or its `property_package` is no `SlurryProperties`.
    """

    def build(self) -> None:
        """Add the rates, the outlet and the constraints between them. IDAES calls this."""
        super().build()
        feeds = self._plant.feeds
        if not self._is_fed:
            raise InputError(f"{self.name}: no feed goes into the tank {self.config.tank}")
        outlet = self._add_stream("outlet")
        usual = self._snapshot.feed if self._snapshot else {name: feed.usual or 0.0 for name, feed in feeds.items()}
        self.rate = pyo.Var(self.flowsheet().time, list(feeds), bounds=(0, None), initialize=lambda b, t, n: usual[n])

        @cache
        def get_inputs(time: float) -> Values:
            self.rate[time, :].fix()  # This is done here so that it covers the times that discretising adds.
            return self._model.bind({name: self.rate[time, name] * feed.to_model for name, feed in feeds.items()}, {})

        def get_mixture(name: str, time: float) -> Scalar:
            inputs = get_inputs(time)
            return inputs["q"] if name == "flow" else inputs[f"in_{name}"] / (inputs["q"] + 1e-12)

        self.mixing = self._equate(_STREAM, outlet, get_mixture)

    def initialize_build(self, *ignored: Any, **unused: Any) -> None:
        """Work out the outlet from the rates. The unit has no inlet, so `state_args` has nothing to set.

        Raises:
            InputError: if the arcs were expanded before the flowsheet was discretised.
        """
        self._initialise_ports()


@declare_public_block("DigesterUnit")
class DigesterUnitData(_FlowsheetUnit):
    """An IDAES unit with ADM1da's equations.

    In a dynamic flowsheet it starts from the snapshot's state or, given only a plant, from a steady one. `initialize`
    fixes that start. `docs/embedding.md` has an example.

    Args:
        property_package, plant, tank: as for `FeedUnit`. The plant's own feeds are not used.

    Attributes:
        inlet, digestate: the ports of the liquid. One unit's digestate can be the next one's inlet.
        gas: a port with `Q_gas`, `Q_ch4` and `Q_co2`, in m³/d.
        output: `output[name, time]` is any state or output, in the units of `docs/model.md`.

    Raises:
        InputError: if it lacks a `plant`, or its `property_package` is no `SlurryProperties`.
    """

    def build(self) -> None:
        """Add the tank, the ports and the constraints between them. IDAES calls this."""
        super().build()
        times = self.flowsheet().time
        digester = self._plant.first_tank
        tank = self.tank = pyo.Block()
        self._add_stream("inlet")
        digestate = self._add_stream("digestate")
        if self.config.dynamic:
            self._days_per_unit = pyo.units.convert_value(1.0, self.flowsheet().time_units, pyo.units.day)
            add_derivatives(tank, self._model.dae, times)
            equations = add_tank(tank, self._model, times, self._get_inputs, lambda _: self._days_per_unit)
            for variable in (tank.v, tank.x):
                variable[:, times.first()].fix()
            for constraint in (tank.balance, tank.algebraic, tank.x_from_v):
                constraint[:, times.first()].deactivate()
        else:
            equations = add_tank(tank, self._model, times, self._get_inputs)

        def get_output(b: Any, name: str, time: float) -> Scalar:
            if name == "TS" and digester.ash == "fixed":
                return tank.output["VS", time] / VOLATILE_SHARE
            return tank.output[name, time]

        def get_outflow(name: str, time: float) -> Scalar:
            if name != "flow":
                return tank.output[name, time]
            equations(time)  # This makes the terms at that time, among them the dilution rate.
            return tank.term["D", time] * digester.liquid_volume_m3

        self.output = pyo.Expression(self._model.output_names, times, rule=get_output)
        self.gas_flow = pyo.Var(times, GAS_FLOWS, initialize=1.0, units=FLOW_UNIT)
        self.gas = Port()
        for name in GAS_FLOWS:
            self.gas.add(pyo.Reference(self.gas_flow[:, name]), name)
        self.draining = self._equate(_STREAM, digestate, get_outflow)
        self.venting = self._equate(GAS_FLOWS, lambda name, time: self.gas_flow[time, name], get_outflow)

    def initialize_build(self, state_args: Mapping[str, Any] | None = None, *ignored: Any, **unused: Any) -> None:
        """Simulate the digester under its inlet, and scale the unit by the result. This needs no solver.

        Args:
            state_args: as elsewhere in IDAES, values for those of the inlet's variables that are not fixed.

        Raises:
            InputError: if `state_args` is wrong, or the arcs were expanded before the flowsheet was discretised.
            SolverError: if the digester cannot be simulated under its inlet.
        """
        self.inlet_state.initialize(state_args)
        times = self.flowsheet().time
        inputs = [self._get_inputs(time) for time in times]
        outputs = self._simulate(
            np.array([[pyo.value(row[name]) for name in self._model.dae.inputs] for row in inputs])
        )
        load_tank(self.tank, self._model, times, outputs, inputs[-1])
        self._initialise_ports()

    def _get_performance_contents(self, time_point: float = 0) -> Any:
        return {"exprs": {f"{name} {get_unit(name)}": self.output[name, time_point] for name in OUTPUTS}}

    def _get_inputs(self, time: float) -> Values:
        """Return the DAE's inputs: those of an unfed digester, which hold a trace of each solid, plus the inlet."""
        stream = self.inlet_state[time]
        flow = _strip_units(stream.flow_vol)
        inputs = {**self._model.bind(dict.fromkeys(self._plant.feeds, 0.0), {}), "q": flow}
        for name in COMPONENTS:
            inputs[f"in_{name}"] += flow * _strip_units(stream.concentration(name))
        return inputs

    def _simulate(self, inputs: Inputs) -> dict[str, Float[Array, "times"]]:
        """Return the outputs by name, for the inputs at each of the flowsheet's times."""
        start = self._snapshot if self._snapshot and self.config.dynamic else self._guess_steady_state()
        model = build_model(start.plant.updated(digester=_TRACK_ASH), EQUILIBRIUM)
        integrator = model.integrator
        rtol = get_rtol("simulation")
        y = variables_at(model, start.state)
        if start is not self._snapshot:
            y = integrator.integrate(y, np.tile(inputs[0], (1, len(_SETTLING_DAYS), 1)), _SETTLING_DAYS, rtol)[:, -1]
        if self.config.dynamic:
            widths = np.diff(list(self.flowsheet().time)) * self._days_per_unit
            y = np.vstack([y, integrator.integrate(y, inputs[None, 1:], widths, rtol)[0]])
        if not np.isfinite(y).all():
            raise SolverError(f"{self.name}: the digester cannot be simulated under its inlet")
        outputs = integrator.outputs(np.broadcast_to(y, (len(inputs), y.shape[1])), inputs)
        return dict(zip(model.output_names, outputs.T, strict=True))

    def _guess_steady_state(self) -> Snapshot:
        """Return the living steady state of a plant whose only feed has the totals of the first inlet."""
        stream = self.inlet_state[self.flowsheet().time.first()]
        totals = {name: stream.concentration(name).value for name in TOTALS}
        # A solver may leave a concentration just below zero. Only the anions are truly negative, in a buffered feed.
        totals = {name: value if name == "S_an" else max(value, 0.0) for name, value in totals.items()}
        tables = {key: table for key, table in self._plant.to_dict().items() if key in _TANK_TABLES}
        tables["feeds"] = {"inlet": {"substrate": {"adm1": totals}, "unit": "m3/d"}}
        plant = Plant.from_dict(tables, source=self.name).updated(digester={"buffer": 0.0})  # It is in the inlet.
        return Snapshot.steady(plant, {"inlet": stream.flow_vol.value})


def _strip_units(variable: Any) -> Scalar:
    return variable / variable.get_units()
