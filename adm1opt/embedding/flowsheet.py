"""IDAES unit models: a plant's substrates as one stream, and its digester."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyomo.environ as pyo
from idaes.core import UnitModelBlockData, declare_process_block_class
from idaes.core.initialization import ModularInitializerBase
from idaes.core.util.config import is_physical_parameter_block
from idaes.core.util.tables import create_stream_table_dataframe
from pyomo.common.config import ConfigValue
from pyomo.network import Port

import adm1opt.nlp.factory  # noqa: F401  whoever has a flowsheet has a solver for it
from adm1opt.adm1da.analyses import VOLATILE_SHARE
from adm1opt.adm1da.species import GAS_FLOWS, OUTPUTS, TOTALS, get_unit
from adm1opt.arrays import Array
from adm1opt.dae.equations import Scalar, Values
from adm1opt.digester.model import variables_at
from adm1opt.embedding.properties import COMPONENTS, FLOW, SlurryPropertiesData
from adm1opt.embedding.snapshot import Snapshot
from adm1opt.embedding.tank import add_tank, load_tank, tank_model
from adm1opt.errors import InputError, SolverError
from adm1opt.integrate.integrator import get_rtol
from adm1opt.nlp.components import add_derivatives, check_original
from adm1opt.plant.plant import Plant

if TYPE_CHECKING:  # IDAES's decorator makes these
    DigesterUnit: Any
    FeedUnit: Any

_SETTLING = 10.0 ** np.arange(7)  # days


class _BySimulation(ModularInitializerBase):
    """For IDAES's newer interface. The values come from the simulator, and the flowsheet's solve polishes them."""

    def initialize(
        self,
        model: Any,
        initial_guesses: Mapping[str, Any] | None = None,
        json_file: str | None = None,
        *,
        state_args: Mapping[str, Any] | None = None,
        **ignored: Any,
    ) -> None:
        self.load_initial_guesses(model, initial_guesses, json_file)
        model.initialize_build(state_args)


class _Unit(UnitModelBlockData):
    CONFIG = UnitModelBlockData.CONFIG()
    CONFIG.declare("property_package", ConfigValue(domain=is_physical_parameter_block, description="SlurryProperties"))
    CONFIG.declare("plant", ConfigValue(description="a Plant; or an estimate or a Snapshot, which bring their own"))
    default_initializer = _BySimulation

    def build(self) -> None:
        super().build()
        if not isinstance(self.config.property_package, SlurryPropertiesData) or self.config.plant is None:
            raise InputError(f"{self.name} needs a plant, and SlurryProperties as its property_package")
        self._now = None if isinstance(self.config.plant, Plant) else Snapshot.of(self.config.plant)
        self._plant = self._now.plant if self._now else self.config.plant.without_conditions()
        self._model = tank_model(self._plant.updated(digester={"ash": "feeds"}))

    def _stream(self, port: str) -> Any:
        self.add_component(f"{port}_state", self.config.property_package.build_state_block(self.flowsheet().time))
        self.add_port(port, self.component(f"{port}_state"))
        return self.component(f"{port}_state")

    def _give(self, name: str, value: Callable[[str, float], Scalar], names: Any, variable: Any) -> None:
        """Constraints that a port's variables have these values, which have no Pyomo units."""

        def rule(b: Any, time: float, key: str) -> Any:
            check_original(b, self)
            return variable(key, time) == value(key, time) * variable(key, time).get_units()

        self.add_component(name, pyo.Constraint(self.flowsheet().time, names, rule=rule))

    def _get_stream_table_contents(self, time_point: float = 0) -> Any:
        ports = {own.local_name: own for own in self.component_objects(Port) if own.local_name != "gas"}
        return create_stream_table_dataframe(ports, time_point=time_point)

    def _fill_ports(self) -> None:
        for arc in (arc for port in self.component_objects(Port) for arc in port.arcs()):
            rows = arc.expanded_block.component_objects(pyo.Constraint) if arc.expanded_block else ()
            if any(len(own) % len(self.flowsheet().time) or len(own) < len(own.index_set()) for own in rows):
                raise InputError(f"{arc.name} misses some times: discretise first, and then expand the arcs")
        for row in self.component_data_objects(pyo.Constraint, descend_into=False):
            variable, value = row.expr.args
            if not variable.fixed:
                variable.set_value(pyo.value(value))


def _member(stream: Any) -> Callable[[str, float], Any]:
    return lambda name, time: stream[time].flow_vol if name == "flow" else stream[time].concentration(name)


def _bare(variable: Any) -> Scalar:
    return variable / variable.get_units()


@declare_process_block_class("FeedUnit")
class FeedUnitData(_Unit):
    """Mixes a plant's substrates into its `outlet`. `rate[time, feed]` is in each feed's own unit, and starts fixed."""

    def build(self) -> None:
        super().build()
        feeds, outlet = self._plant.feeds, self._stream("outlet")
        usual = self._now.feed if self._now else {name: feed.usual or 0.0 for name, feed in feeds.items()}
        self.rate = pyo.Var(self.flowsheet().time, list(feeds), bounds=(0, None), initialize=lambda b, t, n: usual[n])
        mixed_at: dict[float, Values] = {}

        def mixed(name: str, time: float) -> Scalar:
            if time not in mixed_at:  # at times that discretising adds, too
                self.rate[time, :].fix()
                flows = {own: self.rate[time, own] * feed.to_m3 for own, feed in feeds.items()}
                mixed_at[time] = self._model.bind(flows, {})
            inputs = mixed_at[time]
            return inputs["q"] if name == "flow" else inputs[f"in_{name}"] / (inputs["q"] + 1e-12)

        self._give("mixing", mixed, ["flow", *COMPONENTS], _member(outlet))

    def initialize_build(self, *ignored: Any, **unused: Any) -> None:
        """Work out the outlet from the rates. The unit has no inlet, so `state_args` has nothing to set."""
        self._fill_ports()


