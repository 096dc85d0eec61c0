"""The physics-informed smoother, as users set it up, and the fit that it gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd

from adm1opt.arguments import check_array, check_choice, check_count, setting
from adm1opt.dae.data import Quality
from adm1opt.digester.setup import build_problem
from adm1opt.digester.system import get_plant
from adm1opt.errors import InputError, SolverError
from adm1opt.estimators.base import Estimator, check_duration
from adm1opt.estimators.devices import check_device, single_threaded_torch
from adm1opt.estimators.pinn.storage import StoredFit, open_fit, write_fit
from adm1opt.estimators.pinn.window_fit import TrainingOptions, WindowFit
from adm1opt.estimators.pinn.windows import WindowResult, WindowTrainer, cut_window, join_windows, set_aside_unused
from adm1opt.files import StrPath
from adm1opt.inference.bands import half_width
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian import GaussianMixture, PriorComponent
from adm1opt.inference.hindsight import widen_for_rivals, with_hindsight
from adm1opt.inference.layout import Trajectory, Uncertainty
from adm1opt.inference.noise import Event, Noise
from adm1opt.inference.observation import interpolate_rows
from adm1opt.inference.problem import Hindsight, Problem
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.schema.units import parse_days
from adm1opt.times import days_since, parse_time

# The gain in log density at which training ends, for a first fit and for an update.
_MIN_GAIN = 0.1
_MIN_GAIN_UPDATE = 1.0
_MAX_GAP = 4.0  # In percent, for the median state, beyond what its random walk allows.


@dataclass(frozen=True)
class PINN(Estimator):
    """Estimates states and parameters from a whole log, with a network of time for each window of it.

    The networks are physics-informed (Raissi, Perdikaris and Karniadakis 2019, J. Comput. Phys. 378): each is trained
    on the readings, the model's equations and the prior together.

    Attributes:
        window: the longest stretch that one network covers, from "12h" to "12d".
        bands: "laplace", or "dropout", which is not calibrated.
        max_steps: of training, for each window.
        seed: places the hidden units, and draws the dropout masks.
        device: torch's, such as "cuda".
        element: the longest time between two hidden units. They are closer where the feed changes.
        limit, max_misfit, initialiser, progress: as for `Collocation`.

    Raises:
        InputError: if a setting is out of its range, or torch cannot use the device.

    Example:
        >>> fit = ao.PINN().estimate(plant, log)
        >>> len(fit.windows)
        1
        >>> fit.save("fit.npz")
        >>> ao.PINN.load("fit.npz").at(log.times[3]).shape[0]
        1
    """

    window: str | timedelta = setting("6d", check_duration)
    bands: Literal["laplace", "dropout"] = setting("laplace", check_choice, choices=("laplace", "dropout"))
    max_steps: int = setting(200, check_count, least=1)
    seed: int = setting(0, check_count)
    device: str = setting("cpu", check_device)
    element: str | timedelta = setting("8h", check_duration)

    method: ClassVar[str] = "pinn"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0.5 <= parse_days(self.window, "window") <= 12:
            raise InputError(f"window should be from 12h to 12d, not {self.window}")

    def estimate(self, plant: Plant, log: Log) -> "PINNFit":
        """Estimate a plant's states and parameters from its log.

        Args:
            plant: the plant.
            log: its feeds and readings, from `plant.read_log`.

        Returns:
            The estimate at each time of the log, with its networks.

        Raises:
            InputError: if the log cannot be of this plant, or its averages outlast the windows.
            SolverError: if training does not converge, or the networks miss the readings or their own physics.
        """
        return cast(PINNFit, super().estimate(plant, log))

    @classmethod
    def load(cls, path: StrPath, device: str = "cpu") -> "PINNFit":
        """Read a fit that was saved.

        Args:
            path: the file, from `PINNFit.save`.
            device: where an update of it is trained.

        Returns:
            The fit.

        Raises:
            InputError: if the file is not a PINN's fit, or is damaged.
        """
        with open_fit(path) as (settings, problem, fits, widening), single_threaded_torch():
            results = [WindowResult.from_fit(problem, fit) for fit in fits]
            return PINNFit.from_windows(cls(**settings, device=device), problem, results, widening)

    def make_trainer(self, problem: Problem, min_gain: float) -> WindowTrainer:
        """Return the trainer of a problem's windows, which stops at a gain in log density."""
        options = TrainingOptions(self.max_steps, min_gain, self.seed, self.device)
        lengths = parse_days(self.window, "window"), parse_days(self.element, "element")
        return WindowTrainer(problem, *lengths, options, self.progress)

    def _solve(self, problem: Problem) -> "PINNFit":
        if not problem.model.instruments:
            raise InputError(f"{problem.source}: a PINN needs at least one instrument")
        problem = problem.replace(prior=problem.prior.triangularise())
        with single_threaded_torch():
            results = self.make_trainer(problem, _MIN_GAIN).train_from(problem.start, problem.prior)
            return PINNFit.from_windows(self, problem, list(results))


