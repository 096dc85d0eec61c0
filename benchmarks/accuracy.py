"""Score the collocation estimator on drawn twins, or on stored series.

    python benchmarks/accuracy.py --twins 32
    python benchmarks/accuracy.py --series FOLDER

FOLDER holds plant.toml and one folder for each series, with log.csv and truth.csv or truth.csv.gz.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

import adm1opt as ao
from adm1opt.twins.scenarios import MODES


def drawn(plant, days, seed):
    mode = list(MODES)[seed % len(MODES)]
    twin = ao.twin(plant, mode, seed, days=days)
    return estimated(f"{mode}_{seed}", twin.plant, twin.log, twin.truth)


def stored(plant, folder):
    truth = pd.read_csv(next(folder.glob("truth.csv*")), index_col="time", parse_dates=True)
    return estimated(folder.name, plant, plant.read_log(folder / "log.csv"), truth)


def estimated(name, plant, log, truth):
    started = time.perf_counter()
    try:
        fit = ao.Collocation().estimate(plant, log)
    except ao.SolverError as error:
        print(f"{name:20} FAILED: {error}", flush=True)
        return None
    figures = ao.score([(fit.table, truth)])
    shown = "  ".join(f"{key} {figures[key]:.3g}" for key in ("overall", "coverage", "fos_tac_rmse"))
    print(
        f"{name:20} {shown}  {fit.statistics['iterations']} iterations  {time.perf_counter() - started:.0f} s",
        flush=True,
    )
    return fit.table, truth


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=Path)
    parser.add_argument("--twins", type=int, default=32)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--days", type=float, default=60)
    parser.add_argument("--plant", type=Path, default=Path(__file__).with_name("plant.toml"))
    given = parser.parse_args()

    if given.series:
        job = partial(stored, ao.Plant.load(given.series / "plant.toml"))
        cases = sorted(path.parent for path in given.series.glob("*/log.csv"))
    else:
        job = partial(drawn, ao.Plant.load(given.plant), given.days)
        cases = range(given.first_seed, given.first_seed + given.twins)
    with ProcessPoolExecutor() as pool:
        runs = [run for run in pool.map(job, cases) if run]

    print(f"\n{len(runs)} of {len(cases)} converged\n{pd.Series(ao.score(runs)).round(3).to_string()}")
    errors = pd.concat([ao.nrmse(*run) for run in runs], axis=1)
    print(f"\nNRMSE in %, median over the series\n{errors.median(axis=1).round(1).to_string()}")


if __name__ == "__main__":
    main()
