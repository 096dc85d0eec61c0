"""A trajectory against the readings."""

import numpy as np
import pandas as pd

from adm1opt.core.species import GAS_FLOWS
from adm1opt.errors import SolverError
from adm1opt.estimation.problem import Problem, Trajectory
from adm1opt.plant.events import Readings
from adm1opt.simulation.operation import degradable_cod

_LEAST_YIELD = 0.08  # m³ of gas per kg of degradable COD; a working digester gives about 0.5


def fitted_readings(problem: Problem, trajectory: Trajectory, readings: Readings) -> pd.DataFrame:
    """Each reading, at the start of its period: `sensor`, `value`, `fitted` and the sensor's `std`."""
    model = problem.model
    shown = model.read(trajectory.outputs, model.values(trajectory.points[1:])[:, len(model.dae.states) :])
    middles = (shown + np.vstack([shown[:1], shown[:-1]])) / 2
    totals = np.cumsum(np.vstack([0 * shown[:1], middles * np.diff(problem.grid)[:, None]]), axis=0)
    first, last = np.searchsorted(problem.grid, readings.start), np.searchsorted(problem.grid, readings.end)
    summed, length = totals[last, readings.sensor] - totals[first, readings.sensor], readings.end - readings.start
    fitted = np.divide(summed, length, out=shown[last - 1, readings.sensor], where=length > 0)

    columns = {
        "sensor": [model.instruments[j].name for j in readings.sensor],
        "value": readings.value,
        "fitted": fitted,
    }
    return pd.DataFrame(columns | {"std": model.reading_noise(readings.sensor, fitted)}, problem.clock(readings.start))


def misfit(readings: pd.DataFrame) -> pd.DataFrame:
    """For each sensor, the RMS residual in its own unit (`rms`) and over its noise (`sigmas`), and the `count`."""
    residual = readings["value"] - readings["fitted"]
    squares = pd.DataFrame({"rms": residual, "sigmas": residual / readings["std"]}) ** 2
    groups = squares.groupby(readings["sensor"].to_numpy(), sort=False)
    return (groups.mean() ** 0.5).assign(count=groups.size()).rename_axis("sensor")


def require_fit(readings: pd.DataFrame, sigmas: float, source: str, once: float) -> None:
    """Raise `SolverError` if a sensor is missed by more than `sigmas` of its noise, RMS, or `once` by that many."""
    missed = ((readings["value"] - readings["fitted"]) / readings["std"]).abs()
    if (misfit(readings)["sigmas"] > sigmas).any() or (missed > once).any():
        worst = readings.iloc[int(missed.argmax())]
        raise SolverError(
            f"{source}: the best fit misses {worst['sensor']} by up to {missed.max():.0f} times its stated error, "
            f"at {worst.name} (read {worst['value']:.4g}, fitted {worst['fitted']:.4g}).\n"
            "Check the readings there, the units of feeds and sensors, and the sensor's std."
        )


def require_witness(values: pd.DataFrame, problem: Problem) -> None:
    """Raise `SolverError` if a digester is said to be all but dead on the word of gas meters alone.

    Far too little gas is what a wrong unit looks like, and a dead digester would fit that too.
    """
    measured = {problem.model.instruments[j].output for j in np.unique(problem.used.sensor)}
    if not (problem.plant and measured <= set(GAS_FLOWS)):
        return
    load = problem.schedule.opening(np.inf) @ degradable_cod(problem.plant)
    if problem.times[-1] >= 1 and values["Q_gas"].mean() < _LEAST_YIELD * load:
        raise SolverError(
            f"{problem.source}: only a dead digester gives so little gas for this feed.\n"
            "Check the units of feeds and gas meters or, if it is dead, add a pH reading."
        )
