"""Check one method's result: are its residuals as small and as white as the sensors' noise, and does it keep physics?

The size is tested by the mean normalised innovation squared (NIS), and the whiteness by the autocorrelation at lag one.
Both are in Bar-Shalom, Li and Kirubarajan (2001, Estimation with Applications to Tracking and Navigation). The p-value
of Ljung and Box (1978, Biometrika 65) is only reported.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from adm1opt.dae.equations import Values
from adm1opt.digester.system import get_log, get_plant
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.observation import observation_matrix
from adm1opt.inference.problem import Problem
from adm1opt.reconciliation.comparison import MethodResult, find_onset
from adm1opt.reconciliation.physics import Physics, check_physics

# A test fails if its figure is both beyond chance and large enough to matter. In a long log the first alone always is.
_SIGNIFICANCE = 1e-4
_MAX_NIS = 1.6
_MAX_MEMORY = 0.25
_MAX_LAG = 10
_COLUMNS = ["count", "bias", "NIS", "whiteness", "memory", "small", "white", "since"]


@dataclass(frozen=True, eq=False)
class Checks:
    """One method's result, held against the readings and the physics.

    Attributes:
        result: the result, at those of the log's times that it has.
        is_aligned: whether it came with just the log's times.
        residuals: as from `compute_residuals`.
        physics: how well it keeps the plant's equations.
    """

    result: MethodResult
    is_aligned: bool
    residuals: pd.DataFrame
    physics: Physics

    @classmethod
    def from_result(cls, given: MethodResult, reference: Estimate) -> Self | None:
        """Check a result against a `reference` estimate's plant and log. Return None if it has none of its times."""
        result = given.select_times(pd.DatetimeIndex(reference.times))
        if not (rows := len(result.table)):
            return None
        log = get_log(reference.problem)  # It has more rows than the reference if they were pooled.
        is_aligned = rows == len(reference.times) and len(given.table) in (rows, log and len(log.times))
        return cls(result, is_aligned, compute_residuals(result, reference), check_physics(result, reference))

    @cached_property
    def readings(self) -> pd.DataFrame:
        """The tests of each sensor's residuals, as from `assess_residuals`."""
        return assess_residuals(self.residuals)

    @cached_property
    def missed(self) -> pd.DataFrame:
        """The rows of `readings` that fail, the worst first."""
        return select_failures(self.readings)

    @property
    def is_complete(self) -> bool:
        """Whether it has all the times and uncertainties that a fusion needs."""
        return self.is_aligned and bool(self.result.std.notna().all(axis=None))


def compute_residuals(result: MethodResult, reference: Estimate) -> pd.DataFrame:
    """Return each reading's `sensor`, `value`, `fitted` and `sigmas`, by time. A causal method fits by predicting."""
    if (fit := result.fit) is None or not _has_same_readings(fit.problem, reference.problem):
        table = _compare_table(result.table, reference)
    elif fit.innovations is not None:
        table = fit.innovations[fit.innovations["used"]].rename(columns={"predicted": "fitted"})
        # That a filter has widened its band excuses nothing.
        table = table.assign(std=table["std"] / table["widening"])
    else:
        table = fit.readings
    sigmas = (table["value"] - table["fitted"]) / table["std"]
    return table[["sensor", "value", "fitted"]].assign(sigmas=sigmas.to_numpy())


def assess_residuals(residuals: pd.DataFrame) -> pd.DataFrame:
    """Test each sensor's normalised residuals, which are in the column `sigmas`.

    Returns:
        A row for each sensor. `count`, `bias` and `NIS` are the residuals' number, mean and mean square. `whiteness` is
        the Ljung–Box p-value, and `memory` the mean product of neighbours. `small` and `white` say whether `NIS` and
        `memory` pass. If either fails, `since` is when that began.
    """
    rows = {name: _assess_sensor(sigmas) for name, sigmas in residuals.groupby("sensor", sort=False)["sigmas"]}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="sensor"), _COLUMNS)


