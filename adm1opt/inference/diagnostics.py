"""Residuals: a trajectory against the readings."""

import numpy as np
import pandas as pd

from adm1opt.dae.data import Readings
from adm1opt.errors import SolverError
from adm1opt.inference.layout import Trajectory
from adm1opt.inference.observation import observation_matrix
from adm1opt.inference.problem import Problem


def compare_readings(problem: Problem, trajectory: Trajectory, readings: Readings) -> pd.DataFrame:
    """Return each reading by the start of its period, with its `sensor`, `value`, `fitted` value and `std`."""
    model = problem.model
    predicted = model.read(trajectory.outputs, model.get_parameters(trajectory.points[1:]))
    periods = np.clip([readings.start, readings.end], problem.grid[0], problem.grid[-1])
    # A trajectory has no outputs at its start, so those of its first step stand in for them.
    means = observation_matrix(problem.grid, *periods) @ np.vstack([predicted[:1], predicted])
    fitted = means[np.arange(len(readings)), readings.sensor]
    names = [model.instrument_names[j] for j in readings.sensor]
    columns = {"sensor": names, "value": readings.value, "fitted": fitted, "std": model.reading_std(readings, fitted)}
    return pd.DataFrame(columns, problem.to_times(readings.start))


def summarise_misfit(readings: pd.DataFrame) -> pd.DataFrame:
    """Return each sensor's RMS residual in its own unit (`rms`) and over its noise (`sigmas`), and its `count`."""
    residual = readings["value"] - readings["fitted"]
    squares = pd.DataFrame({"rms": residual, "sigmas": residual / readings["std"]}) ** 2
    groups = squares.groupby(readings["sensor"].to_numpy(), sort=False)
    return (groups.mean() ** 0.5).assign(count=groups.size()).rename_axis("sensor")


def check_misfit(
    problem: Problem, readings: pd.DataFrame, innovations: pd.DataFrame | None, max_rms: float, once: float
) -> None:
    """Raise `SolverError` if a sensor is missed by more than `max_rms` sigmas, or a trusted reading by `once`.

    Args:
        readings: the problem's used ones, from `compare_readings`.
        innovations: those of a causal estimate. Its path has not yet seen the average that it is compared with, so a
            sensor counts only if they miss it too.
    """
    readings = readings.assign(
        std=problem.reading_std(problem.used, readings["fitted"].to_numpy()),
        limit=np.where(problem.model.outlier_chances[problem.used.sensor] > 0, np.inf, once),
    )
    if innovations is not None:
        used = innovations.query("used")
        surprise = (used["sigmas"] ** 2).groupby(used["sensor"]).mean() ** 0.5
        readings = readings[readings["sensor"].isin(surprise.index[surprise > max_rms])]
    missed = ((readings["value"] - readings["fitted"]) / readings["std"]).abs()
    if (summarise_misfit(readings)["sigmas"] > max_rms).any() or (missed > readings["limit"]).any():
        worst = readings.iloc[int(missed.argmax())]
        raise SolverError(
            f"{problem.source}: the best fit misses {worst['sensor']} by up to {missed.max():.0f} times its error, "
            f"at {worst.name} (read {worst['value']:.4g}, fitted {worst['fitted']:.4g}).\n"
            "Check the readings there, the units of feeds and sensors, and the sensor's std."
        )
