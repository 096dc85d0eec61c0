"""Score estimators on a plant whose feed strength and buffer drift, unlogged.

    python benchmarks/drift.py [--twins 8]

Each twin's feeds follow random walks of 3% per √day in strength, and the feed's alkalinity one of 0.2 kg/m³ per √day.
The plant file either says nothing of that, or states it. Last, reconciliation gets the plant file that states it, on
the drifting log and on one whose main feed also doubles its strength at once, half way.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import adm1opt as ao
from adm1opt.digester.indicators import degradable_cod
from adm1opt.twins.scenarios import BENCHMARK_MODES

STRENGTH = 0.03
BUFFER = 0.2
DAYS = 30
PLANT = ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.08}, "TAC": {}})


def with_stated_drift(plant):
    """Return a plant whose file states the drifts."""
    return plant.updated(digester={"buffer_drift": BUFFER}, feeds={name: {"drift": STRENGTH} for name in plant.feeds})


STATED = with_stated_drift(PLANT)


def simulate_drift(seed, jump=1.0):
    """Return a twin's table and truth, run again with strengths, an acid and a base that the table does not show.

    Half way, the main feed's strength changes by the factor `jump`.
    """
    twin = ao.twin(PLANT, BENCHMARK_MODES[seed % 3], seed, days=DAYS, step="2h")
    rng = np.random.default_rng(seed)
    table = twin.table.copy()
    rows = len(table)
    walks = np.cumsum(rng.normal(size=(len(PLANT.feeds) + 1, rows)) / 12**0.5, axis=1)
    flows = table[list(PLANT.feeds)] * [feed.to_model for feed in PLANT.feeds.values()]
    main = (flows[rows // 2 :].mean() * degradable_cod(PLANT)).idxmax()
    hidden = table[list(PLANT.feeds)].copy()
    feeds = {}
    for (name, feed), walk in zip(PLANT.feeds.items(), walks, strict=False):
        factor = np.where((np.arange(rows) >= rows // 2) & (name == main), jump, 1)
        hidden[f"{name} TS"] = feed.analysis.TS / 10 * np.exp(STRENGTH * walk) * factor
        feeds[name] = {"content": f"{name} TS"}
    for name, sign in (("base", -1), ("acid", 1)):
        hidden[name] = (-sign * BUFFER * walks[-1]).clip(min=0) / 50 * flows.sum(axis=1) / 1000
        feeds[name] = {"substrate": {"adm1": {"S_an": sign * 1000}}, "unit": "m3/d"}
    true = PLANT.updated(feeds=feeds).with_values({name: PLANT.value(name) * k for name, k in twin.kinetics.items()})
    truth = ao.simulate(true, true.read_log(hidden, sensors=False), twin.truth.iloc[0], form="kinetic")
    for name, sensor in PLANT.sensors.items():
        level = truth[sensor.measures] * sensor.scale
        read = rng.normal(level, np.hypot(sensor.std, sensor.rel_std * level))
        table[name] = np.where(table[name].isna(), np.nan, read)
    return table, truth.assign(transient=twin.truth["transient"])


def score_twin(seed):
    """Return each method's scores, and whether reconciliation is right without and with a jump."""
    table, truth = simulate_drift(seed)
    rows = {}
    for label, plant in (("unstated", PLANT), ("stated", STATED)):
        for method in (ao.UKF, ao.UKFSmoother):
            fit = method().estimate(plant, plant.read_log(table))
            rows[label, fit.method] = ao.score([(fit.table, truth)])
    checks = ao.reconcile({"smoother": fit})
    jump_table, richer = simulate_drift(seed, 2.0)
    jumped = ao.reconcile(STATED, STATED.read_log(jump_table), {"ukf-smoother": None})
    found = [[f.cause for f in check.findings if f.cause != "methods"] for check in (checks, jumped)]
    print(seed, *found, f"the jump adds {(richer.Q_gas / truth.Q_gas).max() - 1:.0%} to the gas", flush=True)
    return pd.DataFrame(rows).T, [not found[0], found[1][:1] == ["feed"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--twins", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=7100)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.workers) as pool:
        scores, verdicts = zip(
            *pool.map(score_twin, range(arguments.first_seed, arguments.first_seed + arguments.twins)), strict=True
        )
    print(pd.concat(scores).groupby(level=[0, 1]).mean()[["overall", "fos_tac_rmse", "coverage"]].round(3))
    quiet, found = np.sum(verdicts, axis=0)
    print(f"No finding on the drifting log: {quiet}; the jump is found: {found} of {arguments.twins}")


if __name__ == "__main__":
    main()
