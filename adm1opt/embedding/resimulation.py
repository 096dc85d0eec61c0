"""A block's solution against the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyomo.environ as pyo

from adm1opt.arrays import Array
from adm1opt.embedding.snapshot import MEAN, PEAK, Snapshot
from adm1opt.errors import InputError

_WATCHED = ("Q_ch4", MEAN, "FOS_TAC", PEAK, "FOS_TAC_titrated", "pH")
_PER_DAY = 48


class Origin(NamedTuple):
    """What a block stands for: a snapshot at some `times`, or steady without any.

    A time may be a Pyomo variable. If the block is `indexed`, so are its outputs, by the times.
    """

    snapshot: Snapshot
    times: Sequence[Any]
    indexed: bool


@dataclass(frozen=True)
class Resimulation:
    """What the simulator makes of a block's feeds.

    Attributes:
        table: its states and outputs by day, half-hourly.
        gap: for each output, at the `day` where the two are furthest apart: the `block`'s value, the `simulated` one,
            their `difference`, and that as a `share` of the largest simulated value.
    """

    table: pd.DataFrame
    gap: pd.DataFrame

    def __str__(self) -> str:
        return self.gap.loc[[name for name in _WATCHED if name in self.gap.index]].to_string(float_format="%.4g")


def resimulate(block: Any) -> Resimulation:
    """Simulate the feeds that a snapshot's or a surrogate's block now has, and compare."""
    if not isinstance(origin := getattr(block, "origin", None), Origin):
        raise InputError(
            "only a block from Snapshot.block, or of a network from Surrogate.train, has feeds to simulate"
        )
    days = np.array([pyo.value(time) for time in origin.times] or [np.inf], dtype=float)
    if origin.times:
        grid = np.union1d(np.linspace(0, days.max(), int(_PER_DAY * days.max()) + 2), [*days, 1e-9])
        outputs = origin.snapshot.run(rates_of(block, grid[1:])[None], grid)
        table = pd.DataFrame({name: own[0] for name, own in outputs.items()}, grid)
    else:
        table = pd.DataFrame(origin.snapshot.settled(rates_of(block, days)[0]), days)
    rows = {}
    for name in dict.fromkeys(key[0] if origin.indexed else key for key in block.output):
        keys = [(name, time) for time in origin.times] if origin.indexed else [name]
        claimed, simulated = np.array([pyo.value(block.output[key]) for key in keys]), table[name][days].to_numpy()
        worst = np.abs(difference := claimed - simulated).argmax()
        share = difference[worst] / max(table[name].abs().max(), 1e-12)
        rows[name] = days[worst], claimed[worst], simulated[worst], difference[worst], share
    gap = pd.DataFrame.from_dict(rows, "index", columns=["day", "block", "simulated", "difference", "share"])
    return Resimulation(table.rename_axis("day"), gap)


def rates_of(block: Any, days: Array) -> Array:
    """(days, feeds): the present values of a block's feeds just before each of `days`."""
    origin, columns = block.origin, []
    for name in origin.snapshot.feed:
        if name in block.input:
            columns.append(np.full(len(days), block.input[name].value))
        else:
            ends = [time for time in origin.times if time]
            columns.append(
                np.array([block.input[name, end].value for end in ends])[np.searchsorted(ends, days - 1e-12)]
            )
    return np.column_stack(columns).clip(min=0)
