"""What a causal estimator reports after each step, and the estimate that a record's reports make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.data import Readings
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.findings import conclude, make_upset_columns
from adm1opt.inference.instrument import tabulate_expected
from adm1opt.inference.kalman import Incident
from adm1opt.inference.layout import Moments
from adm1opt.inference.model import Model
from adm1opt.inference.noise import Noise, Upset
from adm1opt.inference.problem import Problem


class Solve(NamedTuple):
    """How a moving-horizon estimate came about.

    Attributes:
        status: "solved", "rescued", "predicted" after a failure, or "filtered" between solves.
        iterations, seconds: what IPOPT took.
        window: the window's length in days.
    """

    status: str
    iterations: int = 0
    seconds: float = 0.0
    window: float = 0.0


@dataclass(frozen=True)
class StepReport:
    """The estimate at one time, and how the readings that ended then compared with their predictions.

    The standard deviations of `expected` and `innovations` include the sensor's noise.

    Attributes:
        expected: the mean and standard deviation of each instrument's reading in this row, before the row is used.
        due: the readings that ended.
        innovations: the mean and standard deviation that were predicted for each, just before it was used.
        used: which of them were not set aside.
        nis: the normalised innovation squared of those.
        lost: whether the estimate has ceased to follow a sensor.
        noise: the noise that the estimator now assumes, if not the model's.
        solve: from moving-horizon estimation, how the solve went.
        outside: from the observer, whether an input is beyond its training.
        inflation: the factor that the estimator has learned to put on the stated noise of each of those readings.
        findings: the causes that may be at work, the likeliest first.
    """

    time: float
    moments: Moments
    expected: Float[Array, "2 instruments"]
    due: Readings
    innovations: tuple[Float[Array, "due"], Float[Array, "due"]]
    used: Bool[Array, "due"]
    nis: float
    lost: bool = False
    noise: Noise | None = None
    incidents: Sequence[Incident] = ()
    solve: Solve | None = None
    outside: bool | None = None
    inflation: Float[Array, "due"] | float = 1.0
    findings: Sequence[Upset] = ()


def make_causal_columns(model: Model, rows: Sequence[Sequence[StepReport]]) -> dict[str, Float[Array, "rows"]]:
    """Return the columns that a causal method adds to a result table. A row has the reports since the row before."""
    columns = tabulate_expected(model.instruments, np.array([row[-1].expected for row in rows]))
    if solves := [row[-1].solve for row in rows if row[-1].solve]:  # Seconds are left out, so that a table repeats.
        columns["status"] = np.array([solve.status for solve in solves], dtype=object)
        columns["iterations"] = np.array([solve.iterations for solve in solves])
    if rows[0][-1].outside is not None:
        columns["outside"] = np.array([int(any(report.outside for report in row)) for row in rows])
    if model.noise_policy.causes and rows[0][-1].outside is None:  # The observer names no upsets.
        columns |= make_upset_columns([row[-1].findings for row in rows])
    return columns | {
        "NIS": np.array([sum(report.nis for report in row) for row in rows]),
        "NIS_count": np.array([sum(report.used.sum() for report in row) for row in rows]),
        "lost": np.array([int(row[-1].lost) for row in rows]),
    }


def tabulate_innovations(problem: Problem, reports: Sequence[StepReport]) -> pd.DataFrame:
    """Return each reading beside its prediction, by the start of its period."""
    parts = [
        (r.due.start, r.due.sensor, r.due.value, *r.innovations, r.used, np.full(len(r.due), r.inflation))
        for r in reports
    ]
    start, sensor, value, predicted, std, used, inflation = map(np.concatenate, zip(*parts, strict=True))
    names = np.array(problem.model.instrument_names, dtype=object)[sensor]
    columns = {"sensor": names, "value": value, "predicted": predicted, "std": std}
    columns |= {"sigmas": (value - predicted) / std, "used": used, "widening": inflation}
    return pd.DataFrame(columns, problem.to_times(start))


def make_causal_estimate(
    method: str, problem: Problem, reports: Sequence[StepReport], statistics: Mapping[str, Any], limit: float
) -> Estimate:
    """Make an estimate from a report for each step of a problem's grid."""
    rows = [reports[first:last] for first, last in pairwise([0, *np.searchsorted(problem.grid, problem.times)])]
    first = Moments(problem.prior.mean, problem.prior.variance, problem.prior.covariance)
    innovations = tabulate_innovations(problem, reports)
    solves = [row[-1].solve for row in rows]
    readings = problem.readings.set_aside(np.flatnonzero(~innovations["used"]))
    return Estimate(
        method,
        problem.replace(readings=readings, learned=reports[-1].noise),
        *problem.model.stack_moments([first, *(report.moments for report in reports)]),
        statistics,
        limit,
        events=[incident for report in reports for incident in report.incidents],
        extra_columns=make_causal_columns(problem.model, rows),
        innovations=innovations,
        findings=conclude((report.time, report.findings) for report in reports),
        solves=pd.DataFrame(solves, problem.to_times(problem.times)) if solves[0] else None,
    )


def make_partial_estimate(
    method: str, problem: Problem, reports: Sequence[StepReport], limit: float
) -> Estimate | None:
    """Make an estimate of the rows that some reports reach, if they reach any."""
    if not len(times := problem.times[problem.times <= (reports[-1].time if reports else -np.inf)]):
        return None
    shortened = problem.replace(times=times, readings=problem.readings[problem.readings.end <= times[-1]])
    reports = [report for report in reports if report.time <= times[-1]]
    # An average that is cut off takes its start out of the grid.
    shortened = shortened.replace(schedule=problem.steps.regrid(problem.grid[: len(reports) + 1]))
    return make_causal_estimate(method, shortened, reports, {"status": "failed"}, limit)
