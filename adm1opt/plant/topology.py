"""How the liquid passes through a plant's tanks."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple


class Pump(NamedTuple):
    """A pumped stream. Its `target` is None if it leaves the plant."""

    name: str
    source: str
    target: str | None


@dataclass(frozen=True)
class Topology:
    """A plant's tanks and what connects them. The tank of a `[digester]` table has the name "".

    Attributes:
        overflows: each tank, with the one that takes its overflow or else None.
    """

    overflows: tuple[tuple[str, str | None], ...]
    pumps: tuple[Pump, ...]

    @cached_property
    def tanks(self) -> tuple[str, ...]:
        """The tanks, each after those that overflow into it. Raises `ValueError` for a ring of overflows."""
        try:
            return tuple(TopologicalSorter({t: self.list_upstream(t) for t, _ in self.overflows}).static_order())
        except CycleError as error:
            raise ValueError(
                f"tanks.{error.args[1][0]}.to: the overflows form a ring, {' -> '.join(error.args[1])}, so nothing "
                "could leave it. Liquid that is pumped back is one of the [streams]"
            ) from None

    def list_upstream(self, tank: str | None) -> list[str]:
        """Return the tanks that overflow into one or, for None, out of the plant."""
        return [source for source, target in self.overflows if target == tank]

    def find_reached(self, fed: set[str]) -> set[str]:
        """Return the tanks that liquid from some tanks passes through."""
        links = [*self.overflows, *((pump.source, pump.target) for pump in self.pumps)]
        more = {target for source, target in links if source in fed and target is not None}
        return fed if more <= fed else self.find_reached(fed | more)

    def find_varying(self, known: set[str]) -> set[str]:
        """Return the tanks whose level can change, given some whose level is `known` to.

        A pump lowers its tank's level, unless all that it takes comes back at once through full tanks' overflows.
        """
        overflows = dict(self.overflows)

        def comes_back(pump: Pump) -> bool:
            tank = pump.target
            while tank is not None and tank != pump.source and tank not in known:
                tank = overflows[tank]
            return tank == pump.source

        more = {pump.source for pump in self.pumps if not comes_back(pump)}
        return known if more <= known else self.find_varying(known | more)
