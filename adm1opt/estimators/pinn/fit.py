"""What a PINN has learned: an estimate that can also be asked at any time, updated and stored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.species import STATES
from adm1opt.arrays import Array
from adm1opt.dae.data import Quality
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.pinn.network import decoded
from adm1opt.estimators.pinn.window_fit import WindowFit
from adm1opt.estimators.pinn.windows import WindowResult
from adm1opt.files import StrPath
from adm1opt.inference.estimate import Estimate, half_width
from adm1opt.inference.kalman import Incident
from adm1opt.inference.problem import Problem, Trajectory, Uncertainty
from adm1opt.logs.log import Log
from adm1opt.times import Moment, days_since, parse_time

if TYPE_CHECKING:
    from adm1opt.estimators.pinn.estimator import PINN

_MOST_GAP = 4.0  # percent, for the median state, beyond what its random walk allows
_DROPOUT, _MASKS = 0.1, 100


@dataclass(frozen=True, eq=False, kw_only=True)
class PINNFit(Estimate):
    """An `Estimate` that keeps its networks."""

    settings: "PINN" = field(repr=False)
    parts: tuple[WindowResult, ...] = field(repr=False)

    @classmethod
    def of(cls, settings: "PINN", problem: Problem, parts: Sequence[WindowResult]) -> Self:
        """Raises `SolverError` if the networks miss the readings, or stray far from their own physics."""
        spreads = [
            _by_dropout(part, settings.seed) if settings.bands == "dropout" else part.uncertainty for part in parts
        ]
        counts = [int(np.searchsorted(part.problem.grid, part.fit.until)) for part in parts]
        trajectory = Trajectory(*_joined([part.trajectory for part in parts], counts))
        statistics = {"status": "trained", "windows": len(parts), "steps": sum(len(p.fit.history) - 1 for p in parts)}
        problem, noted = _without_unused(problem, [part.fit for part in parts])
        shared = (
            problem,
            trajectory,
            problem.inflate(Uncertainty(*_joined(spreads, counts))),
            statistics,
            settings.limit,
            noted,
        )
        fit = cls("pinn", *shared, settings=settings, parts=tuple(parts))
        statistics["gap"] = gap = float(fit.gap.median(skipna=False))
        walked = 100 * np.median(problem.model.process_noise_std) * max(p.end - p.start for p in fit.windows) ** 0.5
        if not gap < _MOST_GAP + 2 * walked:
            raise SolverError(
                f"{problem.source}: the network is {gap:.0f}% from a simulation of its own first state and kinetics.\n"
                "It has fitted the readings against the balances: check the units of feeds and sensors."
            )
        return fit.check_fit(settings.max_misfit, once=2 * settings.max_misfit)

    @property
    def windows(self) -> list[WindowFit]:
        return [part.fit for part in self.parts]

    @cached_property
    def gap(self) -> pd.Series:
        """Each state's RMS distance from a simulation of its window's first state and kinetics, in % of its RMS."""
        own = np.vstack([part.trajectory.outputs for part in self.parts])
        simulated = np.vstack([part.resimulated for part in self.parts])
        sizes = np.sqrt(np.mean(own**2, axis=0)) + 1e-6 * ~self.problem.model.positive_outputs
        gaps = 100 * np.sqrt(np.mean((own - simulated) ** 2, axis=0)) / sizes
        return pd.Series(gaps, self.problem.model.integrator.output_names)[list(STATES)]

    @cached_property
    def history(self) -> pd.DataFrame:
        """The loss and its terms by window and step. Step 0 is where training began."""
        columns = ["data", "physics", "prior"]
        table = pd.concat({i: pd.DataFrame(p.history, columns=columns) for i, p in enumerate(self.windows)})
        return table.rename_axis(["window", "step"]).assign(loss=table.sum(axis=1).to_numpy())

    def at(self, times: Moment | Iterable[Moment]) -> pd.DataFrame:
        """Every state and output, and `NAME_std`, at any times within the log."""
        problem, model, zero = self.problem, self.problem.model, self.times[0]
        asked = [times] if isinstance(times, str) or not isinstance(times, Iterable) else list(times)
        days = np.array([days_since(zero, parse_time(time, zero.tz, "time")) for time in asked])
        for i in np.flatnonzero((days < 0) | (days > problem.grid[-1]))[:1]:
            raise InputError(f"time {asked[i]} is outside the log, {zero} to {self.times[-1]}; see `forecast`")
        owner, values = (
            np.searchsorted([p.until for p in self.windows], days),
            np.empty((len(days), len(self.std.columns))),
        )
        for i in np.unique(owner):
            part = self.parts[i]
            values[owner == i] = model.integrator.outputs(*part.fit.variables(part.problem, days[owner == i]))
        spread = np.column_stack([np.interp(days, problem.grid[1:], own) for own in self.uncertainty.outputs.T])
        std = half_width(values, spread, model.positive_outputs)
        names = [*self.std.columns, *(f"{name}_std" for name in self.std.columns)]
        return pd.DataFrame(np.hstack([values, std]), problem.to_times(days), names)

    def update(self, log: Log, *, sliding: bool = True) -> "PINNFit":
        """The fit of the same log with more rows, trained on from these weights.

        The last window grows to the `window` setting and then slides or, unless `sliding`, goes on growing.
        """
        return self.settings.updated(self, log, sliding)

    def save(self, path: StrPath) -> None:
        """Write the networks with their plant, log and optimiser state, for `PINN.load`."""
        self.settings.save(self, path)


def _without_unused(problem: Problem, pieces: list[WindowFit]) -> tuple[Problem, list[Incident]]:
    """With the averages that no window holds whole set aside. A sensor must not lose most of its readings that way."""
    used, names = problem.used, [sensor.name for sensor in problem.model.instruments]
    latest = np.searchsorted([piece.start for piece in pieces], used.start, "right") - 1
    unused = used.end > np.array([piece.end for piece in pieces])[latest]
    for j in np.flatnonzero(2 * np.bincount(used.sensor, unused) > np.bincount(used.sensor)):
        raise InputError(
            f"{problem.source}: most averages of {names[j]} outlast a window; choose a longer, or collocation"
        )
    detail = "an average of {} reaches across two windows"
    noted = [
        Incident(day, "unused", detail.format(names[j]))
        for day, j in zip(used.start[unused], used.sensor[unused], strict=True)
    ]
    return replace(problem, readings=problem.readings.set_aside(np.flatnonzero(unused), Quality.UNUSED)), noted


def _joined(parts: Sequence[Trajectory | Uncertainty], counts: list[int]) -> tuple[Array, ...]:
    """The first `counts` steps of each. A time that two windows share belongs to the earlier."""
    pairs = list(zip(parts, counts, strict=True))
    points = np.concatenate([parts[0].points[:1], *(part.points[1 : count + 1] for part, count in pairs)])
    return points, *(np.vstack([getattr(part, name)[:n] for part, n in pairs]) for name in ("errors", "outputs"))


def _by_dropout(part: WindowResult, seed: int) -> Uncertainty:
    """The outputs' scatter when what was learned is dropped at random, one direction of the hidden layer at a time.

    The units themselves overlap so much that each alone means nothing.
    """
    piece, problem, rng = part.fit, part.problem, np.random.default_rng(seed)
    model, days = problem.model, problem.grid[1:]
    basis = np.linalg.svd(np.pad(piece.network.hidden(days), ((0, 0), (0, 1)), constant_values=1), full_matrices=False)[
        0
    ]
    z, inputs = piece.network(days), piece.variables(problem, days)[1]
    learned, drawn = basis.T @ (z - piece.reference(days)), []
    for kept in rng.random((_MASKS, len(learned))) > _DROPOUT:
        outputs = model.integrator.outputs(
            decoded(model, z + basis * (kept / (1 - _DROPOUT) - 1) @ learned, inputs), inputs
        )
        drawn.append(np.log(outputs, out=outputs, where=model.positive_outputs))
    return replace(part.uncertainty, outputs=np.std(drawn, axis=0))
