"""A trajectory against the readings."""

import numpy as np
import pandas as pd

from adm1opt.dae.data import Readings
from adm1opt.errors import SolverError
from adm1opt.inference.problem import Problem, Trajectory


def compare_readings(problem: Problem, trajectory: Trajectory, readings: Readings) -> pd.DataFrame:
    """Each reading, at the start of its period: `sensor`, `value`, `fitted` and the sensor's `std`."""
    model = problem.model
    shown = model.read(trajectory.outputs, model.to_physical(trajectory.points[1:])[:, len(model.dae.states) :])
    middles = (shown + np.vstack([shown[:1], shown[:-1]])) / 2
    totals = np.cumsum(np.vstack([0 * shown[:1], middles * np.diff(problem.grid)[:, None]]), axis=0)
    first, last = (np.searchsorted(problem.grid, own).clip(0, len(shown)) for own in (readings.start, readings.end))
    summed, length = (
        totals[last, readings.sensor] - totals[first, readings.sensor],
        problem.grid[last] - problem.grid[first],
    )
    fitted = np.divide(summed, length, out=shown[last - 1, readings.sensor], where=length > 0)

    columns = {
        "sensor": [model.instruments[j].name for j in readings.sensor],
        "value": readings.value,
        "fitted": fitted,
    }
    return pd.DataFrame(columns | {"std": model.reading_std(readings, fitted)}, problem.to_times(readings.start))


def summarise_misfit(readings: pd.DataFrame) -> pd.DataFrame:
    """For each sensor, the RMS residual in its own unit (`rms`) and over its noise (`sigmas`), and the `count`."""
    residual = readings["value"] - readings["fitted"]
    squares = pd.DataFrame({"rms": residual, "sigmas": residual / readings["std"]}) ** 2
    groups = squares.groupby(readings["sensor"].to_numpy(), sort=False)
    return (groups.mean() ** 0.5).assign(count=groups.size()).rename_axis("sensor")


def require_fit(readings: pd.DataFrame, sigmas: float, source: str, once: float) -> None:
    """Raise `SolverError` if a sensor is missed by more than `sigmas` of its noise, RMS, or `once` by that many."""
    missed = ((readings["value"] - readings["fitted"]) / readings["std"]).abs()
    if (summarise_misfit(readings)["sigmas"] > sigmas).any() or (missed > once).any():
        worst = readings.iloc[int(missed.argmax())]
        raise SolverError(
            f"{source}: the best fit misses {worst['sensor']} by up to {missed.max():.0f} times its stated error, "
            f"at {worst.name} (read {worst['value']:.4g}, fitted {worst['fitted']:.4g}).\n"
            "Check the readings there, the units of feeds and sensors, and the sensor's std."
        )
