"""From values and their standard deviations to what a result table shows: bands and probabilities."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr

from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.names import get_unit_name, qualify
from adm1opt.inference.layout import Trajectory, Uncertainty
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem

ALARM_PROBABILITY = "alarm_probability"


def make_result_table(problem: Problem, values: pd.DataFrame, spread: pd.DataFrame, limit: float) -> pd.DataFrame:
    """Add what operators watch, and `NAME_std`, to the values. A positive quantity's `spread` is its logarithm's."""
    watched = problem.system.compute_indicators(problem.schedule, problem.times, values)
    chances = {
        name: exceedance(values[name].to_numpy(), spread[name].to_numpy(), name in problem.model.dae.positive, limit)
        for name in problem.model.alarms
    }
    watched |= make_alarm_columns(problem.model, chances)
    positive = spread.columns.isin(problem.model.dae.positive)
    std = half_width(values[spread.columns].to_numpy(), spread.to_numpy(), positive)
    added = pd.DataFrame(watched, values.index), pd.DataFrame(std, values.index, spread.columns).add_suffix("_std")
    return pd.concat([values, *added], axis=1)


def make_alarm_columns(model: Model, chances: Mapping[str, Float[Array, "rows"]]) -> dict[str, Float[Array, "rows"]]:
    """Return a result table's columns for the probability of each of a model's alarms, and for the highest."""
    columns = {get_alarm_column(model, name): chance for name, chance in chances.items()}
    return columns | {ALARM_PROBABILITY: np.max([*chances.values()], axis=0)} if chances else {}


def get_alarm_column(model: Model, output: str) -> str:
    """Return the column that has the probability of one of a model's alarms."""
    return qualify(get_unit_name(output) if isinstance(model.alarm, tuple) else "", ALARM_PROBABILITY)


def half_width(
    value: Float[Array, "... n"], std: Float[Array, "... n"], log: Bool[Array, "n"]
) -> Float[Array, "... n"]:
    """Return half the 1σ interval. Where `std` is of a logarithm and large, the first-order figure is too narrow."""
    return np.where(log, value * np.sinh(np.minimum(std, 5.0)), std)


def exceedance(value: Float[Array, "..."], std: Float[Array, "..."], log: bool, above: float) -> Float[Array, "..."]:
    """Return the probability that a quantity is above a value. With `log`, `std` is that of its logarithm."""
    with np.errstate(divide="ignore"):
        excess = np.log(value / max(above, 0.0)) if log else value - above
    return ndtr(excess / (std + 1e-300))


def find_exceedance(
    model: Model, trajectory: Trajectory, uncertainty: Uncertainty, name: str, above: float
) -> Float[Array, "steps"]:
    """Return the probability that an output is above a value, at the end of each step."""
    j = model.output_names.index(name)
    return exceedance(trajectory.outputs[:, j], uncertainty.outputs[:, j], name in model.dae.positive, above)
