"""Score an estimator on drawn twins, or on stored series.

    python benchmarks/accuracy.py --method ukf --twins 104
    python benchmarks/accuracy.py --method ukf --twins 200 --days 20 --varied-plants
    python benchmarks/accuracy.py --method collocation --series FOLDER

FOLDER holds plant.toml and one folder for each series, with log.csv and truth.csv or truth.csv.gz.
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
from adm1opt.files import shipped
from adm1opt.methods import METHODS, estimator_class
from adm1opt.twins.scenarios import HISTORIES, MODES


def drawn_plant(rng):
    """From a lab reactor to a large plant, with any library substrates, and a gas meter among other sensors."""
    volume, library = 10 ** rng.uniform(-2, 3.8), sorted(shipped("models", "substrates"))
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


def drawn(method, plant, days, seed):
    mode, history = list(MODES)[seed % len(MODES)], HISTORIES[seed // len(MODES) % len(HISTORIES)]
    rng, twin = np.random.default_rng(seed), None
    while twin is None:
        try:
            step = "1h" if plant else str(rng.choice(["1h", "3h", "6h", "24h"]))
            twin = ao.twin(plant or drawn_plant(rng), mode, seed, days=days, history=history, step=step)
        except ao.SolverError:  # no digester lives on this drawn plant
            if plant:
                raise
    return estimated(method, history, f"{mode}_{seed}", twin.plant, twin.log, twin.truth)


def stored(method, plant, folder):
    truth = pd.read_csv(next(folder.glob("truth.csv*")), index_col="time", parse_dates=True)
    return estimated(method, "all", folder.name, plant, plant.read_log(folder / "log.csv"), truth)


def estimated(method, group, name, plant, log, truth):
    started = time.perf_counter()
    try:
        fit = estimator_class(method)().estimate(plant, log)
    except ao.SolverError as error:
        print(f"{name:20} FAILED: {error}", flush=True)
        return None
    figures, kinds = ao.score([(fit.table, truth)]), Counter(fit.incidents["kind"])
    kinds += Counter({"rows lost": int(fit.table.get("lost", np.zeros(1)).sum())})
    kinds += Counter({"rescued": fit.statistics.get("rescued", 0)})
    shown = "  ".join(f"{key} {figures[key]:.3g}" for key in ("overall", "coverage", "fos_tac_rmse"))
    print(f"{name:20} {shown}  {time.perf_counter() - started:.0f} s  {dict(kinds) or ''}", flush=True)
    return group, (fit.table, truth), set(kinds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", choices=METHODS, default="collocation")
    parser.add_argument("--series", type=Path)
    parser.add_argument("--twins", type=int, default=32)
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--days", type=float, default=60)
    parser.add_argument("--plant", type=Path, default=Path(__file__).with_name("plant.toml"))
    parser.add_argument("--varied-plants", action="store_true", help="draw a plant for each twin")
    given = parser.parse_args()

    if given.series:
        job = partial(stored, given.method, ao.Plant.load(given.series / "plant.toml"))
        cases = sorted(path.parent for path in given.series.glob("*/log.csv"))
    else:
        job = partial(drawn, given.method, None if given.varied_plants else ao.Plant.load(given.plant), given.days)
        cases = range(given.first_seed, given.first_seed + given.twins)
    with ProcessPoolExecutor() as pool:
        done = [one for one in pool.map(job, cases) if one]

    names = dict.fromkeys([*(group for group, *_ in done), "all"])
    groups = {name: [run for group, run, _ in done if name in (group, "all")] for name in names}
    print(f"\n{len(done)} of {len(cases)} gave an estimate")
    print("Series with incidents:", dict(Counter(kind for *_, kinds in done for kind in kinds)))
    if given.method == "mhe":
        print("Rows by status:", dict(Counter(status for table, _ in groups["all"] for status in table["status"])))
    print(pd.DataFrame({name: ao.score(runs) for name, runs in groups.items()}).round(3).to_string())
    errors = pd.concat([ao.nrmse(*run) for run in groups["all"]], axis=1)
    print(f"\nNRMSE in %, median over the series\n{errors.median(axis=1).round(1).to_string()}")


if __name__ == "__main__":
    main()