def select_failures(tests: pd.DataFrame) -> pd.DataFrame:
    """Return the rows from `assess_residuals` that do not pass, the worst first."""
    return tests[~(tests["small"] & tests["white"]).astype(bool)].sort_values("NIS", ascending=False)


def _assess_sensor(sigmas: pd.Series) -> tuple[object, ...]:
    z = sigmas.to_numpy(dtype=float)
    n = len(z)
    nis = float(np.mean(z**2))
    lags = np.arange(1, min(_MAX_LAG, n // 4) + 1)
    correlations = np.array([z[lag:] @ z[:-lag] for lag in lags]) / (n * nis + 1e-300)
    whiteness = chdtrc(len(lags), n * (n + 2) * np.sum(correlations**2 / (n - lags))) if len(lags) else np.nan
    products = z[1:] * z[:-1]
    memory = products.sum() / max(n - 1, 1)
    small = not (nis > _MAX_NIS and chdtrc(n, n * nis) < _SIGNIFICANCE)
    white = not (memory > _MAX_MEMORY and ndtr(-memory / max(nis, 1.0) * np.sqrt(n - 1)) < _SIGNIFICANCE)
    # A fault begins where the figure that fails passes half way from its expected value to its mean.
    since = (
        pd.NaT
        if small and white
        else sigmas.index[find_onset(z**2 - (1 + nis) / 2 if white else products - memory / 2)]
    )
    return n, z.mean(), nis, whiteness, memory, small, white, since


def _has_same_readings(problem: Problem, other: Problem) -> bool:
    """Return whether two problems have the same readings and errors, so that the residuals of either can stand."""
    sensors = get_plant(other).sensors
    first, second = (r.value[r.sensor < len(sensors)] for r in (problem.readings, other.readings))
    return get_plant(problem).sensors == sensors and np.array_equal(first, second)


def _compare_table(table: pd.DataFrame, reference: Estimate) -> pd.DataFrame:
    """Return the `sensor`, `value`, `fitted` and `std` of each reading that a result table covers.

    A table has no values between its rows. What that leaves open of an average is added to the sensor's noise.
    """
    problem = reference.problem
    rows = reference.times.get_indexer(table.index)
    days = problem.times[rows]
    outputs: Values = defaultdict(float, {str(name): column.to_numpy() for name, column in table.items()})
    parameters = {str(name): column.to_numpy()[rows] for name, column in reference.parameter_paths.items()}
    # In a pooled log a reading may lie between two of the estimate's rows. The table then needs both.
    before = np.searchsorted(problem.times, problem.used.arrival, "right") - 1
    covered = np.isin(before, rows) & np.isin(np.searchsorted(problem.times, problem.used.arrival), rows)
    parts = []
    for j, sensor in enumerate(problem.model.instruments):
        readings = problem.used[(problem.used.sensor == j) & covered]
        predicted = table.reindex(columns=[f"{sensor.name}_predicted", f"{sensor.name}_predicted_std"])
        if predicted.notna().all(axis=None):
            readings = readings[np.isin(readings.arrival, days)]
            fitted, std = predicted.to_numpy()[np.searchsorted(days, readings.arrival)].T
        elif sensor.output in table and not table[sensor.output].hasnans:
            readings = readings[(readings.start >= days[0]) & (readings.end <= days[-1])]
            path = sensor.read(outputs, parameters)
            # A further node, which gets no weight, gives a table of one row an element too.
            fitted = observation_matrix(
                np.append(days, days[-1] + 1), readings.start, readings.end
            ).tocsr() @ np.append(path, 0)
            first, last = np.interp([readings.start, readings.end], days, path)
            std = np.hypot(problem.model.reading_std(readings, fitted), (last - first) / 2)
        else:
            continue
        columns = {"sensor": sensor.name, "value": readings.value, "fitted": fitted, "std": std}
        parts.append(pd.DataFrame(columns, problem.to_times(readings.start)))
    return pd.concat(parts) if parts else pd.DataFrame(columns=["sensor", "value", "fitted", "std"])
