"""Time simulation and estimation beside their baselines, in one run.

    python benchmarks/speed.py [simulate] [collocation] [commands]

`collocation` needs an `ipopt` executable on the PATH. `commands` needs a Unix.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import adm1opt as ao
from adm1opt.core.forms import KINETIC, kinetic_ode
from adm1opt.estimation.posing import pose
from adm1opt.nlp.ipopt import BuiltIn, Executable, profile
from adm1opt.runtime import focused
from adm1opt.simulation.digester import digester_model

PLANT = ao.Plant.load(Path(__file__).with_name("plant.toml"))
STATES = list(ao.STATES)


def scipy_bdf(plant, log, initial):
    """The NumPy kinetic form, restarted at every row, with a vectorised difference Jacobian."""
    model, path = digester_model(plant, KINETIC), [initial.to_numpy()]

    def right(t, y, inputs):
        columns = y[:, 0].tolist() if y.shape[1] == 1 else y
        rates = kinetic_ode(inputs | dict(zip(STATES, columns, strict=True))).rates
        return np.array([rates[name] for name in STATES]).reshape(y.shape)

    for flows, days in zip(log.feed.values.tolist(), np.diff(log.days), strict=False):
        inputs = model.bind(dict(zip(plant.feeds, flows, strict=True)), {})
        run = solve_ivp(right, (0, days), path[-1], "BDF", args=(inputs,), vectorized=True, rtol=1e-6, atol=1e-8)
        path.append(run.y[:, -1])
    return pd.DataFrame(path, log.times, STATES)


def simulate():
    twin = ao.twin(PLANT, "oscillating", seed=9000)
    initial = twin.truth[STATES].iloc[0]
    exact = ao.simulate(PLANT, twin.log, initial, form="kinetic", rtol=1e-10)
    started = time.perf_counter()
    baseline = scipy_bdf(PLANT, twin.log, initial)
    slow = time.perf_counter() - started
    print(f"scipy BDF: {slow:.1f} s, worst state off by {ao.nrmse(baseline, exact).max():.1g}%")
    for form in ("kinetic", "equilibrium"):

        def ours(form=form):
            return ao.simulate(PLANT, twin.log, initial, form=form)

        error, fast = ao.nrmse(ours(), exact).max(), np.median(timeit.repeat(ours, number=1, repeat=15))
        print(
            f"simulate, {form}: {1000 * fast:.1f} ms, {slow / fast:.0f} times faster, {error:.1g}% from exact kinetic"
        )


def collocation():
    routes = {
        "built in": lambda built: BuiltIn(built.pyomo, built.transcription.definitions).solve(profile("warm")),
        "ipopt executable": lambda built: Executable(built.pyomo, "ipopt").solve({}),
    }
    for seed, mode in enumerate(("low_high", "oscillating", "stable_high"), 9001):
        twin, seconds = ao.twin(PLANT, mode, seed), []
        with focused():
            problem = pose(twin.plant, twin.log)
            for name, solve in routes.items():
                started = time.perf_counter()
                built = ao.Collocation().transcribe(problem)
                outcome = solve(built)
                seconds.append(time.perf_counter() - started)
                print(
                    f"{mode}, {name}: {seconds[-1]:.1f} s, {outcome.iterations} iterations, "
                    f"{outcome.status}, objective {built.pyomo.objective():.3f}"
                )
        print(f"{mode}: {seconds[1] / seconds[0]:.1f} times faster, building included")


# A child inherits its parent's peak memory, so the command is started from a small process, which reports on it.
WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(f"{time.perf_counter() - started:.1f} s, {megabytes:.0f} MB")
"""


def _commands(label, folder, **environment):
    for name, *options in (("simulate", "--initial", "initial.csv"), ("estimate",)):
        print(f"{name}, {label}: ", end="", flush=True)
        command = [sys.executable, "-m", "adm1opt", name, "plant.toml", "log.csv", "--out", "out.csv", *options]
        subprocess.run([sys.executable, "-c", WATCHER, *command], cwd=folder, env=os.environ | environment)


def commands():
    for days in (6, 60, 600):
        with tempfile.TemporaryDirectory() as folder:
            twin = ao.twin(PLANT, "oscillating", seed=9004, days=days)
            twin.save(folder)
            twin.truth.head(1).to_csv(Path(folder, "initial.csv"))
            _commands(f"{days} days", folder)
            if days == 60:
                _commands("60 days, first run", folder, ADM1OPT_CACHE=str(Path(folder, "new")))
                _commands("60 days, no compiler", folder, ADM1OPT_CACHE=str(Path(folder, "none")), CC="none")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulate, collocation, commands)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
