"""Score an estimator on drawn twins, or on stored series.

    python benchmarks/accuracy.py --method ukf --twins 104
    python benchmarks/accuracy.py --method ukf --twins 200 --days 20 --varied-plants
    python benchmarks/accuracy.py --method collocation --series FOLDER [--split SPLIT.json]
    python benchmarks/accuracy.py --method pinn --twins 32 --start 2026-01-13 --end 2026-01-18

FOLDER holds plant.toml and one folder for each series, with log.csv and truth.csv or truth.csv.gz. With a split,
only its test series are used.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import adm1opt as ao
from adm1opt.estimators.registry import METHODS, get_estimator_class
from adm1opt.files import read_shipped
from adm1opt.twins.scenarios import HISTORIES, MODES


def drawn_plant(rng):
    """From a lab reactor to a large plant, with any library substrates, and a gas meter among other sensors."""
    volume, library = 10 ** rng.uniform(-2, 3.8), sorted(read_shipped("models", "substrates"))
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


def drawn(method, window, plant, days, seed):
    mode, history = list(MODES)[seed % len(MODES)], HISTORIES[seed // len(MODES) % len(HISTORIES)]
    rng, twin = np.random.default_rng(seed), None
    while twin is None:
        try:
            step = "1h" if plant else str(rng.choice(["1h", "3h", "6h", "24h"]))
            twin = ao.twin(plant or drawn_plant(rng), mode, seed, days=days, history=history, step=step)
        except ao.SolverError:  # no digester lives on this drawn plant
            if plant:
                raise
    return estimated(method, history, f"{mode}_{seed}", twin.plant, twin.log.between(*window), twin.truth)


def stored(method, window, plant, folder):
    truth = pd.read_csv(next(folder.glob("truth.csv*")), index_col="time", parse_dates=True)
    return estimated(method, "all", folder.name, plant, plant.read_log(folder / "log.csv").between(*window), truth)


def estimated(method, group, name, plant, log, truth):
    estimator, started = get_estimator_class(method)(), time.process_time()
    try:
        fit = estimator.estimate(plant, log)
    except ao.SolverError as error:
        print(f"{name:20} FAILED: {error}", flush=True)
        return None
    seconds = time.process_time() - started
    figures, kinds = ao.score([(fit.table, truth)]), Counter(fit.incidents["kind"])
    kinds += Counter({"rows lost": int(fit.table.get("lost", np.zeros(1)).sum())})
    kinds += Counter({"rescued": fit.statistics.get("rescued", 0)})
    shown = "  ".join(f"{key} {figures[key]:.3g}" for key in ("overall", "coverage", "fos_tac_rmse"))
    print(f"{name:20} {shown}  {seconds:.0f} CPU s  {dict(kinds) or ''}", flush=True)
    extra = {"seconds": seconds, "holding the prior": held(fit, truth), "data loss over the truth's": loss(fit, truth)}
    return (
        group,
        (fit.table, truth),
        {"mode": name.rpartition("_")[0], "overall": figures["overall"]} | extra,
        set(kinds),
    )


def held(fit, truth):
    """The overall NRMSE of holding the prior's mean throughout."""
    problem, model = fit.problem, fit.problem.model
    flows = problem.schedule.values[:1]
    y, parameters = model.decode(problem.prior.mean[None], flows)
    row = model.integrator.outputs(y, model.inputs(flows, parameters))
    return ao.nrmse(pd.DataFrame(row.repeat(len(fit.times), 0), fit.times, fit.values.columns), truth).median()


def loss(fit, truth):
    """The readings' squared residuals over those of the true state, where the truth has what was read."""
    sensors = {s.name: s for s in fit.problem.model.instruments if s.output in truth and not s.averaged}
    readings = fit.readings[fit.readings["sensor"].isin(sensors)]
    true = [sensors[name].scale * truth.at[stamp, sensors[name].output] for stamp, name in readings["sensor"].items()]
    ours, truths = (np.sum(((readings["value"] - own) / readings["std"]) ** 2) for own in (readings["fitted"], true))
    return ours / truths if truths else np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", choices=METHODS, default="collocation")
    parser.add_argument("--series", type=Path)
    parser.add_argument("--twins", type=int, default=32)
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--days", type=float, default=60)
    parser.add_argument("--plant", type=Path, default=Path(__file__).parents[1] / "models/benchmark_plant.toml")
    parser.add_argument("--varied-plants", action="store_true", help="draw a plant for each twin")
    parser.add_argument("--split", type=Path)
    parser.add_argument("--start")
    parser.add_argument("--end")
    given = parser.parse_args()
    window = given.start, given.end

    if given.series:
        job = partial(stored, given.method, window, ao.Plant.load(given.series / "plant.toml"))
        cases = sorted(path.parent for path in given.series.glob("*/log.csv"))
        cases = [given.series / name for name in ao.Split.load(given.split).test] if given.split else cases
    else:
        job = partial(
            drawn, given.method, window, None if given.varied_plants else ao.Plant.load(given.plant), given.days
        )
        cases = range(given.first_seed, given.first_seed + given.twins)
    with ProcessPoolExecutor() as pool:
        done = [one for one in pool.map(job, cases) if one]

    names = dict.fromkeys([*(group for group, *_ in done), "all"])
    groups = {name: [run for group, run, *_ in done if name in (group, "all")] for name in names}
    print(f"\n{len(done)} of {len(cases)} gave an estimate")
    print("Series with incidents:", dict(Counter(kind for *_, kinds in done for kind in kinds)))
    if given.method == "mhe":
        print("Rows by status:", dict(Counter(status for table, _ in groups["all"] for status in table["status"])))
    print(pd.DataFrame({name: ao.score(runs) for name, runs in groups.items()}).round(3).to_string())
    extras = pd.DataFrame([extra for _, _, extra, _ in done])
    by_mode = pd.concat([extras.groupby("mode").mean(), extras.drop(columns="mode").agg(["mean", "max"])])
    print(f"\n{by_mode.round(2).to_string()}")
    errors = pd.concat([ao.nrmse(*run) for run in groups["all"]], axis=1)
    print(f"\nNRMSE in %, median over the series\n{errors.median(axis=1).round(1).to_string()}")


if __name__ == "__main__":
    main()
