"""Time simulation and estimation beside their baselines, and every command with its Python call.

    python benchmarks/speed.py --json       the headline ratios alone, as a last line of JSON
    python benchmarks/speed.py [simulate sensitivity collocation ukf mhe pinn vectors online jobs growth crowd]
    python benchmarks/speed.py jobs --logs 60d lab --jobs ukf simulate --ways warm python

`collocation` and `mhe` need an `ipopt` executable on the PATH, `ukf` needs filterpy, and `mhe` do-mpc. `simulate` also
times adm1-numba if that is installed. The last four need a Unix, and all of `jobs` takes hours.
"""

import argparse
import json
import os
import subprocess
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import jobs
import numpy as np
import pandas as pd
from jobs import PLANT
from peers import simulate_with_scipy, time_adm1_numba, time_do_mpc, time_filterpy

import adm1opt as ao
from adm1opt.adm1da.forms import SLOW_AMMONIA
from adm1opt.digester.setup import build_problem
from adm1opt.digester.unknowns import build_plain_model
from adm1opt.estimators.registry import ONLINE, get_estimator_class
from adm1opt.inference.initialiser import initialise, with_initial_guess
from adm1opt.integrate import kernel
from adm1opt.integrate.integrator import get_integrator
from adm1opt.nlp.ipopt import BuiltInSolver, ExecutableSolver, read_profile
from adm1opt.runtime import single_threaded

STATES = list(ao.STATES)
TWINS = list(enumerate(("low_high", "oscillating", "stable_high"), 9001))


def time_simulate():
    """Time a simulation of 60 days beside SciPy's BDF and adm1-numba."""
    twin = ao.twin(PLANT, "oscillating", seed=9000)
    initial = twin.truth[STATES].iloc[0]
    exact = ao.simulate(PLANT, twin.log, initial, form="kinetic", rtol=1e-10)
    started = time.perf_counter()
    baseline = simulate_with_scipy(PLANT, twin.log, initial)
    slow = time.perf_counter() - started
    print(f"scipy BDF: {slow:.1f} s, worst state off by {ao.nrmse(baseline, exact).max():.1g}%")
    for form in ("equilibrium", "kinetic"):

        def ours(form=form):
            return ao.simulate(PLANT, twin.log, initial, form=form)

        error = ao.nrmse(ours(), exact).max()
        fast = np.median(timeit.repeat(ours, number=1, repeat=15))
        print(
            f"simulate, {form}: {1000 * fast:.1f} ms, {slow / fast:.0f} times faster, {error:.1g}% from exact kinetic"
        )
    ratios = {"simulate_vs_scipy": slow / fast}
    if find_spec("adm1_numba"):
        peer = time_adm1_numba(len(baseline) - 1)
        ratios["simulate_vs_adm1_numba"] = peer / fast
        print(f"adm1-numba, on its own model: {1000 * peer:.0f} ms, {peer / fast:.1f} times ours")
    return ratios


def time_sensitivity():
    """Time both studies of the 26 kinetics over 60 days, beside one `simulate` for each of their runs."""
    twin = ao.twin(PLANT, "oscillating", seed=9000)
    plants = [PLANT.with_values({"k_m_ac": rate}) for rate in np.linspace(7, 12, 20)]
    ao.morris(PLANT, twin.log, "Q_ch4", trajectories=2)  # This and the next line load the compiled steps.
    ao.simulate(PLANT, twin.log)
    one = timeit.timeit(lambda: [ao.simulate(plant, twin.log) for plant in plants], number=1) / len(plants)
    for study, runs in ((ao.morris, 20 * 27), (ao.sobol, 512 * 28)):
        seconds = timeit.timeit(lambda study=study: study(PLANT, twin.log, "Q_ch4"), number=1)
        print(f"{study.__name__}: {seconds:.1f} s for {runs} runs, {runs * one / seconds:.1f} times faster than a loop")


