"""The examples of examples/hybrid on fresh seeds: python benchmarks/hybrid.py [--seeds 5] [--json]

Figures are medians over the seeds; the last line's `fed_batch_min` and violations are the worst instead.
"""

import argparse
import json
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import adm1opt as ao
from adm1opt.adm1da.conservation import compute_balances, evaluate_tank
from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.digester.model import build_model

CASES = ("fed_batch", "four_tanks", "spring", "heat_exchanger", "digester")


def measure_imbalances(plant, state, feed):
    """Return what four days of a simulation leave open of each element, as a share of what was fed."""
    rows = pd.DataFrame(dict(feed), pd.date_range("2026-01-01", periods=1153, freq="5min", name="time"))
    log = plant.read_log(rows, sensors=False)
    model = build_model(plant, EQUILIBRIUM)
    run = {name: column.to_numpy()[144:] for name, column in ao.simulate(plant, log, state, rtol=1e-9).items()}
    inputs = dict(zip(model.dae.inputs, model.inputs(log.feed.values[:1], model.nominal)[0], strict=True))
    return {
        f"{name}_unclosed": abs(np.trapezoid(fed - drained - vented, dx=1 / 288) - held[-1] + held[0]) / (3.5 * fed)
        for name, (held, fed, drained, vented) in compute_balances(evaluate_tank(run, inputs), run["Q_gas"]).items()
    }


def measure(case, seed):
    """Return the figures of one example on one seed."""
    found = runpy.run_path(f"{Path(__file__).parent.parent}/examples/hybrid/{case}.py")["main"](seed)
    if case == "digester":
        figures, hybrid, plan = found
        return figures | measure_imbalances(hybrid.plant, hybrid.tables[0].iloc[-1], plan.iloc[0])
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=9000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    tables = {}
    with ProcessPoolExecutor(given.workers) as pool:
        for case in CASES if given.json else given.cases:
            table = tables[case] = pd.DataFrame(pool.map(measure, [case] * len(seeds), seeds), seeds)
            shown = pd.concat([table, table.median(numeric_only=True).to_frame("median").T])
            print(f"{case}\n{shown.to_string(float_format='%.3g', na_rep='')}\n", flush=True)
    if given.json:
        fed, tanks, spring, heat, digester = tables.values()
        figures = {
            "fed_batch_rmse": fed["rmse"].median(),
            "fed_batch_min": fed["min"].min(),
            "fed_batch_cpu_s": fed["cpu_s"].median(),
            "four_tank_violation": tanks["violation"].max(),
            "spring_rmse": spring["pinn_rmse"].median(),
            "energy_violation": heat["projected_violation"].max(),
            "adm1_error_ratio": digester["ratio"].median(),
        }
        print(json.dumps(figures))
