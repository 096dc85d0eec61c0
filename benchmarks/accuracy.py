"""Score an estimator on drawn twins, or on stored series.

    python benchmarks/accuracy.py --method ukf --twins 104
    python benchmarks/accuracy.py --method ukf --twins 200 --days 20 --varied-plants
    python benchmarks/accuracy.py --method collocation --series FOLDER [--split SPLIT.json]
    python benchmarks/accuracy.py --method pinn --twins 32 --start 2026-01-13 --end 2026-01-18

FOLDER holds plant.toml and one folder for each series, with log.csv and truth.csv or truth.csv.gz. With a split,
only its test series are used.
"""

import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cases import list_cases, make_parser

import adm1opt as ao
from adm1opt.estimators.registry import get_estimator_class
from adm1opt.files import read_shipped
from adm1opt.twins.scenarios import BENCHMARK_MODES, HISTORIES


class Outcome(NamedTuple):
    """One series: its result table and truth as a `pair`, further `figures`, and its kinds of incident."""

    group: str
    pair: tuple[pd.DataFrame, pd.DataFrame]
    figures: dict
    incidents: set[str]


def draw_plant(rng):
    """Draw anything from a lab reactor to a large plant, with library substrates, a gas meter and other sensors."""
    volume = 10 ** rng.uniform(-2, 3.8)
    library = sorted(read_shipped("models", "substrates"))
    substrates = {
        str(rng.choice(["cattle_manure", "swine_manure"])),
        *map(str, rng.choice(library, rng.integers(1, 5))),
    }
    extras = [name for name in ("CH4", "pH", "TS", "VFA", "TAC", "NH4_N", "acetate") if rng.random() < 0.55]
    digester = {"liquid_volume_m3": volume, "gas_volume_m3": volume * rng.uniform(0.1, 0.4)}
    digester |= {"temperature_c": rng.uniform(33, 44), "convention": str(rng.choice(["conservative", "pyadm1ode"]))}
    feeds = {name: {"substrate": name, "unit": str(rng.choice(["t/d", "t/d", "kg"]))} for name in sorted(substrates)}
    gas = {"rel_std": rng.uniform(0.02, 0.06), "averaged": bool(rng.random() < 0.4)}
    return ao.Plant.from_dict(
        {"digester": digester, "feeds": feeds, "sensors": {"Q_gas": gas} | {name: {} for name in extras}}
    )


