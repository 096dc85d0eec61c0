"""Checking a block's solution against the simulator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from adm1opt.dae.names import get_local_name
from adm1opt.embedding.block import MEAN, PEAK, get_rates
from adm1opt.embedding.snapshot import Origin
from adm1opt.errors import InputError

_PRINTED = ("Q_ch4", MEAN, "FOS_TAC", PEAK, "FOS_TAC_titrated", "pH")
_ROWS_PER_DAY = 48


@dataclass(frozen=True)
class Resimulation:
    """A block's outputs beside those of the simulator. Printing it shows the `gap` of the main outputs.

    Attributes:
        table: the simulated states and outputs by day, about every half hour. A steady block has one row.
        gap: for each output, at the `day` where the two are furthest apart: the `block`'s value, the `simulated` one,
            their `difference`, and that as a `share` of the largest simulated value.
    """

    table: pd.DataFrame
    gap: pd.DataFrame

    def __str__(self) -> str:
        names = [name for kind in _PRINTED for name in self.gap.index if get_local_name(name) == kind]
        return self.gap.loc[names].to_string(float_format="%.4g")


def resimulate(block: Any) -> Resimulation:
    """Simulate the feeds that a block now has, and compare its outputs with the result.

    Args:
        block: from `Snapshot.block`, or of a network from `Surrogate.train`, usually after a solve.

    Returns:
        The simulation, and each output's largest difference from it.

    Raises:
        InputError: if the block is of another kind.
        SolverError: if its feeds cannot be simulated, or have no living steady state.

    Example:
        >>> block = ao.Snapshot.steady(plant, {"maize": 14, "slurry": 40}).block(maize=16, t=1)
        >>> bool(abs(ao.resimulate(block).gap.loc["Q_ch4", "share"]) < 0.01)
        True
    """
    if not isinstance(getattr(block, "origin", None), Origin):
        raise InputError(
            "only a block from Snapshot.block, or of a network from Surrogate.train, has feeds to simulate"
        )
    snapshot, times, indexed = block.origin
    days = np.array([pyo.value(time) for time in times] or [np.inf], dtype=float)
    if times:
        # The day just after 0 keeps the grid from being one point, if day 0 is all that the block has.
        grid = np.union1d(np.linspace(0, days.max(), int(_ROWS_PER_DAY * days.max()) + 2), [*days, 1e-9])
        outputs = snapshot.simulate(get_rates(block, snapshot.feed, times, grid[1:])[None], grid)
        table = pd.DataFrame({name: plans[0] for name, plans in outputs.items()}, grid)
    else:
        table = pd.DataFrame(snapshot.find_steady_outputs(get_rates(block, snapshot.feed, times, days)[0]), days)

    rows = {}
    for name in dict.fromkeys(key[0] if indexed else key for key in block.output):
        keys = [(name, time) for time in times] if indexed else [name]
        found = np.array([pyo.value(block.output[key]) for key in keys])
        simulated = table[name][days].to_numpy()
        difference = found - simulated
        worst = np.abs(difference).argmax()
        share = difference[worst] / max(table[name].abs().max(), 1e-12)
        rows[name] = days[worst], found[worst], simulated[worst], difference[worst], share
    gap = pd.DataFrame.from_dict(rows, "index", columns=["day", "block", "simulated", "difference", "share"])
    return Resimulation(table.rename_axis("day"), gap)