@declare_process_block_class("DigesterUnit")
class DigesterUnitData(_Unit):
    """ADM1da between the ports `inlet`, `digestate` and `gas`. `output[name, time]` is any state or output.

    In a dynamic flowsheet it starts from the snapshot's state or, given only a plant, from a steady one. `initialize`
    fixes that start.
    """

    def build(self) -> None:
        super().build()
        time, model, self.tank = self.flowsheet().time, self._model, pyo.Block()
        self._stream("inlet")
        digestate, tank = self._stream("digestate"), self.tank
        if self.config.dynamic:
            add_derivatives(tank, model.dae, time)
            self._days = pyo.units.convert_value(1.0, self.flowsheet().time_units, pyo.units.day)
        equations = add_tank(tank, model, time, self._inputs, (lambda _: self._days) if self.config.dynamic else None)
        if self.config.dynamic:
            for start in (tank.v, tank.x):
                start[:, time.first()].fix()
            for start in (tank.balance, tank.algebraic, tank.x_from_v):
                start[:, time.first()].deactivate()

        def output(b: Any, name: str, time: float) -> Scalar:
            fixed_ash = name == "TS" and self._plant.digester.ash == "fixed"
            return tank.output["VS", time] / VOLATILE_SHARE if fixed_ash else tank.output[name, time]

        def leaving(name: str, time: float) -> Scalar:
            if name != "flow":
                return tank.output[name, time]
            equations(time)  # which makes its terms
            return tank.term["D", time] * self._plant.digester.liquid_volume_m3

        self.output = pyo.Expression(model.integrator.output_names, time, rule=output)
        self.gas_flow, self.gas = pyo.Var(time, GAS_FLOWS, initialize=1.0, units=FLOW), Port()
        for name in GAS_FLOWS:
            self.gas.add(pyo.Reference(self.gas_flow[:, name]), name)
        self._give("draining", leaving, ["flow", *COMPONENTS], _member(digestate))
        self._give("venting", leaving, GAS_FLOWS, lambda name, time: self.gas_flow[time, name])

    def _get_performance_contents(self, time_point: float = 0) -> Any:
        return {"exprs": {f"{name} {get_unit(name)}": self.output[name, time_point] for name in OUTPUTS}}

    def _inputs(self, time: float) -> Values:
        """Those of an unfed digester, which hold only a trace of each solid, with what the inlet brings."""
        stream = self.inlet_state[time]
        idle, flow = self._model.bind(dict.fromkeys(self._plant.feeds, 0.0), {}), _bare(stream.flow_vol)
        brought = {f"in_{name}": idle[f"in_{name}"] + flow * _bare(stream.concentration(name)) for name in COMPONENTS}
        return {**idle, **brought, "q": flow}

    def initialize_build(self, state_args: Mapping[str, Any] | None = None, *ignored: Any, **unused: Any) -> None:
        """Simulate the digester under its inlet, and scale the unit by the result. It takes no solver.

        As elsewhere in IDAES, `state_args` gives values to those of the inlet's variables that are not fixed.
        """
        self.inlet_state.initialize(state_args)
        time, names = self.flowsheet().time, self._model.dae.inputs
        inputs = np.array([[pyo.value(own[name]) for name in names] for own in map(self._inputs, time)])
        outputs = self._simulated(inputs, np.diff(list(time)) * self._days if self.config.dynamic else None)
        load_tank(self.tank, self._model, time, outputs, inputs[-1])
        self._fill_ports()

    def _simulated(self, inputs: Array, widths: Array | None) -> dict[str, Array]:
        now = self._now if self._now and widths is not None else self._steady()
        model = Snapshot(now.plant.updated(digester={"ash": "feeds"}), now.state, {}).model
        y, solver, rtol = variables_at(model, now.state), model.integrator, get_rtol("simulation")
        if now is not self._now:
            y = solver.integrate(y, np.tile(inputs[0], (1, len(_SETTLING), 1)), _SETTLING, rtol)[:, -1]
        if widths is not None:
            y = np.vstack([y, solver.integrate(y, inputs[None, 1:], widths, rtol)[0]])
        if not np.isfinite(y).all():
            raise SolverError(f"{self.name}: the digester cannot be simulated under its inlet")
        y = np.broadcast_to(y, (len(inputs), y.shape[1]))
        return dict(zip(solver.output_names, solver.outputs(y, inputs).T, strict=True))

    def _steady(self) -> Snapshot:
        stream = self.inlet_state[self.flowsheet().time.first()]
        totals = {name: stream.concentration(name).value for name in TOTALS}
        totals = {name: value if name == "S_an" else max(value, 0.0) for name, value in totals.items()}
        feeds = {"inlet": {"substrate": {"adm1": totals}, "unit": "m3/d"}}
        kept = {
            key: table for key, table in self._plant.to_dict().items() if key in ("digester", "parameters", "learned")
        }
        plant = Plant.from_dict(kept | {"feeds": feeds}, source=self.name).updated(digester={"buffer": 0.0})
        return Snapshot.steady(plant, {"inlet": stream.flow_vol.value})
