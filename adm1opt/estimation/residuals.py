"""A trajectory against the readings."""

import numpy as np
import pandas as pd

from adm1opt.errors import SolverError
from adm1opt.estimation.problem import Problem, Trajectory


def fitted_readings(problem: Problem, trajectory: Trajectory) -> pd.DataFrame:
    """Each reading that was used, at the start of its period: `sensor`, `value`, `fitted` and the sensor's `std`."""
    model, used = problem.model, problem.used
    shown = model.read(trajectory.outputs, model.values(trajectory.points[1:])[:, len(model.dae.states) :])
    middles = (shown + np.vstack([shown[:1], shown[:-1]])) / 2
    totals = np.cumsum(np.vstack([0 * shown[:1], middles * np.diff(problem.grid)[:, None]]), axis=0)
    first, last = np.searchsorted(problem.grid, used.start), np.searchsorted(problem.grid, used.end)
    summed, length = totals[last, used.sensor] - totals[first, used.sensor], used.end - used.start
    fitted = np.divide(summed, length, out=shown[last - 1, used.sensor], where=length > 0)

    times = problem.log.times[0] + pd.to_timedelta(used.start, unit="D").round("ms") if problem.log else used.start
    columns = {"sensor": [model.instruments[j].name for j in used.sensor], "value": used.value, "fitted": fitted}
    return pd.DataFrame(columns | {"std": model.reading_noise(used.sensor, fitted)}, pd.Index(times, name="time"))


def misfit(readings: pd.DataFrame) -> pd.DataFrame:
    """For each sensor, the RMS residual in its own unit (`rms`) and over its noise (`sigmas`), and the `count`."""
    residual = readings["value"] - readings["fitted"]
    squares = pd.DataFrame({"rms": residual, "sigmas": residual / readings["std"]}) ** 2
    groups = squares.groupby(readings["sensor"].to_numpy(), sort=False)
    return (groups.mean() ** 0.5).assign(count=groups.size()).rename_axis("sensor")


def require_fit(readings: pd.DataFrame, sigmas: float, source: str) -> None:
    """Raise `SolverError` if a sensor is missed by more than `sigmas` of its noise, RMS."""
    missed = misfit(readings)["sigmas"]
    if (missed > sigmas).any():
        own = readings[readings["sensor"] == missed.idxmax()]
        worst = own.iloc[int(((own["value"] - own["fitted"]) / own["std"]).abs().argmax())]
        raise SolverError(
            f"{source}: the best fit misses {missed.idxmax()} by {missed.max():.0f} times its stated error, "
            f"most at {worst.name} (read {worst['value']:.4g}, fitted {worst['fitted']:.4g}).\n"
            "Check that reading, the units of feeds and sensors, and the sensor's std."
        )
