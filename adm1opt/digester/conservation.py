"""The balances of COD, carbon and nitrogen over all of a plant's tanks, from a result's columns."""

from adm1opt.adm1da.balances import TankState
from adm1opt.adm1da.conservation import ConservationBalance, compute_balances, evaluate_tank, sum_contents
from adm1opt.adm1da.species import LIQUID
from adm1opt.dae.equations import NUMPY, Scalar, Values
from adm1opt.dae.names import qualify, select_unit
from adm1opt.digester.flowsheet import find_residual_methane, list_outflows, wire_tank
from adm1opt.plant.topology import Topology


class PlantState:
    """A plant at some instants, from the outputs of a result and the inputs of its equations, all by name.

    Attributes:
        tanks: the terms of each tank's balances.
    """

    def __init__(self, topology: Topology, outputs: Values, inputs: Values) -> None:
        self._topology = topology
        self._v = v = {**outputs, **inputs}
        self._overflows: dict[str, Scalar] = {}
        self.tanks: dict[str, TankState] = {}
        for tank in topology.tanks:
            if qualify(tank, "fill_high") in inputs:
                volume = inputs[qualify(tank, "V")]
                v[qualify(tank, "fill")] = outputs.get(qualify(tank, "V_liquid"), volume) / volume
        for tank in topology.tanks:
            fill = {"fill": v[key]} if (key := qualify(tank, "fill")) in v else {}
            wired = {**select_unit(tank, inputs), **fill, **wire_tank(topology, tank, v, self._overflows, NUMPY)}
            self.tanks[tank] = evaluate_tank(select_unit(tank, outputs), wired)
            self._overflows[qualify(tank, "overflow")] = self.tanks[tank].overflow

    @property
    def residual_methane(self) -> Scalar:
        """The methane that the degradable matter which leaves the plant could still give, in m³/d."""
        return find_residual_methane(self._topology, self._v, self._overflows, NUMPY)

    def compute_balances(self) -> dict[str, ConservationBalance]:
        """Return the balances of "COD", "carbon" and "nitrogen". What passes between the tanks is not in them."""
        v = self._v
        kappa = v[qualify(self._topology.tanks[0], "kappa")]
        of_tanks = [compute_balances(state, v[qualify(tank, "Q_gas")]) for tank, state in self.tanks.items()]
        feeds = {name: sum(v[qualify(tank, f"in_{name}")] for tank in self.tanks) for name in LIQUID}
        outflows = [
            (flow, sum_contents(c, kappa)) for flow, c in list_outflows(self._topology, v, self._overflows, NUMPY)
        ]
        return {
            name: ConservationBalance(
                sum(balances[name].held for balances in of_tanks),
                fed,
                sum(flow * contents[name] for flow, contents in outflows),
                sum(balances[name].vented for balances in of_tanks),
            )
            for name, fed in sum_contents(feeds, kappa).items()
        }
