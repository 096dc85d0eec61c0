"""A damped spring: a PINN beside a plain network, and single shooting beside collocation from bad starts."""

from dataclasses import replace

import numpy as np
import pandas as pd

import adm1opt as ao


def spring(v, ops):
    return {"x": v["speed"], "speed": -v["damping"] * v["speed"] - v["stiffness"] * v["x"]}


def true_run(damping, times):
    """From rest at 1 m, with a stiffness of 400."""
    turning = (400 - damping**2 / 4) ** 0.5
    x = np.exp(-damping * times / 2) * (np.cos(turning * times) + damping / 2 / turning * np.sin(turning * times))
    return pd.DataFrame({"x": x}, times)


def with_constants(damping, stiffness):
    return {"damping": ao.Formula.constant(damping), "stiffness": ao.Formula.constant(stiffness)}


def main(seed=0):
    model, figures = ao.Hybrid(spring, ["x", "speed"], with_constants(4, 400)), {}
    early, later = ao.Batch(true_run(4, np.linspace(0, 0.36, 10))), true_run(4, np.linspace(0.36, 1, 200))
    for name, physics in (("pinn_rmse", True), ("plain_rmse", False)):
        said = ao.network_of_time(model, early, {"x": 1e-3}, later.index, points=40, physics=physics, seed=seed)
        figures[name] = ((said["x"] - later["x"]) ** 2).mean() ** 0.5

    noisy = true_run(1, np.linspace(0, 2, 51)) + np.random.default_rng(seed).normal(0, 0.05, (51, 1))
    batch = ao.Batch(noisy, {"x": 1, "speed": 0})
    soft = [replace(model, learned=with_constants(1, stiffness)) for stiffness in (4, 40, 100, 1600, 4000)]
    for name, method in (("shooting", "sequential"), ("collocation", "simultaneous")):
        fits = [own.fit(batch, {"x": 0.05}, method=method, elements=200, max_misfit=np.inf) for own in soft]
        figures[f"{name}_stiffness"] = [round(fit.terms["stiffness"].weights[0]) for fit in fits]
        figures[f"{name}_at_noise"] = sum(fit.statistics["misfit"] < 1.3 for fit in fits)
    return figures


if __name__ == "__main__":
    print(pd.Series(main()).to_string())