def time_collocation():
    """Time building and solving the Pyomo model with the built-in IPOPT, and with the executable."""
    routes = {
        "built in": lambda built: BuiltInSolver(built.pyomo, built.transcription.definitions).solve(
            read_profile("warm")
        ),
        "ipopt executable": lambda built: ExecutableSolver(built.pyomo, "ipopt").solve({}),
    }
    ratios = []
    for seed, mode in TWINS:
        twin = ao.twin(PLANT, mode, seed)
        seconds = []
        with single_threaded():
            problem = with_initial_guess(initialise(build_problem(twin.plant, twin.log), ao.EnsembleStart()))
            for name, solve in routes.items():
                started = time.perf_counter()
                built = ao.Collocation().transcribe(problem)
                outcome = solve(built)
                seconds.append(time.perf_counter() - started)
                print(
                    f"{mode}, {name}: {seconds[-1]:.1f} s, {outcome.iterations} iterations, "
                    f"{outcome.status}, objective {built.pyomo.objective():.3f}"
                )
        ratios.append(seconds[1] / seconds[0])
        print(f"{mode}: {ratios[-1]:.1f} times faster, building included")
    return {"collocation_vs_executable": np.median(ratios)}


class PlainUKF(ao.UKF):
    """The filter with the unknowns that the peers are given: the states and the kinetics, and no upsets."""

    build_model = staticmethod(build_plain_model)


class PlainMHE(ao.MHE):
    """The moving horizon with those unknowns."""

    build_model = staticmethod(build_plain_model)


def time_ukf():
    """Time the UKF's steps beside filterpy's."""
    ratios = []
    for seed, mode in TWINS:
        twin = ao.twin(PLANT, mode, seed)
        stamps = []

        def record_time(stage, done, stamps=stamps):
            if stage == "filtering":
                stamps.append(time.perf_counter())

        PlainUKF().estimate(PLANT, twin.log.between(end=twin.log.times[1]))  # This loads the compiled step.
        started = time.perf_counter()
        fit = PlainUKF(progress=record_time).estimate(twin.plant, twin.log)
        whole = time.perf_counter() - started
        steps = np.diff(stamps)
        with single_threaded():
            slow, point = time_filterpy(fit, 1000, 4)
        distance = np.abs(point - fit.trajectory.points[1005]) / np.sqrt(np.diag(fit.uncertainty.points[1005]))
        print(f"{mode}: filterpy {slow:.2f} s a step; its median entry is {np.median(distance):.2f} sigma from ours")
        for label, fast in (
            ("one filter", steps[800:].mean()),
            ("median of all steps", np.median(steps)),
            ("with the start", whole / len(steps)),
        ):
            print(f"  {label}: {1000 * fast:.2f} ms a step, {slow / fast:.0f} times faster")
        ratios.append([slow / np.median(steps), slow * len(steps) / whole])
    return dict(zip(("ukf_vs_filterpy", "whole_ukf_vs_filterpy"), np.median(ratios, axis=0), strict=True))


def time_steps(run, table):
    """Step a run through a table, and return the seconds of each call and how each solve went."""
    sensors = table[list(PLANT.sensors)].to_dict("index")
    feeds = table[list(PLANT.feeds)].to_dict("index")
    seconds = []
    solves = []
    for stamp in table.index:
        started = time.perf_counter()
        solves.append(run.step(stamp, sensors[stamp], feeds[stamp]).solve)
        seconds.append(time.perf_counter() - started)
    return seconds, solves


def format_times(seconds):
    """Return the median and the 99th percentile as a text."""
    return "median {:.1f} ms, 99th percentile {:.1f} ms".format(*1000 * np.quantile(seconds, [0.5, 0.99]))


