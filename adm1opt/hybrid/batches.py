"""One run of a user's own model, as a case for collocation. Its time is scaled to run from 0 to 1."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.dae.data import Readings, Schedule
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Values
from adm1opt.dae.terms import Term
from adm1opt.errors import InputError
from adm1opt.estimators.collocation.discretised import DiscretisedProblem, Guess
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.mesh import POINTS, Mesh
from adm1opt.inference.model import Instrument, Model
from adm1opt.inference.problem import Problem

if TYPE_CHECKING:
    from adm1opt.hybrid.model import Hybrid

MOST_ELEMENTS = 20_000
_STRIDE = 0.02  # of a reading's range: the most that it changes within an element
_TURNOVERS = 10.0  # in a batch. A positive term is found more surely from above than from below
_KNOWN, _UNKNOWN = 1e-7, 10.0  # the doubt about a first state, in units of its size


@dataclass(frozen=True, eq=False)
class Batch:
    """Readings by time, from the start of a run on. An empty cell is no reading.

    Attributes:
        table: a column for each state or output that was read. An input's column holds from each row to the next.
        start: the first states, as far as they are known exactly.
        inputs: those that stay constant.
        guess: the rough size of variables that are neither read nor known at the start, if that is far from 1.
    """

    table: pd.DataFrame
    start: Mapping[str, float] = field(default_factory=dict)
    inputs: Mapping[str, float] = field(default_factory=dict)
    guess: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            table = pd.DataFrame(self.table).astype(float)
            times = table.index.to_numpy(dtype=float) if table.index.dtype.kind in "fiu" else np.zeros(0)
            known = {
                key: {name: float(value) for name, value in dict(getattr(self, key)).items()}
                for key in ("start", "inputs", "guess")
            }
        except (TypeError, ValueError) as error:
            raise InputError(f"a batch's readings, start and inputs should be numbers: {error}") from error
        if len(times) < 2 or not (np.diff(times) > 0).all() or not np.isfinite(times).all():
            raise InputError("a batch's table should have times as its index: two or more numbers that increase")
        if (
            np.isinf(table.to_numpy()).any()
            or not np.isfinite([x for own in known.values() for x in own.values()]).all()
        ):
            raise InputError("a batch's readings, start and inputs should be finite")
        for name in table.columns.intersection(list(known["inputs"])):
            raise InputError(f"{name} is both a column of the batch and one of its constant inputs; give it once")
        vars(self).update(known, table=table.set_axis(times))

    @property
    def duration(self) -> float:
        return float(np.ptp(self.table.index))

    @property
    def shares(self) -> Array:
        """The rows' scaled times."""
        return (self.table.index.to_numpy() - self.table.index[0]) / self.duration

    def held(self, names: tuple[str, ...]) -> pd.DataFrame:
        """The inputs from each row on."""
        held = self.table.assign(**self.inputs).reindex(columns=list(names)).ffill()
        for name in held.columns[held.isna().any()]:
            raise InputError(f"a batch needs the input {name} from its start on")
        return held

    def case(
        self, model: "Hybrid", noise: Mapping[str, float], count: int, coarser: "Solved | None" = None
    ) -> DiscretisedProblem:
        """On `count` elements or more, with an edge at each row, and begun at the readings.

        Or else on the halves of a `coarser` case's elements, and begun at its course.
        """
        dae, controls, bounds = model.dae, tuple(model.inputs), model.bounds
        shares, seen = self.shares, {name: own.dropna() for name, own in self.table.items() if name in noise}
        parts = np.ceil(np.maximum(np.diff(shares) * max(count, 8), self._haste(noise)) - 1e-9).astype(int).clip(min=1)
        if coarser:
            parts = 2 * np.diff(np.searchsorted(coarser.case.mesh.edges, shares - 1e-12))
        if parts.sum() > MOST_ELEMENTS:
            raise InputError(f"a batch would have {parts.sum():,} elements, and the limit is {MOST_ELEMENTS:,}")
        times = np.interp(np.arange(1, parts.sum() + 1), np.append(0, np.cumsum(parts)), shares)
        when = {name: shares[self.table[name].notna()] for name in seen}
        readings = Readings.merge(*(Readings.of(j, when[n], when[n], seen[n].to_numpy()) for j, n in enumerate(seen)))

        def equations(v: Values, ops: Ops) -> Equations:
            rates, *rest = dae.equations(v, ops)
            return Equations({name: self.duration * rate for name, rate in rates.items()}, *rest)

        instruments = tuple(Instrument(str(name), str(name), noise[str(name)]) for name in seen)
        schedule = Schedule.exact(controls, shares, self.held(controls).to_numpy(dtype=float)[:-1])
        problem = Problem(Model(dae), Gaussian(np.zeros(0), np.eye(0)), schedule, readings, 0.0, times, trusted=True)
        mesh = Mesh(problem.grid, np.arange(len(problem.grid)))

        def begun(name: str) -> Array:
            if coarser:
                return np.interp(mesh.nodes, coarser.case.mesh.nodes, coarser.course[name])
            if name not in seen or seen[name].empty:
                return np.full(len(mesh.nodes), self.start.get(name, self.guess.get(name, 1.0)))
            return np.interp(mesh.nodes, when[name], seen[name])

        y = np.column_stack([np.clip(begun(name), *bounds.get(name, (None, None))) for name in dae.variables])
        y[0] = [self.start.get(name, own) for name, own in zip(dae.variables, y[0], strict=True)]
        sizes = np.where(y.any(axis=0), np.abs(y).max(axis=0), 1.0)
        scaled = replace(dae, equations=equations, floors=dict(zip(dae.variables, 0.1 * sizes, strict=True)))
        v = dict(zip(dae.variables + controls, np.hstack([y, problem.steps.values[mesh.node_elements]]).T, strict=True))
        scaled = replace(scaled, floors={**scaled.floors, **_term_sizes(scaled, model.learned, v, sizes)})
        doubts = np.where([name in self.start for name in dae.states], _KNOWN, _UNKNOWN) * sizes[: len(dae.states)]
        prior = Gaussian(y[0, : len(doubts)].copy(), np.diag(doubts))
        problem = replace(problem, model=Model(scaled, controls, instruments=instruments), prior=prior, trusted=True)
        steps, shown = problem.steps.values, np.array([begun(str(name)) for name in seen]).reshape(-1, len(y)).T
        guess = Guess(y[:, : len(doubts)], y, shown, steps, 0 * steps)
        return DiscretisedProblem(
            problem, mesh, guess, prior.pad(len(controls) + len(seen)), problem.model.process_noise_std
        )

    def _haste(self, noise: Mapping[str, float]) -> Array:
        """How many elements each interval needs for the change in its readings, beyond their noise."""
        read = self.table.filter(list(noise)).interpolate("index")
        changes = (read.diff().abs()[1:] - 2 * pd.Series(noise, dtype=float)) / (read.max() - read.min())
        return changes.max(axis=1).fillna(0).to_numpy() / _STRIDE

    def rows(self, case: DiscretisedProblem, course: Mapping[str, Array]) -> pd.DataFrame:
        """A `course` over a case's nodes, at this batch's times. What an input's step changes is as just before it."""
        nodes = np.searchsorted(case.mesh.nodes, self.shares - 1e-12)
        return pd.DataFrame({name: own[nodes] for name, own in course.items()}, self.table.index.rename("time"))


