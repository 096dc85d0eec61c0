"""All checks of a set of results, as figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import pandas as pd

from adm1opt.digester.system import get_log
from adm1opt.inference.estimate import Estimate
from adm1opt.reconciliation.disagreement import Distance
from adm1opt.reconciliation.physics import Physics
from adm1opt.reconciliation.readings import failing, leftovers, tested
from adm1opt.reconciliation.witness import MethodResult


@dataclass(frozen=True, eq=False)
class Checks:
    """A result at the log's times, against the readings and the physics.

    Attributes:
        aligned: whether it came with just those times.
        left: as from `leftovers`.
    """

    witness: MethodResult
    aligned: bool
    left: pd.DataFrame
    physics: Physics

    @classmethod
    def of(cls, given: MethodResult, reference: Estimate) -> Self | None:
        """None if it has none of the `reference`'s times."""
        witness = given.at(pd.DatetimeIndex(reference.times))
        if witness.table.empty:
            return None
        log = get_log(reference.problem)
        aligned = len(witness.table) == len(reference.times) and len(given.table) in (
            len(witness.table),
            log and len(log.times),
        )
        return cls(witness, aligned, leftovers(witness, reference), Physics.of(witness, reference))

    @cached_property
    def readings(self) -> pd.DataFrame:
        return tested(self.left)

    @cached_property
    def missed(self) -> pd.DataFrame:
        return failing(self.readings)

    @property
    def complete(self) -> bool:
        """Whether it has all that a fusion needs."""
        return self.aligned and bool(self.witness.spread.notna().all(axis=None))


def distances(examined: Mapping[str, Checks]) -> dict[tuple[str, str], Distance]:
    """For each pair that has times in common, and some uncertainty to measure by."""
    return {
        (first.name, second.name): Distance.between(first, second)
        for first, second in combinations((one.witness for one in examined.values()), 2)
        if any(one.spread.notna().any(axis=None) for one in (first, second))
        and first.table.index.isin(second.table.index).any()
    }
