"""A whole plant as one DAE: its tanks, the liquid that passes between them, and the gas store that they fill."""

from collections.abc import Iterator
from functools import cache, partial

from adm1opt.adm1da.balances import pumped_share
from adm1opt.adm1da.feedstock import METHANE_PER_COD, degradable_content
from adm1opt.adm1da.forms import to_inlet, with_outlet
from adm1opt.adm1da.gas_store import INFLOWS
from adm1opt.adm1da.parameters import ZERO_CELSIUS
from adm1opt.adm1da.processes import TINY
from adm1opt.adm1da.species import GAS_FLOWS, GASES
from adm1opt.dae.compose import Unit, connect
from adm1opt.dae.equations import Dae, Ops, Scalar, Values
from adm1opt.dae.names import qualify, select_unit
from adm1opt.plant.topology import Pump, Topology

RESIDUAL_METHANE = "Q_ch4_residual"
_LEAST_GAS = 1e-6  # In tank volumes a day. It gives tanks that make no gas a weight in the mixture.

_Flow = tuple[Scalar, Values]  # A flow in m³/d, and the concentrations of what it carries.


@cache
def compose_plant(topology: Topology, forms: tuple[Dae, ...], store: Dae | None) -> Dae:
    """Return the DAE of a plant, from a form for each of its tanks and perhaps a gas store.

    A tank's inputs `q` and `in_...` are then those of its fresh feed. Each pump adds the inputs `PUMP.flow`, in m³/d,
    and `PUMP.solids_removed`.
    """
    units = [
        Unit(tank, with_outlet(form), partial(wire_tank, topology, tank), ("q_pumped",))
        for tank, form in zip(topology.tanks, forms, strict=True)
    ]
    if store:
        units.append(Unit("", store, partial(_wire_store, topology), INFLOWS))
    inputs = (f"{pump.name}.{key}" for pump in topology.pumps for key in ("flow", "solids_removed"))
    return connect(units, inputs, partial(_summarise, topology))


def list_outflows(topology: Topology, v: Values, outputs: Values, ops: Ops) -> Iterator[_Flow]:
    """Yield all liquid and solids that leave a plant: overflows, pumped streams, and what separators take out."""
    yield from _list_inflows(topology, None, v, outputs, ops)
    for pump in topology.pumps:
        solids = {name: c for name, c in to_inlet(select_unit(pump.source, v)).items() if _is_solid(name)}
        yield _find_pumped(pump, v, ops) * v[f"{pump.name}.solids_removed"], solids


def _is_solid(name: str) -> bool:
    return name.startswith("X_") or name == "VS_fed"


def _find_pumped(pump: Pump, v: Values, ops: Ops) -> Scalar:
    return v[f"{pump.name}.flow"] * pumped_share(select_unit(pump.source, v), ops)


def _list_inflows(topology: Topology, tank: str | None, v: Values, outputs: Values, ops: Ops) -> Iterator[_Flow]:
    """Yield what other tanks send into one or, for None, out of the plant."""
    for source in topology.list_upstream(tank):
        yield outputs[qualify(source, "overflow")], to_inlet(select_unit(source, v))
    for pump in topology.pumps:
        if pump.target == tank:
            passed = 1 - v[f"{pump.name}.solids_removed"]
            drawn = to_inlet(select_unit(pump.source, v)).items()
            yield _find_pumped(pump, v, ops), {name: passed * c if _is_solid(name) else c for name, c in drawn}


def wire_tank(topology: Topology, tank: str, v: Values, outputs: Values, ops: Ops) -> Values:
    """Return a tank's inflow with that from other tanks added, and what is pumped from it."""
    inputs = {name: value for name, value in select_unit(tank, v).items() if name == "q" or name.startswith("in_")}
    for flow, contents in _list_inflows(topology, tank, v, outputs, ops):
        inputs["q"] = inputs["q"] + flow
        inputs |= {f"in_{name}": inputs.get(f"in_{name}", 0.0) + flow * c for name, c in contents.items()}
    return inputs | {"q_pumped": sum(_find_pumped(pump, v, ops) for pump in topology.pumps if pump.source == tank)}


def _wire_store(topology: Topology, v: Values, outputs: Values, ops: Ops) -> Values:
    return {name: ops.share(name, flow) for name, flow in find_store_inflows(topology, outputs).items()}


def find_store_inflows(topology: Topology, outputs: Values) -> dict[str, Scalar]:
    """Return all tanks' gas, and the methane and the hydrogen in it, as a gas store's `INFLOWS`."""
    flows: list[Scalar] = [0.0] * len(INFLOWS)
    for tank in topology.tanks:
        gas = select_unit(tank, outputs)
        per_bar = gas["Q_gas"] / (sum(gas[name] for name in GASES) + TINY)
        parts = gas["Q_gas"], per_bar * gas["p_ch4"], per_bar * gas["p_h2"]
        flows = [total + part for total, part in zip(flows, parts, strict=True)]
    return dict(zip(INFLOWS, flows, strict=True))


def find_residual_methane(topology: Topology, v: Values, outputs: Values, ops: Ops) -> Scalar:
    """Return the methane that the degradable matter which leaves a plant could still give, in m³/d."""
    lost = sum(flow * degradable_content(contents) for flow, contents in list_outflows(topology, v, outputs, ops))
    return METHANE_PER_COD * v[qualify(topology.tanks[0], "T_ref")] / ZERO_CELSIUS * lost


def _summarise(topology: Topology, v: Values, outputs: Values, ops: Ops) -> Values:
    """Return the outputs of the plant as a whole. Those of a lone `[digester]` are the plant's already."""
    totals = {RESIDUAL_METHANE: find_residual_methane(topology, v, outputs, ops)}
    if topology.tanks == ("",):
        return totals
    totals = {name: sum(outputs[qualify(tank, name)] for tank in topology.tanks) for name in GAS_FLOWS} | totals
    weights = {t: ops.ramp(outputs[qualify(t, "Q_gas")]) + _LEAST_GAS * v[qualify(t, "V")] for t in topology.tanks}
    for share in ("CH4", "CO2"):
        totals[share] = sum(w * outputs[qualify(tank, share)] for tank, w in weights.items()) / sum(weights.values())
    return totals