@dataclass(frozen=True, eq=False, kw_only=True)
class PINNFit(Estimate):
    """An `Estimate` that keeps its networks, so that it can be asked at any time, updated and saved.

    Attributes:
        settings: the `PINN` that made it.
        results: each window's network, worked out on its grid.
        widening: a factor on its bands. Only a fit that the first release stored has one.
    """

    settings: PINN = field(repr=False)
    results: tuple[WindowResult, ...] = field(repr=False)
    widening: float = field(default=1.0, repr=False)

    @classmethod
    def from_windows(
        cls, settings: PINN, problem: Problem, results: Sequence[WindowResult], widening: float = 1.0
    ) -> Self:
        """Join the windows. Raise `SolverError` if they miss the readings, or stray far from their own physics."""
        fits = [result.fit for result in results]
        bands = [
            r.estimate_by_dropout(settings.seed) if settings.bands == "dropout" else r.uncertainty for r in results
        ]
        trajectory = Trajectory(*join_windows(results, [result.trajectory for result in results]))
        points, errors, outputs = join_windows(results, bands)
        uncertainty = Uncertainty(widening**2 * points, widening * errors, widening * outputs)
        uncertainty = widen_for_rivals(problem, trajectory, uncertainty)
        statistics = {"status": "trained", "windows": len(fits), "steps": sum(len(fit.history) - 1 for fit in fits)}
        problem, events = set_aside_unused(problem, fits)
        upsets = problem.hindsight.upsets if problem.hindsight else ()
        shared = settings.method, problem, trajectory, uncertainty, statistics, settings.limit, events
        estimate = cls(*shared, findings=upsets, settings=settings, results=tuple(results), widening=widening)
        statistics["gap"] = gap = float(estimate.gap.median(skipna=False))
        model = problem.model
        sizes = np.where(model.logarithmic, 1, np.sqrt(np.mean(trajectory.points**2, axis=0)) + 1e-300)
        relative_noise = np.median((model.process_noise_std / sizes)[model.layout.states])
        walked = 100 * relative_noise * max(fit.end - fit.start for fit in fits) ** 0.5
        if not gap < _MAX_GAP + 2 * walked:
            raise SolverError(
                f"{problem.source}: the network is {gap:.0f}% from a simulation of its own first state and kinetics.\n"
                "It has fitted the readings against the balances: check the units of feeds and sensors."
            )
        return estimate.check_fit(settings.max_misfit, once=2 * settings.max_misfit)

    @property
    def windows(self) -> list[WindowFit]:
        """Each window's `start` and `end` in days, and its `network`."""
        return [result.fit for result in self.results]

    @cached_property
    def gap(self) -> pd.Series:
        """Each state's RMS distance from a simulation of its window's first state and kinetics, in % of its RMS."""
        model = self.problem.model
        fitted = np.vstack([result.trajectory.outputs for result in self.results])
        simulated = np.vstack([result.resimulated for result in self.results])
        sizes = np.sqrt(np.mean(fitted**2, axis=0)) + 1e-6 * ~model.positive_outputs
        gaps = 100 * np.sqrt(np.mean((fitted - simulated) ** 2, axis=0)) / sizes
        return pd.Series(gaps, model.output_names)[list(self.problem.system.states)]

    @cached_property
    def history(self) -> pd.DataFrame:
        """The loss and its terms, by window and step. Step 0 is where training began."""
        tables = {
            i: pd.DataFrame(fit.history, columns=["data", "physics", "prior"]) for i, fit in enumerate(self.windows)
        }
        table = pd.concat(tables).rename_axis(["window", "step"])
        return table.assign(loss=table.sum(axis=1))

    def at(self, times: Any) -> pd.DataFrame:
        """Ask the networks at any times within the log.

        Args:
            times: one time or several. For a problem that has no dates, they are days.

        Returns:
            Every state and output, and `NAME_std`, by time.

        Raises:
            InputError: if a time is outside the log.
        """
        problem = self.problem
        model = problem.model
        asked = [times] if isinstance(times, str) or not isinstance(times, Iterable) else list(times)
        if (zero := problem.zero) is None:
            days = check_array(asked, "times, in days,")
        else:
            days = np.array([days_since(zero, parse_time(time, zero.tz, "time")) for time in asked])
        if len(outside := np.flatnonzero((days < problem.times[0]) | (days > problem.grid[-1]))):
            span = f"{self.times[0]} to {self.times[-1]}"
            raise InputError(f"time {asked[outside[0]]} is outside the log, {span}; see `forecast`")
        window = np.searchsorted([fit.until for fit in self.windows], days)
        values = np.empty((len(days), len(model.output_names)))
        for i in np.unique(window):
            result = self.results[i]
            values[window == i] = model.integrator.outputs(*result.fit.evaluate(result.problem, days[window == i]))
        spread = interpolate_rows(days, problem.grid, self.uncertainty.outputs[[0, *range(len(problem.grid) - 1)]])
        names = [*model.output_names, *(f"{name}_std" for name in model.output_names)]
        table = np.hstack([values, half_width(values, spread, model.positive_outputs)])
        return pd.DataFrame(table, problem.to_times(days), names)

    def update(self, log: Log, *, sliding: bool = True) -> "PINNFit":
        """Fit the same log with more rows, by training on from these weights.

        Args:
            log: the plant's log, from the same first row on.
            sliding: whether the last window slides once it has the length of `window`. If not, it goes on growing.

        Returns:
            The new fit.

        Raises:
            InputError: if the log is not the fitted one with more rows, or this is not the fit of a plant.
            SolverError: as for `PINN.estimate`.
        """
        old = self.problem
        plant = get_plant(old)
        if log.times[0] != self.times[0] or log.times[-1] < self.times[-1]:
            raise InputError(
                f"{log.source}: should be the fitted log, {self.times[0]} to {self.times[-1]}, with more rows"
            )
        new = build_problem(plant, log)
        problem = _follow_on(old, new, self.windows[-1])
        with single_threaded_torch():
            results = self.settings.make_trainer(problem, _MIN_GAIN_UPDATE).extend(self.results, sliding)
            return self.from_windows(self.settings, problem, results, self.widening)

    def save(self, path: StrPath) -> None:
        """Write the networks with their plant, their log and the optimiser's state, for `PINN.load`.

        Args:
            path: the file. An old one is replaced only once the new one is whole.

        Raises:
            InputError: if the file cannot be written, or this is not the fit of a plant.
        """
        names = {declared.name for declared in fields(self.settings)} - {"device", "initialiser", "progress"}
        settings = {name: getattr(self.settings, name) for name in sorted(names)}
        write_fit(path, StoredFit(settings, self.problem, self.windows, self.widening))


