"""A damped spring: a PINN beside a plain network, and single shooting beside collocation from bad starts."""

from dataclasses import replace

import numpy as np
import pandas as pd

import adm1opt as ao

GUESSES = (4, 40, 100, 1600, 4000)  # The stiffnesses from which the fits start.


def spring(v, ops):
    return {"x": v["speed"], "speed": -v["damping"] * v["speed"] - v["stiffness"] * v["x"]}


def true_run(damping, times):
    """Return the exact motion from rest at 1 m, with a stiffness of 400."""
    omega = (400 - damping**2 / 4) ** 0.5
    x = np.exp(-damping * times / 2) * (np.cos(omega * times) + damping / 2 / omega * np.sin(omega * times))
    return pd.DataFrame({"x": x}, times)


def make_constants(damping, stiffness):
    return {"damping": ao.Formula.constant(damping), "stiffness": ao.Formula.constant(stiffness)}


def fit_stiffness(model, batch, method):
    """Return the fitted stiffness, or "stalled" if the fit misses the readings."""
    try:
        fit = model.fit(batch, {"x": 0.05}, method=method, elements=200, max_misfit=1.5)
    except ao.SolverError:
        return "stalled"
    return round(fit.terms["stiffness"].weights[0])


def main(seed=0):
    model = ao.Hybrid(spring, ["x", "speed"], make_constants(4, 400))
    early = ao.Batch(true_run(4, np.linspace(0, 0.36, 10)))
    later = true_run(4, np.linspace(0.36, 1, 200))
    figures = {}
    for name, physics in (("pinn_rmse", True), ("plain_rmse", False)):
        predicted = ao.network_of_time(model, early, {"x": 1e-3}, later.index, points=40, physics=physics, seed=seed)
        figures[name] = ((predicted["x"] - later["x"]) ** 2).mean() ** 0.5

    noisy = true_run(1, np.linspace(0, 2, 51)) + np.random.default_rng(seed).normal(0, 0.05, (51, 1))
    batch = ao.Batch(noisy, {"x": 1, "speed": 0})
    for name, method in (("shooting", "sequential"), ("collocation", "simultaneous")):
        found = [fit_stiffness(replace(model, learned=make_constants(1, k)), batch, method) for k in GUESSES]
        figures |= {f"{name}_stiffness": found, f"{name}_at_noise": len(found) - found.count("stalled")}
    return figures


if __name__ == "__main__":
    print(pd.Series(main()).to_string())
