"""Where a plant's methane comes from, and where it goes."""

import numpy as np
import pandas as pd

from adm1opt.arguments import check_type
from adm1opt.dae.names import qualify
from adm1opt.digester.conservation import PlantState
from adm1opt.digester.flowsheet import RESIDUAL_METHANE
from adm1opt.digester.system import get_plant
from adm1opt.inference.estimate import Estimate
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import DIGESTER

RESIDUAL = "potential leaving with the digestate"
_USES = {"Q_engines": "burned by the engines", "Q_flared": "flared or metered out", "Q_vented": "let off unlogged"}


def methane_balance(fit: Estimate) -> pd.DataFrame:
    """Account for a plant's methane over the time of an estimate or a forecast.

    Args:
        fit: the estimate.

    Returns:
        The `mean` in m³/d, and its `share` of all that was made. There is a row for what each tank made, for each way
        out of a gas store, and for what the degradable matter that left the plant could still have given.

    Raises:
        InputError: if the estimate is not of a plant.

    Example:
        >>> ao.methane_balance(ao.UKF().estimate(plant, log)).index.tolist()
        ['made in digester', 'potential leaving with the digestate']
    """
    plant = get_plant(check_type(fit, "fit", Estimate).problem)
    return tabulate_methane(plant, fit.values, fit)


def tabulate_methane(plant: Plant, table: pd.DataFrame, fit: Estimate | None = None) -> pd.DataFrame:
    """Return the `methane_balance` of a result table. A `fit` of the plant gives a potential that the table lacks."""
    times = pd.DatetimeIndex(table.index)
    days = ((times - times[0]) / pd.Timedelta(days=1)).to_numpy()
    flows = {f"made in {tank or DIGESTER}": table[qualify(tank, "Q_ch4")] for tank in plant.all_tanks}
    if "store_CH4" in table:
        is_used = {"Q_engines": plant.engines, "Q_flared": plant.flares, "Q_vented": True}
        flows |= {words: table[name] * table["store_CH4"] / 100 for name, words in _USES.items() if is_used[name]}
    if RESIDUAL_METHANE in table:
        flows[RESIDUAL] = table[RESIDUAL_METHANE]
    # A row's rates are those of the time before it.
    means = {name: np.average(flow, weights=np.diff(days, prepend=-1e-9)) for name, flow in flows.items()}
    if fit and RESIDUAL not in means:
        means[RESIDUAL] = _find_mean_residual(fit)
    mean = pd.Series(means).clip(lower=0)
    return pd.DataFrame({"mean": mean, "share": mean / mean.iloc[: len(plant.all_tanks)].sum()}).rename_axis("methane")


def _find_mean_residual(fit: Estimate) -> float:
    problem = fit.problem
    model = problem.model
    controls = problem.steps.values * np.exp(fit.trajectory.errors)
    inputs = model.inputs(controls, model.get_parameters(fit.trajectory.points[1:]))
    outputs = dict(zip(model.output_names, fit.trajectory.outputs.T, strict=True))
    state = PlantState(get_plant(problem).topology, outputs, dict(zip(model.dae.inputs, inputs.T, strict=True)))
    return float(np.average(state.residual_methane, weights=np.diff(problem.grid)))
