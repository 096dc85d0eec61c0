"""Time simulation and estimation beside their baselines, in one run.

    python benchmarks/speed.py [simulate] [collocation] [ukf] [vectors] [online] [commands]

`collocation` needs an `ipopt` executable on the PATH, and `ukf` needs filterpy. `online` and `commands` need a Unix.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import adm1opt as ao
from adm1opt.core.forms import KINETIC, SLOW_AMMONIA, coordinates_of, kinetic_ode
from adm1opt.estimation.posing import pose
from adm1opt.methods import METHODS
from adm1opt.nlp.ipopt import BuiltIn, Executable, profile
from adm1opt.runtime import focused
from adm1opt.simulation import kernel
from adm1opt.simulation.digester import digester_model
from adm1opt.simulation.integrator import integrator

PLANT = ao.Plant.load(Path(__file__).with_name("plant.toml"))
STATES = list(ao.STATES)


def bdf(state, inputs, days):
    """The NumPy kinetic form over one interval, with a vectorised difference Jacobian."""

    def right(t, y):
        columns = y[:, 0].tolist() if y.shape[1] == 1 else y
        rates = kinetic_ode(inputs | dict(zip(STATES, columns, strict=True))).rates
        return np.array([rates[name] for name in STATES]).reshape(y.shape)

    return solve_ivp(right, (0, days), state, "BDF", vectorized=True, rtol=1e-6, atol=1e-8).y[:, -1]


def scipy_bdf(plant, log, initial):
    """Restarted at every row."""
    model, path = digester_model(plant, KINETIC), [initial.to_numpy()]
    for flows, days in zip(log.feed.values.tolist(), np.diff(log.days), strict=False):
        path.append(bdf(path[-1], model.bind(dict(zip(plant.feeds, flows, strict=True)), {}), days))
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


def filterpy_steps(fit, first, count):
    """The seconds that a step of filterpy's UKF takes, and its last belief, from ours at the row `first`.

    It has our coordinates, noise and sensors. Only the sigma points' hour is left to SciPy.
    """
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    problem, model = fit.problem, fit.problem.model
    size, places = len(model.point_names), [model.integrator.output_names.index(name) for name in STATES]

    def outputs(point):
        y, parameters = model.decode(point[None], flows[None])
        return model.integrator.outputs(y, model.inputs(flows[None], parameters)), parameters

    def advance(point, days):
        shown, parameters = outputs(point)
        inputs = dict(zip(model.dae.inputs, model.inputs(flows[None], parameters)[0].tolist(), strict=True))
        state = coordinates_of(dict(zip(STATES, bdf(shown[0, places], inputs, days), strict=True)), inputs["kappa"])
        return model.encode(np.array([[state.get(name, 7.0) for name in model.dae.variables]]), parameters)[0]

    points = MerweScaledSigmaPoints(size, alpha=np.sqrt(3 / size), beta=2, kappa=0)
    peer = UnscentedKalmanFilter(
        size, len(PLANT.sensors), 1 / 24, lambda x: model.read(*outputs(x))[0], advance, points
    )
    peer.x, peer.P = fit.trajectory.points[first + 1], fit.spread.points[first + 1] + 1e-14 * np.eye(size)
    peer.Q, started = np.diag(model.diffusion**2 / 24 + 1e-14), time.perf_counter()
    for row in range(first, first + count):
        flows, due = problem.steps.values[row + 1], problem.used[problem.used.end == problem.times[row + 1]]
        peer.predict()
        peer.update(due.value, np.diag(model.reading_noise(due.sensor, due.value) ** 2))
    return (time.perf_counter() - started) / count, peer.x


def ukf():
    for seed, mode in enumerate(("low_high", "oscillating", "stable_high"), 9001):
        twin, stamps = ao.twin(PLANT, mode, seed), []

        def note(stage, done, stamps=stamps):
            stamps += [time.perf_counter()] * (stage == "filtering")

        ao.UKF().estimate(PLANT, twin.log.between(end=twin.log.times[1]))  # loads the compiled step
        started = time.perf_counter()
        fit = ao.UKF(progress=note).estimate(twin.plant, twin.log)
        whole, steps = time.perf_counter() - started, np.diff(stamps)
        with focused():
            slow, point = filterpy_steps(fit, 1000, 4)
        apart = np.abs(point - fit.trajectory.points[1005]) / np.sqrt(np.diag(fit.spread.points[1005]))
        print(f"{mode}: filterpy {slow:.2f} s a step; its median entry is {np.median(apart):.2f} sigma from ours")
        for label, fast in (
            ("one filter", steps[800:].mean()),
            ("median of all steps", np.median(steps)),
            ("with the searches for the past", whole / len(steps)),
        ):
            print(f"  {label}: {1000 * fast:.2f} ms a step, {slow / fast:.0f} times faster")


def vectors():
    """One attempt of the compiled step for a filter's sigma points."""
    attempt, rng = integrator(SLOW_AMMONIA)._attempt, np.random.default_rng(0)
    rows = [rng.uniform(0.5, 1, (131, attempt.nnz_in(i))) for i in range(2)]
    scalar, vector, halves = kernel.compiled(attempt), kernel.batched(attempt), [np.array_split(a, 2) for a in rows]
    with ThreadPoolExecutor(1) as pool:

        def on_two_cores():
            other = pool.submit(vector, halves[0][1], halves[1][1])
            return vector(halves[0][0], halves[1][0]), other.result()

        for label, run in {
            "interpreted": lambda: kernel.call(attempt, *rows),
            "compiled": lambda: kernel.call(scalar, *rows),
            "with vector instructions": lambda: vector(*rows),
            "with those, on two cores": on_two_cores,
        }.items():
            print(f"{label}: {1e6 * np.median(timeit.repeat(run, number=1, repeat=500)):.0f} us")


def online():
    """A year of hourly calls."""
    import resource

    twin, seconds = ao.twin(PLANT, "oscillating", seed=9005, days=365), []
    run = ao.UKF().start(twin.plant, twin.log.between(end=twin.log.times[24]))
    sensors, feeds = (twin.table[list(names)].to_dict("index") for names in (PLANT.sensors, PLANT.feeds))
    for hour, stamp in enumerate(twin.log.times[25:], 25):
        started = time.perf_counter()
        run.step(stamp, sensors[stamp], feeds[stamp])
        seconds.append(time.perf_counter() - started)
        if hour % (73 * 24) == 0:
            print(f"day {hour // 24}: peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
    print("ms a call (median, 99th percentile, longest):", (1000 * np.quantile(seconds, [0.5, 0.99, 1])).round(1))


# A child inherits its parent's peak memory, so the command is started from a small process, which reports on it.
WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(f"{time.perf_counter() - started:.1f} s, {megabytes:.0f} MB")
"""


def _commands(label, folder, methods=METHODS, **environment):
    jobs = {"simulate": ("simulate", "--initial", "initial.csv")} | {m: ("estimate", "--method", m) for m in methods}
    for job, (name, *options) in jobs.items():
        print(f"{job}, {label}: ", end="", flush=True)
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
                _commands("60 days, first run", folder, ["collocation"], ADM1OPT_CACHE=str(Path(folder, "new")))
            if days == 6:
                _commands("6 days, no compiler", folder, ["ukf"], ADM1OPT_CACHE=str(Path(folder, "none")), CC="none")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulate, collocation, ukf, vectors, online, commands)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