def time_mhe(others=True):
    """Time hourly solves with a horizon of 24 hours, from day 25 on, beside do-mpc. Ours are whole calls of `step`."""
    variants = {"ours, hourly elements": {"element": "1h"}, "ipopt executable": {"solver": "ipopt"}}
    first = 600
    count = 100
    ratios = []
    for seed, mode in TWINS:
        twin = ao.twin(PLANT, mode, seed)
        medians = {}
        for label, settings in ({"ours": {}} | (variants if others else {})).items():
            run = PlainMHE(horizon="24h", **settings).start(PLANT, twin.log.between(end=twin.log.times[first + 24]))
            seconds, solves = time_steps(run, twin.table.iloc[first + 25 :][:count])
            solved = pd.DataFrame(solves)
            medians[label] = np.median(seconds)
            print(
                f"{mode}, {label}: {format_times(seconds)}; {solved['iterations'].median():.0f} iterations, "
                f"{solved['status'].eq('solved').sum()} of {count} solved, "
                f"window {24 * solved['window'].median():.0f} h, Q_gas {run.now['Q_gas']:.0f}"
            )
        with single_threaded():
            steps, last = time_do_mpc(PlainUKF().estimate(PLANT, twin.log), first, count)
        medians["do-mpc"] = np.median(steps[:, 0])
        print(
            f"{mode}, do-mpc: {format_times(steps[:, 0])}; {np.median(steps[:, 1]):.0f} iterations, "
            f"{steps[:, 2].sum():.0f} of {count} solved, Q_gas {last['Q_gas']:.0f}"
        )
        print(f"{mode}, over ours:", {label: round(float(medians[label] / medians["ours"]), 1) for label in medians})
        ratios.append(medians["do-mpc"] / medians["ours"])
    return {"mhe_vs_do_mpc": np.median(ratios)}


def time_pinn():
    """Time a fit to five days, and its updates by an hour and by a day, in CPU seconds."""
    for seed, mode in TWINS:
        twin = ao.twin(PLANT, mode, seed)
        estimator = ao.PINN()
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


def time_vectors():
    """Time one attempt of the compiled step for a filter's sigma points."""
    attempt = get_integrator(SLOW_AMMONIA)._attempt
    rng = np.random.default_rng(0)
    rows = [rng.uniform(0.5, 1, (131, attempt.nnz_in(i))) for i in range(2)]
    scalar = kernel.compile_function(attempt)
    vector = kernel.compile_batched(attempt)
    halves = [np.array_split(argument, 2) for argument in rows]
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


def time_online():
    """Time a year of hourly calls. Run it alone, or memory that other parts have freed could hide growth."""
    twin = ao.twin(PLANT, "oscillating", seed=9005, days=365)
    for method in ONLINE:
        estimator = jobs.brief_observer(PLANT) if method == "observer" else get_estimator_class(method)()
        run = estimator.start(twin.plant, twin.log.between(end=twin.log.times[24]))
        seconds = []
        for days in np.array_split(np.arange(25, len(twin.table)), 5):
            seconds += time_steps(run, twin.table.iloc[days])[0]
            resident = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1e3
            print(f"{method}, day {days[-1] // 24}: {resident:.0f} MB resident")
        print(f"{method}: {format_times(seconds)}, longest {max(seconds):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    for name, known in (("logs", jobs.LOGS), ("jobs", jobs.JOBS), ("ways", jobs.WAYS)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--timeout", type=float, default=900, help="seconds, for one job")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    parts = {
        "simulate": time_simulate,
        "sensitivity": time_sensitivity,
        "collocation": time_collocation,
        "ukf": time_ukf,
        "mhe": time_mhe,
        "pinn": time_pinn,
        "vectors": time_vectors,
        "online": time_online,
        "growth": jobs.growth,
        "crowd": jobs.crowd,
        "jobs": lambda: jobs.table(arguments.logs, arguments.jobs, arguments.ways, arguments.timeout),
    }
    if arguments.json:
        headlines = time_simulate() | time_ukf() | time_mhe(others=False) | time_collocation() | jobs.growth()
        print(json.dumps({name: round(float(ratio), 2) for name, ratio in headlines.items()}))
    else:
        for part in arguments.parts or parts:
            parts[part]()
