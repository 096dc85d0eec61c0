"""Time simulation and estimation beside their baselines, in one run.

    python benchmarks/speed.py [simulate collocation ukf mhe pinn vectors online commands checks minutes]

`collocation` and `mhe` need an `ipopt` executable on the PATH, `ukf` needs filterpy, and `mhe` do-mpc. `online` and
`commands` need a Unix. Their observer is trained only briefly, which does not change its speed.
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from peers import do_mpc_steps, filterpy_steps, scipy_bdf

import adm1opt as ao
from adm1opt.core.forms import SLOW_AMMONIA
from adm1opt.estimation.posing import explained, guessed
from adm1opt.files import shipped
from adm1opt.methods import METHODS, ONLINE, WHOLE_RECORD, estimator_class
from adm1opt.nlp.ipopt import BuiltIn, Executable, profile
from adm1opt.runtime import focused
from adm1opt.simulation import kernel
from adm1opt.simulation.integrator import integrator

PLANT = ao.Plant.from_dict(shipped("models", "benchmark_plant"))
STATES = list(ao.STATES)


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
            problem = guessed(explained(twin.plant, twin.log))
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


def timed_steps(run, table):
    """The seconds of each call, and how each solve went."""
    sensors, feeds = (table[list(names)].to_dict("index") for names in (PLANT.sensors, PLANT.feeds))
    seconds, solves = [], []
    for stamp in table.index:
        started = time.perf_counter()
        solves.append(run.step(stamp, sensors[stamp], feeds[stamp]).solve)
        seconds.append(time.perf_counter() - started)
    return seconds, solves


def spread(seconds):
    return "median {:.1f} ms, 99th percentile {:.1f} ms".format(*1000 * np.quantile(seconds, [0.5, 0.99]))


def mhe():
    """Hourly solves with a horizon of 24 hours, from day 25 on. Ours are whole calls of `step`."""
    for seed, mode in enumerate(("low_high", "oscillating", "stable_high"), 9001):
        twin, first, count = ao.twin(PLANT, mode, seed), 600, 100
        timed, medians = twin.table.iloc[first + 25 :][:count], {}
        for label, settings in {
            "ours": {},
            "ours, hourly elements": {"element": "1h"},
            "ipopt executable": {"solver": "ipopt"},
        }.items():
            run = ao.MHE(horizon="24h", thorough=False, **settings).start(
                PLANT, twin.log.between(end=twin.log.times[first + 24])
            )
            seconds, solves = timed_steps(run, timed)
            solved, medians[label] = pd.DataFrame(solves), np.median(seconds)
            print(
                f"{mode}, {label}: {spread(seconds)}; {solved['iterations'].median():.0f} iterations, "
                f"{solved['status'].eq('solved').sum()} of {count} solved, "
                f"window {24 * solved['window'].median():.0f} h, Q_gas {run.now['Q_gas']:.0f}"
            )
        with focused():
            steps, last = do_mpc_steps(ao.UKF().estimate(PLANT, twin.log), first, count)
        medians["do-mpc"] = np.median(steps[:, 0])
        print(
            f"{mode}, do-mpc: {spread(steps[:, 0])}; {np.median(steps[:, 1]):.0f} iterations, "
            f"{steps[:, 2].sum():.0f} of {count} solved, Q_gas {last['Q_gas']:.0f}"
        )
        print(f"{mode}, over ours:", {label: round(float(own / medians["ours"]), 1) for label, own in medians.items()})


def pinn():
    """CPU seconds of a fit to five days, and of updating it by an hour and by a day."""
    for seed, mode in enumerate(("low_high", "oscillating", "stable_high"), 9001):
        twin, estimator = ao.twin(PLANT, mode, seed), ao.PINN()
        logs = [twin.log.between(twin.log.times[192], twin.log.times[last]) for last in range(312, 361)]
        started = time.process_time()
        fit = first = estimator.estimate(PLANT, logs[0])
        seconds = [time.process_time() - started]
        for log in [*logs[1:], None]:
            started = time.process_time()
            fit = fit.update(log) if log else first.update(logs[24])
            seconds.append(time.process_time() - started)
        hourly = np.quantile(seconds[1:-1], [0.5, 1]).round(2)
        print(f"{mode}: fit {seconds[0]:.1f} s; hourly updates {hourly} s (median, most); a day's {seconds[-1]:.2f} s")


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


@cache
def brief_observer():
    return ao.Observer().train(PLANT, steps=300)


def online():
    """A year of hourly calls. Run it alone, or memory that other parts have freed could hide growth."""
    twin = ao.twin(PLANT, "oscillating", seed=9005, days=365)
    for method in ONLINE:
        estimator = brief_observer() if method == "observer" else estimator_class(method)()
        run, seconds = estimator.start(twin.plant, twin.log.between(end=twin.log.times[24])), []
        for days in np.array_split(np.arange(25, len(twin.table)), 5):
            seconds += timed_steps(run, twin.table.iloc[days])[0]
            resident = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1e3
            print(f"{method}, day {days[-1] // 24}: {resident:.0f} MB resident")
        print(f"{method}: {spread(seconds)}, longest {max(seconds):.1f} s")


# A child inherits its parent's peak memory, so the command is started from a small process, which reports on it.
WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(f"{time.perf_counter() - started:.1f} s, {megabytes:.0f} MB")
"""


def _timed(label, folder, *words, **environment):
    print(f"{label}: ", end="", flush=True)
    command = [sys.executable, "-m", "adm1opt", *words]
    subprocess.run([sys.executable, "-c", WATCHER, *command], cwd=folder, env=os.environ | environment)


def _commands(label, folder, methods=METHODS, **environment):
    jobs = {method: ("estimate", "--method", method) for method in methods}
    if Path(folder, "initial.csv").exists():
        jobs = {"simulate": ("simulate", "--initial", "initial.csv")} | jobs
    if "observer" in jobs:
        brief_observer().save(Path(folder, "observer.npz"))
        jobs["observer"] += ("--observer", "observer.npz")
    for job, (name, *options) in jobs.items():
        _timed(f"{job}, {label}", folder, name, "plant.toml", "log.csv", "--out", "out.csv", *options, **environment)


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


def checks():
    """Reconciliation and a report, beside the estimates that they take."""
    for days in (10, 60):
        with tempfile.TemporaryDirectory() as folder:
            ao.twin(PLANT, "oscillating", seed=9004, days=days).save(folder)
            _commands(f"{days} days", folder, WHOLE_RECORD)
            files = "plant.toml", "log.csv"
            _timed(f"--report, {days} days", folder, "estimate", *files, "--out", "a.csv", "--report", "a.html")
            _timed(f"reconcile, {days} days", folder, "reconcile", *files, "--out", "check")


def minutes():
    for days in (36.5, 365):
        with tempfile.TemporaryDirectory() as folder:
            twin = ao.twin(ao.example_plant(), "oscillating", seed=9005, days=days, step="1min")
            twin.plant.save(Path(folder, "plant.toml"))
            twin.table.round(4).to_csv(Path(folder, "log.csv"))
            del twin
            _timed(f"check, {days} days", folder, "check", "plant.toml", "log.csv")
            _commands(f"{days} days", folder, ["ukf", "collocation"])


if __name__ == "__main__":
    every = simulate, collocation, ukf, mhe, pinn, vectors, online, commands, checks, minutes
    parts = {part.__name__: part for part in every}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
