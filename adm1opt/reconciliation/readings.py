"""Methods against the readings: is what is left over as small, and as patternless, as the sensors' noise?"""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from adm1opt.digester.system import get_plant
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.problem import Problem
from adm1opt.reconciliation.disagreement import onset
from adm1opt.reconciliation.witness import MethodResult

# A test fails if its figure is both beyond chance and large enough to matter. In a long log the first alone always is.
_CHANCE = 1e-4
_MOST_NIS, _MOST_MEMORY = 1.6, 0.25
_LAGS = 10
_COLUMNS = ["count", "bias", "NIS", "whiteness", "memory", "small", "white", "since"]


def leftovers(witness: MethodResult, reference: Estimate) -> pd.DataFrame:
    """Each reading's `sensor`, `value`, `fitted` and `sigmas`, by time. A causal method fits by predicting."""
    if (fit := witness.fit) is None or not _same_readings(fit.problem, reference.problem):
        left = _from_table(witness.table, reference)
    elif fit.innovations is not None:
        left = fit.innovations[fit.innovations["used"]].rename(columns={"predicted": "fitted"})
        left = left.assign(std=left["std"] / left["widening"])  # that a filter has got used to a miss excuses nothing
    else:
        left = fit.readings
    sigmas = (left["value"].to_numpy() - left["fitted"].to_numpy()) / left["std"].to_numpy()
    return left[["sensor", "value", "fitted"]].assign(sigmas=sigmas)


def tested(left: pd.DataFrame) -> pd.DataFrame:
    """By sensor, from `leftovers`.

    Returns:
        count, bias, NIS: their number, mean and mean square.
        whiteness: the p-value of the Ljung–Box test.
        memory: the mean product of neighbours.
        small, white: whether `NIS` and `memory` pass. If not, `since` is when that began.
    """
    rows = {name: _tested(own) for name, own in left.groupby("sensor", sort=False)["sigmas"]}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="sensor"), _COLUMNS)


def failing(tests: pd.DataFrame) -> pd.DataFrame:
    """The rows of `tested` that do not pass, the worst first."""
    return tests[~(tests["small"] & tests["white"]).astype(bool)].sort_values("NIS", ascending=False)


def _tested(sigmas: pd.Series) -> tuple[object, ...]:
    z, count = sigmas.to_numpy(dtype=float), len(sigmas)
    nis, products, lags = float(np.mean(z**2)), z[1:] * z[:-1], np.arange(1, min(_LAGS, count // 4) + 1)
    correlations = np.array([z[lag:] @ z[:-lag] for lag in lags]) / (count * nis + 1e-300)
    whiteness = (
        chdtrc(len(lags), count * (count + 2) * np.sum(correlations**2 / (count - lags))) if len(lags) else np.nan
    )
    memory = products.sum() / max(count - 1, 1)
    small = not (nis > _MOST_NIS and chdtrc(count, count * nis) < _CHANCE)
    white = not (memory > _MOST_MEMORY and ndtr(-memory / max(nis, 1.0) * np.sqrt(count - 1)) < _CHANCE)
    excess = z**2 - (1 + nis) / 2 if white else products - memory / 2
    return (
        count,
        z.mean(),
        nis,
        whiteness,
        memory,
        small,
        white,
        pd.NaT if small and white else sigmas.index[onset(excess)],
    )


def _same_readings(own: Problem, problem: Problem) -> bool:
    """Whether a method was told of the same readings and errors, so that its own figures can stand."""
    first, second = (
        one.readings.value[one.readings.sensor < len(get_plant(problem).sensors)] for one in (own, problem)
    )
    return get_plant(own).sensors == get_plant(problem).sensors and np.array_equal(first, second)


def _from_table(table: pd.DataFrame, reference: Estimate) -> pd.DataFrame:
    """A table has no values between its rows. What that leaves open of an average is added to the sensor's noise."""
    problem, rows, parts = reference.problem, reference.times.get_indexer(table.index), []
    days, parameters = (
        problem.times[rows],
        {str(k): own.to_numpy()[rows] for k, own in reference.parameter_paths.items()},
    )
    # In a pooled log a reading may lie between two of the estimate's rows. The table then needs both.
    before = np.searchsorted(problem.times, problem.used.arrival, "right") - 1
    covered = np.isin(before, rows) & np.isin(np.searchsorted(problem.times, problem.used.arrival), rows)
    for j, sensor in enumerate(problem.model.instruments):
        own = problem.used[(problem.used.sensor == j) & covered]
        predicted = [f"{sensor.name}_predicted", f"{sensor.name}_predicted_std"]
        if not table.reindex(columns=predicted).isna().any(axis=None):
            own = own[np.isin(own.arrival, days)]
            shown, std = table[predicted].to_numpy()[np.searchsorted(days, own.arrival)].T
        elif sensor.output in table and not table[sensor.output].isna().any():
            own = own[(own.start >= days[0]) & (own.end <= days[-1])]
            course = sensor.read(
                defaultdict(float, {str(key): own.to_numpy() for key, own in table.items()}), parameters
            )
            first, last = np.interp(own.start, days, course), np.interp(own.end, days, course)
            totals = np.concatenate([[0.0], np.cumsum(np.diff(days) * (course[1:] + course[:-1]) / 2)])
            summed, length = np.interp(own.end, days, totals) - np.interp(own.start, days, totals), own.end - own.start
            shown = np.divide(summed, length, out=last.copy(), where=length > 0)
            std = np.hypot(own.combine_std(sensor.noise(shown)), (last - first) / 2)
        else:
            continue
        columns = {"sensor": sensor.name, "value": own.value, "fitted": shown, "std": std}
        parts.append(pd.DataFrame(columns, problem.to_times(own.start)))
    return pd.concat(parts) if parts else pd.DataFrame(columns=["sensor", "value", "fitted", "std"])
