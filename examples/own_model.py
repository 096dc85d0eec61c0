"""Estimators see only a small interface, so they fit other DAEs too: here, a tank's decay rate."""

import numpy as np

import adm1opt as ao


def tank(v, ops):
    return ao.Equations(rates={"c": v["feed"] - v["k"] * v["c"]}, outputs={"c": v["c"]})


dae = ao.Dae(states=("c",), inputs=("feed", "k"), equations=tank, positive=frozenset({"c"}))
model = ao.Model(dae, ("feed",), (ao.Parameter("k", 0.3, std=1.0),), (ao.Instrument("probe", "c", std=0.02),))

days = np.arange(1, 21) / 4
measured = 2 - np.exp(-0.5 * days) + np.random.default_rng(0).normal(0, 0.02, len(days))
problem = ao.Problem(
    model,
    prior=ao.Gaussian.of(np.log([1.2, 0.3]), np.diag([0.3, 1.0]) ** 2),  # of log c and log k
    schedule=ao.Schedule.exact(("feed",), edges=np.array([0.0, 5.0]), values=np.ones((1, 1))),
    readings=ao.Readings.of(0, days, days, measured),
    start=0.0,
    times=days,
)
k = ao.Collocation().transcribe(problem).solve().parameters.loc["k"]
print(f"k = {k['value']:.2f} ± {k['std']:.3f} per day; the readings were made with 0.5")
