"""One run of a user's own model, and its discretisation for collocation. There, time is scaled to run from 0 to 1."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Float
from adm1opt.dae.data import Readings, Schedule
from adm1opt.dae.equations import NUMPY, Dae, Equations, Ops, Values
from adm1opt.dae.terms import Term
from adm1opt.errors import InputError
from adm1opt.estimators.collocation.bounds import Bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem, Guess
from adm1opt.hybrid.simultaneous import Solution
from adm1opt.inference.gaussian import Gaussian
from adm1opt.inference.instrument import Instrument
from adm1opt.inference.mesh import POINTS, Mesh
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem

MAX_ELEMENTS = 20_000
_MIN_ELEMENTS = 8  # A problem splits any step that is longer than an eighth, and each element must stay one step.
_MAX_CHANGE = 0.02  # The most that a reading may change within an element, as a share of its range.
# A new term starts large enough to turn its states over so often in a batch. From above it is found more surely.
_TURNOVERS = 10.0
# The standard deviation of a first state, as a multiple of its size, if it is given and if it is not.
_KNOWN_STD = 1e-7
_UNKNOWN_STD = 10.0


@dataclass(frozen=True, eq=False)
class Batch:
    """The readings of one run of a `Hybrid` model, from the start of the run on. Time may have any unit.

    Attributes:
        table: a row for each time, and a column for each state or output that was read. An empty cell is no reading.
            An input that changes has a column too, and holds from each row to the next.
        start: the first states, as far as they are known exactly. The others are estimated.
        inputs: the inputs that stay constant.
        guess: the rough size of variables that are neither read nor known at the start, if that is far from 1.

    Raises:
        InputError: if the times do not increase, a number is not finite, or an input is given twice.

    Example:
        >>> batch = ao.Batch(pd.DataFrame({"c": [3.0, 2.0, 1.4]}, [0, 1, 2]), start={"c": 3}, inputs={"feed": 0.2})
        >>> batch.start
        {'c': 3.0}
    """

    table: pd.DataFrame
    start: Mapping[str, float] = field(default_factory=dict)
    inputs: Mapping[str, float] = field(default_factory=dict)
    guess: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            table = pd.DataFrame(self.table).astype(float)
            for key in ("start", "inputs", "guess"):
                vars(self)[key] = {name: float(value) for name, value in dict(getattr(self, key)).items()}
        except (TypeError, ValueError) as error:
            raise InputError(f"a batch's readings, start and inputs should be numbers: {error}") from error
        times = table.index.to_numpy(dtype=float) if table.index.dtype.kind in "fiu" else np.zeros(0)
        if len(times) < 2 or not (np.diff(times) > 0).all() or not np.isfinite(times).all():
            raise InputError("a batch's table should have times as its index: two or more numbers that increase")
        numbers = [*self.start.values(), *self.inputs.values(), *self.guess.values()]
        if np.isinf(table.to_numpy()).any() or not np.isfinite(numbers).all():
            raise InputError("a batch's readings, start and inputs should be finite")
        if twice := [name for name in self.inputs if name in table]:
            raise InputError(f"{twice[0]} is both a column of the batch and one of its constant inputs; give it once")
        vars(self)["table"] = table.set_axis(times)

    @property
    def scaled_times(self) -> Float[Array, "rows"]:
        """The times of the rows, scaled to run from 0 to 1."""
        times = self.table.index.to_numpy()
        return (times - times[0]) / np.ptp(times)


class SolvedBatch(NamedTuple):
    """A batch, its discretised problem, and the solution of that."""

    batch: Batch
    discretised: DiscretisedProblem
    solution: Solution

    @property
    def table(self) -> pd.DataFrame:
        """The solution at the batch's times. An input, and what depends on it, is as it was just before the row."""
        nodes = np.searchsorted(self.discretised.mesh.nodes, self.batch.scaled_times - 1e-12)
        return pd.DataFrame(self.solution).iloc[nodes].set_axis(self.batch.table.index.rename("time"))

    @property
    def mesh_error(self) -> float:
        """The largest share of a state's range that collocation's local errors may add up to, by fourth differences."""
        mesh = self.discretised.mesh
        states = self.discretised.problem.model.dae.states
        differences = y = np.column_stack([self.solution[name][::POINTS] for name in states])
        for order in range(1, 5):
            differences = np.diff(differences, axis=0) / (mesh.edges[order:] - mesh.edges[:-order])[:, None]
        errors = mesh.widths[1:-2] ** 4 @ np.abs(differences) / 3
        return float(np.max(errors / (np.ptp(y, axis=0) + 1e-6 * self.discretised.scales[: len(states)])))


