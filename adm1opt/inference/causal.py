"""What a causal estimator tells after each step, and the estimate that a log's reports make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array
from adm1opt.dae.data import Readings
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.kalman import Incident
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Moments, Problem, stack_moments


class Solve(NamedTuple):
    """How a moving-horizon estimate came about.

    Attributes:
        status: "solved", "rescued", "predicted" after a failure, or "filtered" between solves.
        window: its length in days.
    """

    status: str
    iterations: int = 0
    seconds: float = 0.0
    window: float = 0.0


@dataclass(frozen=True)
class StepReport:
    """The estimate at one time, and how the readings that ended then compared with their predictions.

    Attributes:
        expected: (2, instruments), the mean and standard deviation of each one's reading in this row, before the row.
        innovations: the same for each reading that was `due`, just before it was used.
        used: which of those were not set aside.
        nis: the normalised innovation squared of the used ones.
        lost: whether the estimate has ceased to follow a sensor.
        process_noise_std: the diffusion that the estimator now assumes.
        solve: from moving-horizon estimation.
        outside: from the observer, whether an input is beyond its training.
        inflation: the factor that earlier misses have put on each of `innovations`' standard deviations.
    """

    time: float
    moments: Moments
    expected: Array
    due: Readings
    innovations: tuple[Array, Array]
    used: Array
    nis: float
    lost: bool
    process_noise_std: Array
    incidents: list[Incident]
    solve: Solve | None = None
    outside: bool | None = None
    inflation: Array | float = 1.0


def causal_columns(model: Model, rows: list[list[StepReport]]) -> dict[str, Array]:
    """What a causal method adds to the result table. A row takes the reports since the row before it."""
    expected, columns = np.array([row[-1].expected for row in rows]), {}
    for j, sensor in enumerate(model.instruments):
        if sensor.logged:
            columns[f"{sensor.name}_predicted"], columns[f"{sensor.name}_predicted_std"] = expected[:, :, j].T
    if (solved := solves([row[-1] for row in rows])) is not None:  # without seconds, so that a table repeats
        columns |= {name: solved[name].to_numpy() for name in ("status", "iterations")}
    if rows[0][-1].outside is not None:
        columns["outside"] = np.array([int(any(report.outside for report in row)) for row in rows])
    return columns | {
        "NIS": np.array([sum(report.nis for report in row) for row in rows]),
        "NIS_count": np.array([sum(report.used.sum() for report in row) for row in rows]),
        "lost": np.array([int(row[-1].lost) for row in rows]),
    }


def solves(rows: Sequence[StepReport], times: pd.Index | None = None) -> pd.DataFrame | None:
    """From each row's last report, if the method solves anything."""
    return pd.DataFrame([row.solve for row in rows], times) if rows[0].solve else None


def innovations(problem: Problem, reports: Sequence[StepReport]) -> pd.DataFrame:
    """Each reading by the start of its period: `sensor`, `value`, `predicted`, `std`, `sigmas`, `used`, `widening`."""
    start, sensor, value, predicted, std, used = (
        np.concatenate(parts)
        for parts in zip(
            *((r.due.start, r.due.sensor, r.due.value, *r.innovations, r.used) for r in reports), strict=True
        )
    )
    names = np.array([instrument.name for instrument in problem.model.instruments], dtype=object)[sensor]
    columns = {"sensor": names, "value": value, "predicted": predicted, "std": std}
    widening = np.concatenate([report.inflation * np.ones(len(report.due)) for report in reports])
    judged = {"sigmas": (value - predicted) / std, "used": used, "widening": widening}
    return pd.DataFrame(columns | judged, problem.to_times(start))


def make_causal_estimate(
    method: str, problem: Problem, every: Iterable[StepReport], statistics: Mapping[str, Any], limit: float
) -> Estimate:
    """From a report for each step of a problem's grid."""
    reports, model = list(every), problem.model
    ends = np.searchsorted(problem.grid, problem.times).tolist()
    rows = [reports[first:last] for first, last in zip([0, *ends], ends, strict=False)]
    first = Moments(problem.prior.mean, problem.prior.variance, problem.prior.covariance)
    trajectory, spread = stack_moments(model, [first, *(report.moments for report in reports)])
    compared = innovations(problem, reports)
    problem = replace(problem, readings=problem.readings.set_aside(np.flatnonzero(~compared["used"])))
    incidents = [incident for report in reports for incident in report.incidents]
    solved = solves([row[-1] for row in rows], problem.to_times(problem.times))
    told = incidents, causal_columns(model, rows), compared, reports[-1].process_noise_std, solved
    return Estimate(method, problem, trajectory, spread, statistics, limit, *told)
