"""How much of an output's spread each of a plant's values causes, over its whole range. SALib does the statistics."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from SALib.analyze import morris as morris_analysis
from SALib.analyze import sobol as sobol_analysis
from SALib.sample import morris as morris_sampling
from SALib.sample import sobol as sobol_sampling

from adm1opt.arguments import check_count
from adm1opt.arrays import Array, Float
from adm1opt.calibration.experiments import Experiment, Ranges
from adm1opt.errors import InputError
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant

_MAX_RUNS = 2_000_000
# The columns of each table, under SALib's names.
_MORRIS = {"mu_star": "mu_star", "mu_star_conf": "mu_star_95", "mu": "mu", "sigma": "sigma"}
_SOBOL = {"ST": "total", "ST_conf": "total_95", "S1": "first_order", "S1_conf": "first_order_95"}


def morris(
    plant: Plant,
    log: Log,
    outputs: str | Iterable[str],
    parameters: Ranges = None,
    *,
    summary: str = "mean",
    initial: Mapping[str, float] | pd.Series | None = None,
    trajectories: int = 20,
    seed: int = 0,
) -> pd.DataFrame:
    """Screen a plant's values by their elementary effects on some outputs, under a log's feed.

    This is the method of Morris (1991), with the μ* of Campolongo et al. (2007). It takes `trajectories` × (k + 1)
    simulations for k values.

    Args:
        plant: the plant.
        log: the feed, from `plant.read_log`.
        outputs: one or more states or outputs of `simulate`, such as "Q_ch4".
        parameters: the values to vary, by the names that `plant.value` takes, or a lowest and a highest value for each
            name. By default they are those that `[estimate]` lists or else the kinetics, each over the central 95% of
            its prior.
        summary: the "mean", "min", "max" or "last" of each output over the log's rows.
        initial: the first state, as for `simulate`. By default each run starts from its own steady state.
        trajectories: the number of elementary effects of each value.
        seed: draws other trajectories.

    Returns:
        For each output and parameter, the strongest first: its range `low` to `high`, and the mean size `mu_star`, the
        mean `mu` and the standard deviation `sigma` of its effects. These are in the output's unit, for a change over
        the whole range. `mu_star_95` is half the width of the 95% interval of `mu_star`.

    Raises:
        InputError: if a name is unknown, or a range is impossible.
        SolverError: if a run cannot be simulated.

    Example:
        >>> effects = ao.morris(plant, log, "S_ac", ["k_m_ac", "k_m_su"], trajectories=4)
        >>> effects.loc["S_ac"].index[0]
        'k_m_ac'
    """
    experiment = Experiment.prepare(plant, log, outputs, parameters, summary, initial)
    problem = _describe(experiment, check_count(trajectories, "trajectories", least=2))
    rng = np.random.default_rng(check_count(seed, "seed"))
    shares = morris_sampling.sample(problem, trajectories, seed=rng)
    return _tabulate(experiment, shares, lambda y: morris_analysis.analyze(problem, shares, y, seed=rng), _MORRIS)


def sobol(
    plant: Plant,
    log: Log,
    outputs: str | Iterable[str],
    parameters: Ranges = None,
    *,
    summary: str = "mean",
    initial: Mapping[str, float] | pd.Series | None = None,
    samples: int = 512,
    seed: int = 0,
) -> pd.DataFrame:
    """Split the variance of some outputs among a plant's values, under a log's feed.

    These are the indices of Sobol' (2001), with the estimators of Saltelli et al. (2010). They take `samples` × (k + 2)
    simulations for k values, so screen those with `morris` first.

    Args:
        plant, log, outputs, parameters, summary, initial: as for `morris`.
        samples: the length of the Sobol' sequence, which is a power of two.
        seed: scrambles that sequence otherwise.

    Returns:
        For each output and parameter, the strongest first: its range `low` to `high`, the share of the variance that
        it causes alone, `first_order`, and with all of its interactions, `total`. The columns that end in `_95` are
        half the width of their 95% intervals.

    Raises:
        InputError: if a name is unknown, or a range is impossible.
        SolverError: if a run cannot be simulated.

    Example:
        >>> shares = ao.sobol(plant, log, "Q_ch4", {"maize.strength": (0.8, 1.2), "k_m_su": (20, 40)}, samples=32)
        >>> bool(shares.loc[("Q_ch4", "maize.strength"), "total"] > 0.8)
        True
    """
    if check_count(samples, "samples", least=2) & (samples - 1):
        raise InputError(f"samples should be a power of two, such as {2 ** int(samples).bit_length()}, not {samples}")
    experiment = Experiment.prepare(plant, log, outputs, parameters, summary, initial)
    problem = _describe(experiment, samples)
    rng = np.random.default_rng(check_count(seed, "seed"))
    options = {"calc_second_order": False, "seed": rng}
    shares = sobol_sampling.sample(problem, samples, **options)
    return _tabulate(experiment, shares, lambda y: sobol_analysis.analyze(problem, y, **options), _SOBOL)


def _describe(experiment: Experiment, repeats: int) -> dict[str, Any]:
    """Return SALib's problem, whose variables are shares of the ranges."""
    names = experiment.model.parameter_names
    if (runs := repeats * (len(names) + 2)) > _MAX_RUNS:
        raise InputError(f"that would take about {runs:,} simulations, and the limit is {_MAX_RUNS:,}")
    return {"num_vars": len(names), "names": list(names), "bounds": [[0.0, 1.0]] * len(names)}


def _tabulate(
    experiment: Experiment,
    shares: Float[Array, "runs parameters"],
    analyse: Callable[[Float[Array, "runs"]], Any],
    columns: Mapping[str, str],
) -> pd.DataFrame:
    """Return the indices of each output, in the order of the first column. Those of a constant output are zero."""
    low, high = experiment.bounds
    tables = {}
    for output, y in zip(experiment.outputs, experiment.run(shares).T, strict=True):
        found = analyse(y) if np.ptp(y) else dict.fromkeys(columns, 0.0)
        table = {ours: np.asarray(found[theirs]) for theirs, ours in columns.items()} | {"low": low, "high": high}
        tables[output] = pd.DataFrame(table, experiment.model.parameter_names).sort_values(
            next(iter(table)), ascending=False
        )
    return pd.concat(tables, names=["output", "parameter"])