def discretise_batch(
    batch: Batch,
    dae: Dae,
    terms: Mapping[str, Term],
    bounds: Bounds,
    noise: Mapping[str, float],
    elements: int,
    coarser: SolvedBatch | None,
) -> DiscretisedProblem:
    """Make the collocation problem of a batch. Its mesh has an edge at each row.

    Args:
        dae: the equations. Their inputs are the batch's, and those that the `terms` give.
        noise: the standard deviation of each quantity that was read.
        elements: the least number of elements.
        coarser: an earlier solution, whose elements are halved and which is the guess. Without one, the guess is
            interpolated between the readings.
    """
    times = batch.scaled_times
    table = batch.table.set_axis(times)
    if coarser:
        parts = 2 * np.diff(np.searchsorted(coarser.discretised.mesh.edges, times - 1e-12))
    else:
        needed = np.maximum(np.diff(times) * max(elements, _MIN_ELEMENTS), _measure_changes(table, noise) / _MAX_CHANGE)
        parts = np.ceil(needed - 1e-9).astype(int).clip(min=1)
    if parts.sum() > MAX_ELEMENTS:
        raise InputError(f"a batch would have {parts.sum():,} elements, and the limit is {MAX_ELEMENTS:,}")
    cuts = np.arange(parts.sum() + 1)
    mesh = Mesh(np.interp(cuts, np.append(0, np.cumsum(parts)), times), cuts)

    controls = tuple(name for name in dae.inputs if name not in terms)
    inputs = table.assign(**batch.inputs).reindex(columns=controls).ffill()
    if lacking := [name for name in controls if inputs[name].hasnans]:
        raise InputError(f"a batch needs the input {lacking[0]} from its start on")
    schedule = Schedule.exact(controls, times, inputs.to_numpy(dtype=float)[:-1])
    u = np.repeat(schedule.values, parts, axis=0)
    read: Values = {name: table[name].dropna() for name in table.columns if name in noise}

    def guess(name: str) -> Float[Array, "nodes"]:
        if coarser:
            return np.interp(mesh.nodes, coarser.discretised.mesh.nodes, coarser.solution[name])
        if name in read and len(read[name]):
            return np.interp(mesh.nodes, read[name].index, read[name])
        return np.full(len(mesh.nodes), batch.start.get(name, batch.guess.get(name, 1.0)))

    y = np.column_stack([np.clip(guess(name), *bounds.get(name, (None, None))) for name in dae.variables])
    y[0] = [batch.start.get(name, y[0, i]) for i, name in enumerate(dae.variables)]
    sizes = dict(zip(dae.variables, np.where(y.any(axis=0), np.abs(y).max(axis=0), 1.0), strict=True))
    v = dict(zip(dae.variables + controls, np.hstack([y, u[mesh.node_elements]]).T, strict=True))
    scaled = _scale_time(dae, float(np.ptp(batch.table.index)))
    floors = {name: 0.1 * size for name, size in sizes.items()} | _estimate_term_sizes(scaled, terms, v, sizes)
    instruments = tuple(Instrument(name, name, noise[name]) for name in read)
    model = Model(replace(scaled, floors=floors), controls, instruments=instruments)

    states = y[:, : len(dae.states)]
    std = [sizes[name] * (_KNOWN_STD if name in batch.start else _UNKNOWN_STD) for name in dae.states]
    prior = Gaussian(states[0].copy(), np.diag(std))
    readings = Readings.merge(*(Readings.of(j, x.index, x.index, x) for j, x in enumerate(read.values())))
    problem = Problem(model, prior, schedule, readings, 0.0, mesh.grid[1:], trusted=True)
    predicted = np.reshape([guess(name) for name in read], (-1, len(y))).T
    belief = prior.pad(len(controls) + len(read))
    start = Guess(states, y, predicted, u, 0 * u, jumps=0 * states[:-1:POINTS], begins=y[:-1:POINTS])
    return DiscretisedProblem(problem, mesh, start, belief)


def _measure_changes(table: pd.DataFrame, noise: Mapping[str, float]) -> Float[Array, "rows-1"]:
    """Return the most that a reading changes from each row to the next beyond its noise, as a share of its range."""
    read = table.filter(list(noise)).interpolate("index")
    changes = (read.diff().abs().iloc[1:] - 2 * pd.Series(noise, dtype=float)) / (read.max() - read.min())
    return changes.max(axis=1).fillna(0).to_numpy()


def _scale_time(dae: Dae, duration: float) -> Dae:
    """Return a DAE whose unit of time is `duration`."""

    def equations(v: Values, ops: Ops) -> Equations:
        rates, residuals, outputs = dae.equations(v, ops)
        return Equations({name: duration * rate for name, rate in rates.items()}, residuals, outputs)

    return replace(dae, equations=equations)


@np.errstate(all="ignore")
def _estimate_term_sizes(dae: Dae, terms: Mapping[str, Term], v: Values, sizes: Values) -> dict[str, float]:
    """Return what each term gives at the guess `v` or, if it is new, how large it must be to turn its states over."""
    v = {**v, **dict.fromkeys(terms, 1.0)}
    rates, _, outputs = dae.equations(v, NUMPY)
    result = {}
    for name, term in terms.items():
        doubled = dae.equations({**v, name: 2.0}, NUMPY).rates
        effects = [np.mean(np.abs(doubled[state] - rates[state])) / sizes[state] for state in dae.states]
        weakest = min(filter(None, effects), default=np.inf)
        size = np.max(np.abs(term(outputs))) if term.weights else _TURNOVERS / weakest
        result[name] = float(size) if 0 < size < np.inf else 1.0
    return result
