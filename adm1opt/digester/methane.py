"""Where a plant's methane comes from, and where it goes."""

import numpy as np
import pandas as pd

from adm1opt.arguments import check_type
from adm1opt.dae.equations import Scalar, Values
from adm1opt.dae.names import qualify
from adm1opt.digester.conservation import PlantState
from adm1opt.digester.system import get_plant
from adm1opt.inference.estimate import Estimate
from adm1opt.plant.plant import Plant
from adm1opt.plant.tables import DIGESTER

RESIDUAL = "potential leaving with the digestate"
_LEAST_SHARE = 1e-5  # Less is shown as none.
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
    """Return the `methane_balance` of a result table.

    The liquid overflows only while a dose comes in, which may be between the rows. So what leaves with it is known
    only from the steps of a `fit`, and so is what short spells of an engine or a flare draw.
    """
    times = pd.DatetimeIndex(table.index)
    # A row's rates are those of the time before it.
    days = np.diff(((times - times[0]) / pd.Timedelta(days=1)).to_numpy(), prepend=-1e-9)
    means = {f"made in {t or DIGESTER}": np.average(table[qualify(t, "Q_ch4")], weights=days) for t in plant.all_tanks}
    outputs: Values = {str(name): column.to_numpy() for name, column in table.items()}
    if fit:
        outputs = dict(zip(fit.problem.model.output_names, fit.trajectory.outputs.T, strict=True))
        days = np.diff(fit.problem.grid.clip(fit.problem.times[0] - 1e-9, fit.problem.times[-1]))
    is_used = {"Q_engines": plant.engines, "Q_flared": plant.flares, "Q_vented": plant.gas_store}
    flows = {words: outputs[name] * outputs["store_CH4"] / 100 for name, words in _USES.items() if is_used[name]}
    flows |= {RESIDUAL: _find_residual(fit, outputs)} if fit else {}
    mean = pd.Series(means | {name: np.average(flow, weights=days) for name, flow in flows.items()})
    share = mean / sum(means.values())
    return pd.DataFrame({"mean": mean, "share": share}).mask(share < _LEAST_SHARE, 0.0).rename_axis("methane")


def _find_residual(fit: Estimate, outputs: Values) -> Scalar:
    """Return the methane potential that leaves in each step of an estimate, in m³/d."""
    problem = fit.problem
    model = problem.model
    controls = problem.steps.values * np.exp(fit.trajectory.errors)
    inputs = model.inputs(controls, model.get_parameters(fit.trajectory.points[1:]))
    named = dict(zip(model.dae.inputs, inputs.T, strict=True))
    return PlantState(get_plant(problem).topology, outputs, named).residual_methane
