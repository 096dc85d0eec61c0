"""Learn a pump's and a valve's flow in four tanks, two of which are joined so that their levels are equal: index 2.

Prior knowledge: the balances, the other flows' laws, each run's start, and the levels on which each flow depends.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import adm1opt as ao

LEVELS = ["x0", "x1", "x2", "x3"]
STARTS = [(0.75, 0.75, 2.5, 0.6), (3.1, 3.1, 1.5, 0.5), (0.9, 0.9, 1.8, 1.1)]
TRUE = {
    "u0": ao.Formula(["x0", "x3"], [0.2], products=[[("linear", "x0"), ("linear", "x3")]]),
    "u3": ao.Formula(["x0"], [0.1], products=[[("root", "x0")]]),
}


def tanks(v, ops):
    rates = (v["u1"] - v["u3"]) / 0.1, v["u2"] / 0.5, (v["u3"] - v["u4"]) / 2, (v["u4"] - v["u0"]) / 10
    residuals = {
        "split": v["u0"] - v["u1"] - v["u2"],
        "joined": v["x0"] - v["x1"],
        "drain": v["u4"] - 0.1 * v["x2"] ** 0.5,
    }
    return ao.Equations(dict(zip(LEVELS, rates, strict=True)), residuals)


MODEL = ao.Hybrid(
    tanks,
    LEVELS,
    {
        "u0": ao.Network(["x0", "x3"], positive=True, logarithmic=True),
        "u3": ao.Network(["x0"], positive=True, logarithmic=True),
    },
    algebraics=["u1", "u2", "u4"],
    bounds=dict.fromkeys([*LEVELS, "u0", "u1", "u3", "u4"], (0, None)),
)


def main(seed=0):
    rng = np.random.default_rng(seed)
    times = np.linspace(0, 400, 81)
    real = replace(MODEL, learned=TRUE, bounds={})
    runs = [real.predict(dict(zip(LEVELS, start, strict=True)), times) for start in STARTS]
    batches = [ao.Batch(run[LEVELS] + rng.normal(0, 0.05, (len(run), 4)), run[LEVELS].iloc[0]) for run in runs]
    fit = MODEL.fit(batches, dict.fromkeys(LEVELS, 0.05), seed=seed)

    new = fit.predict({"x0": 2, "x1": 2, "x2": 2, "x3": 0.7}, times)
    truth = pd.concat(runs)
    figures = {"violation": max((table["x0"] - table["x1"]).abs().max() for table in (*fit.tables, new))}
    for name, term in fit.terms.items():
        errors = term(truth) / truth[name] - 1
        figures |= {f"{name}_rms": (errors**2).mean() ** 0.5, f"{name}_worst": errors.abs().max()}
    return figures


if __name__ == "__main__":
    print(pd.Series(main()).to_string())