def _follow_on(old: Problem, new: Problem, last: WindowFit) -> Problem:
    """Return a longer log's problem with an earlier fit's model, prior, noise and rivals.

    Its outliers and events are the old ones up to the last window, and are looked for anew from there on.
    """
    # A reading is known by its time and value.
    keys, old_keys = (readings.end + 1j * readings.value for readings in (new.readings, old.readings))
    is_spike = np.isin(keys, old_keys[old.readings.quality == Quality.SPIKE]) & (new.readings.start < last.start)
    readings = new.readings.with_quality(is_spike & (new.readings.quality == Quality.GOOD), Quality.SPIKE)
    earlier = _list_before(old.noise, last.start)
    whole = new.replace(model=old.model, prior=old.prior, readings=readings, learned=replace(old.noise, events=earlier))
    tail = cut_window(whole, last.start, whole.grid[-1], last.prior)
    tail = with_hindsight(tail.replace(mixture=GaussianMixture([PriorComponent(last.prior)])))
    assert tail.hindsight
    spikes = tail.readings[tail.readings.quality == Quality.SPIKE]
    known = old.hindsight or Hindsight()
    over = (upset for upset in known.upsets if upset.until <= last.start)
    recent = tail.noise.events[len(earlier) :]
    rivals = tuple(
        rival._replace(noise=replace(rival.noise, events=(*_list_before(rival.noise, last.start), *recent)))
        for rival in known.rivals
    )
    return whole.replace(
        mixture=old.mixture,
        readings=readings.with_quality(np.isin(keys, spikes.end + 1j * spikes.value), Quality.SPIKE),
        learned=replace(old.noise, events=tail.noise.events),
        hindsight=Hindsight(rivals, (*over, *tail.hindsight.upsets), lost=tail.hindsight.lost),
    )


def _list_before(noise: Noise, day: float) -> tuple[Event, ...]:
    return tuple(event for event in noise.events if event.onset < day)