class Solved(NamedTuple):
    """A case, and its outputs at the nodes."""

    case: DiscretisedProblem
    course: Mapping[str, Array]

    @property
    def roughness(self) -> float:
        """The largest share of a state's range that collocation's local errors may add up to, by fourth differences."""
        mesh, states = self.case.mesh, self.case.problem.model.dae.states
        slopes = y = np.column_stack([self.course[name][::POINTS] for name in states])
        for order in range(1, 5):
            slopes = np.diff(slopes, axis=0) / (mesh.edges[order:] - mesh.edges[:-order])[:, None]
        return float(
            np.max(
                mesh.widths[1:-2] ** 4
                @ np.abs(slopes)
                / 3
                / (np.ptp(y, axis=0) + 1e-6 * self.case.scales[: len(states)])
            )
        )


@np.errstate(all="ignore")
def _term_sizes(dae: Dae, terms: Mapping[str, Term], v: Values, sizes: Array) -> dict[str, float]:
    """What each term gives at the guess `v` or, if it is new, how large it must be to turn its states over."""
    ones, found = dict.fromkeys(terms, 1.0), {}
    rates, _, outputs = dae.equations({**v, **ones}, NUMPY)
    for name, term in terms.items():
        moved = dae.equations({**v, **ones, name: 2.0}, NUMPY).rates
        pulls = [np.mean(np.abs(moved[own] - rates[own])) / size for own, size in zip(dae.states, sizes, strict=False)]
        size = np.max(np.abs(term(outputs))) if term.weights else _TURNOVERS / min(filter(None, pulls), default=np.inf)
        found[name] = float(size) if 0 < size < np.inf else 1.0
    return found
