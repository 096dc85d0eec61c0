"""Learn a fed-batch reactor's growth rate from three noisy runs, predict a fourth, and read off the law.

Prior knowledge: the balances and yields, each run's start, that no concentration is negative, and that growth depends
on the substrate alone. The form of the law is not given.
"""

import time

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import adm1opt as ao

STATES = ["X", "P", "S", "V"]  # Biomass, product, substrate and volume.
NOISE = {"X": 0.05, "P": 0.05, "S": 0.5, "V": 0.1}
STARTS = [(0.05, 0, 10, 1), (0.025, 0, 5, 0.8), (0.5, 0, 7.5, 0.95)]
NEW = (0.2, 0, 7, 0.9)


def reactor(v, ops):
    growth = v["mu"] * v["X"]
    D = 0.05 / v["V"]  # The dilution rate.
    return {
        "X": growth - D * v["X"],
        "P": 0.2 * growth - D * v["P"],
        "S": D * (v["S_f"] - v["S"]) - growth / 0.5,
        "V": 0.05,
    }


MODEL = ao.Hybrid(reactor, STATES, {"mu": ao.Network(["S"])}, inputs=["S_f"], bounds=dict.fromkeys(STATES, (0, None)))


def true_run(start, times):
    """Simulate the reactor with its true growth rate, which is Monod's."""

    def rates(t, x):
        v = dict(zip(STATES, x, strict=True))
        return list(reactor(v | {"S_f": start[2], "mu": 0.2 * v["S"] / (1 + v["S"])}, None).values())

    return pd.DataFrame(solve_ivp(rates, times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-11).y.T, times, STATES)


def main(seed=0, method="simultaneous"):
    rng = np.random.default_rng(seed)
    batches = []
    for start in STARTS:
        run = true_run(start, np.linspace(0, 40, 31))
        batches.append(ao.Batch(run + rng.normal(0, list(NOISE.values()), run.shape), run.iloc[0], {"S_f": start[2]}))

    started = time.process_time()
    fit = MODEL.fit(batches, NOISE, method=method, seed=seed)
    seconds = time.process_time() - started

    truth = true_run(NEW, np.linspace(0, 60, 121))
    new = fit.predict(truth.iloc[0], truth.index, {"S_f": NEW[2]})
    figures = {"rmse": ((new["S"] - truth["S"]) ** 2).mean() ** 0.5, "min": new["S"].min(), "cpu_s": seconds}
    return figures | {"slack": new["mu_slack"].abs().max(), "law": fit.law("mu")}


if __name__ == "__main__":
    print(pd.Series(main()).to_string())