def score_twin(method, window, plant, days, seed):
    """Score a method on a twin of `plant` or, if that is None, of a drawn plant."""
    mode = BENCHMARK_MODES[seed % len(BENCHMARK_MODES)]
    history = HISTORIES[seed // len(BENCHMARK_MODES) % len(HISTORIES)]
    rng = np.random.default_rng(seed)
    twin = None
    while twin is None:
        try:
            step = "1h" if plant else str(rng.choice(["1h", "3h", "6h", "24h"]))
            twin = ao.twin(plant or draw_plant(rng), mode, seed, days=days, history=history, step=step)
        except ao.SolverError:  # No digester lives on this drawn plant.
            if plant:
                raise
    return score_log(method, history, f"{mode}_{seed}", twin.plant, twin.log.between(*window), twin.truth)


def read_truth(folder):
    """Return the truth of a stored series."""
    return pd.read_csv(next(folder.glob("truth.csv*")), index_col="time", parse_dates=True)


def score_series(method, window, plant, folder):
    """Score a method on the stored series in a folder."""
    log = plant.read_log(folder / "log.csv").between(*window)
    return score_log(method, "all", folder.name, plant, log, read_truth(folder))


def score_log(method, group, name, plant, log, truth):
    """Estimate a log, print a line, and return its `Outcome`. Return None if the estimator fails."""
    estimator = get_estimator_class(method)()
    started = time.process_time()
    try:
        fit = estimator.estimate(plant, log)
    except ao.SolverError as error:
        print(f"{name:20} FAILED: {error}", flush=True)
        return None
    seconds = time.process_time() - started
    figures = ao.score([(fit.table, truth)])
    kinds = Counter(fit.incidents["kind"])
    kinds += Counter({"rows lost": int(fit.table.get("lost", np.zeros(1)).sum())})
    kinds += Counter({"rescued": fit.statistics.get("rescued", 0)})
    shown = "  ".join(f"{key} {figures[key]:.3g}" for key in ("overall", "coverage", "fos_tac_rmse"))
    print(f"{name:20} {shown}  {seconds:.0f} CPU s  {dict(kinds) or ''}", flush=True)
    extra = {
        "seconds": seconds,
        "holding the prior": score_prior(fit, truth),
        "data loss over the truth's": compute_loss_ratio(fit, truth),
    }
    first = {"mode": name.rpartition("_")[0], "overall": figures["overall"]}
    return Outcome(group, (fit.table, truth), first | extra, set(kinds))


def score_prior(fit, truth):
    """Return the overall NRMSE of holding the prior's mean throughout."""
    problem = fit.problem
    model = problem.model
    flows = problem.schedule.values[:1]
    y, parameters = model.decode(problem.prior.mean[None], flows)
    row = model.integrator.outputs(y, model.inputs(flows, parameters))
    return ao.nrmse(pd.DataFrame(row.repeat(len(fit.times), 0), fit.times, fit.values.columns), truth).median()


def compute_loss_ratio(fit, truth):
    """Return the readings' squared residuals over those of the true state, where the truth has what was read."""
    sensors = {s.name: s for s in fit.problem.model.instruments if s.output in truth and not s.averaged}
    readings = fit.readings[fit.readings["sensor"].isin(sensors)]
    true = [sensors[name].scale * truth.at[stamp, sensors[name].output] for stamp, name in readings["sensor"].items()]
    true_loss = np.sum(((readings["value"] - true) / readings["std"]) ** 2)
    return (
        np.sum(((readings["value"] - readings["fitted"]) / readings["std"]) ** 2) / true_loss if true_loss else np.nan
    )


def main():
    parser = make_parser(__doc__, "collocation", twins=32, first_seed=7000)
    parser.add_argument("--days", type=float, default=60)
    parser.add_argument("--plant", type=Path, default=Path(__file__).parents[1] / "models/benchmark_plant.toml")
    parser.add_argument("--varied-plants", action="store_true", help="draw a plant for each twin")
    parser.add_argument("--split", type=Path)
    parser.add_argument("--start")
    parser.add_argument("--end")
    arguments = parser.parse_args()
    window = arguments.start, arguments.end
    cases = list_cases(arguments)
    if arguments.series:
        job = partial(score_series, arguments.method, window, ao.Plant.load(arguments.series / "plant.toml"))
        cases = [arguments.series / name for name in ao.Split.load(arguments.split).test] if arguments.split else cases
    else:
        plant = None if arguments.varied_plants else ao.Plant.load(arguments.plant)
        job = partial(score_twin, arguments.method, window, plant, arguments.days)
    with ProcessPoolExecutor(arguments.workers) as pool:
        done = list(filter(None, pool.map(job, cases)))

    names = dict.fromkeys([*(outcome.group for outcome in done), "all"])
    groups = {name: [outcome.pair for outcome in done if name in (outcome.group, "all")] for name in names}
    print(f"\n{len(done)} of {len(cases)} gave an estimate")
    print("Series with incidents:", dict(Counter(kind for outcome in done for kind in outcome.incidents)))
    if arguments.method == "mhe":
        print("Rows by status:", dict(Counter(status for table, _ in groups["all"] for status in table["status"])))
    print(pd.DataFrame({name: ao.score(runs) for name, runs in groups.items()}).round(3).to_string())
    extras = pd.DataFrame([outcome.figures for outcome in done])
    by_mode = pd.concat([extras.groupby("mode").mean(), extras.drop(columns="mode").agg(["mean", "max"])])
    print(f"\n{by_mode.round(2).to_string()}")
    errors = pd.concat([ao.nrmse(*run) for run in groups["all"]], axis=1)
    print(f"\nNRMSE in %, median over the series\n{errors.median(axis=1).round(1).to_string()}")


if __name__ == "__main__":
    main()
