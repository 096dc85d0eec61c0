"""Time every command and its Python call, each in a process of its own. `speed.py` runs these."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sites import FOUR_TANKS, draw_site

import adm1opt as ao
from adm1opt.estimators.registry import METHODS, get_estimator_class
from adm1opt.files import read_shipped

PLANT = ao.Plant.from_dict(read_shipped("models", "benchmark_plant"))
FARM = ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.08}, "TAC": {}})
LAB = FARM.updated(
    digester={"liquid_volume_m3": 0.012, "gas_volume_m3": 0.003},
    feeds={"maize": {"unit": "g", "usual": 90}, "slurry": {"unit": "g", "usual": 200}, "manure": None, "litter": None},
    sensors={"biogas": {"unit": "L/h"}},
)
SITE = ao.Plant.load(Path(__file__).parent.parent / "examples/two_stages/plant.toml")
# Its first tank alone, with a gas meter in place of the store and the engine.
FIRST_TANK = SITE.isolate_tank("main").updated(sensors={"Q_gas": {"rel_std": 0.03}})
SITE_LOG = {"days": 60, "every": {"VFA": "3d", "TAC": "3d", "TS_post": "7d"}}
LARGE_SITE, LARGE_SITE_EVERY = draw_site(FOUR_TANKS, np.random.default_rng(9006))
LOGS = {
    **{f"{days}d": (PLANT, {"days": days}) for days in (2, 60, 600)},
    "farm": (FARM, {"days": 90, "every": {"methane": "1d", "VFA": "12h", "TAC": "7d", "TS": "7d"}}),
    "lab": (LAB, {"days": 28, "step": "15min"}),
    "first-tank": (FIRST_TANK, SITE_LOG),
    "two-tanks": (SITE, SITE_LOG),
    "four-tanks": (LARGE_SITE, {"days": 60, "every": LARGE_SITE_EVERY}),
    "minutes": (ao.example_plant(), {"days": 365, "step": "1min"}),
}

FILES = "plant.toml log.csv"
READ = "plant = ao.Plant.load('plant.toml'); log = plant.read_log('log.csv')"


def _make_estimate_job(method):
    command = f"estimate {FILES} --out out/a.csv --method {method}"
    if method == "observer":
        return (
            f"{command} --observer observer.npz",
            f"{READ}; ao.Observer.load('observer.npz').estimate(plant, log).table",
        )
    return command, f"{READ}; ao.{get_estimator_class(method).__name__}().estimate(plant, log).table"


# Each job has a command's words and its Python call. Both may write into the empty folder `out`.
JOBS = {
    "help": ("--help", "pass"),
    "init": ("init log.csv --out out/plant.toml", "ao.draft('log.csv')"),
    "check": (f"check {FILES}", f"{READ}; str(ao.check(plant, log))"),
    "simulate": (
        f"simulate {FILES} --out out/a.csv --initial initial.csv",
        f"{READ}; import pandas; ao.simulate(plant, log, pandas.read_csv('initial.csv').iloc[0])",
    ),
    **{name: _make_estimate_job(name) for name in METHODS if find_spec("torch") or name not in ("pinn", "observer")},
    "forecast": (
        f"forecast {FILES} --plan plan.csv --out out/a.csv",
        f"{READ}; ao.UKF().estimate(plant, log).forecast('plan.csv').table",
    ),
    "follow": (
        f"follow {FILES} --method ukf --once --out out/a.csv",
        f"{READ}; import tempfile; out = tempfile.mkdtemp(dir='out') + '/a.csv'; "
        "list(ao.follow(ao.UKF(), plant, 'log.csv', out=out, once=True))",
    ),
    "report": (
        f"estimate {FILES} --out out/a.csv --report out/a.html",
        f"{READ}; ao.report(ao.Collocation().estimate(plant, log), 'out/a.html')",
    ),
    "reconcile": (f"reconcile {FILES} --out out/check", f"{READ}; ao.reconcile(plant, log).page()"),
    "train": ("train plant.toml --steps 100 --out out/a.npz", f"{READ}; ao.Observer().train(plant, steps=100)"),
    "study": (
        "study study.toml --workers 1 --out out/study",
        "import tempfile; ao.study('study.toml', tempfile.mkdtemp(dir='out'), workers=1)",
    ),
    "demo": (
        "demo --out out/demo",
        "twin = ao.twin(ao.example_plant(), days=30); ao.Collocation().estimate(twin.plant, twin.log)",
    ),
}
STUDY = 'preset = "realistic"\nseeds = 2\ndays = 5\ncandidates.ukf = {}'
LOGLESS = ("help", "train", "study", "demo")
WAYS = ("cold", "warm", "python", "no-compiler")

# A child inherits its parent's peak memory, so a job is started from a small process, which reports on it.
WATCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
said = subprocess.run(sys.argv[2:], check=True, stdout=subprocess.PIPE, text=True, timeout=float(sys.argv[1])).stdout
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), used[0] + used[1])
print(said.splitlines()[-1])
"""
TWICE = """
import sys, time
stamps = [time.perf_counter()]
import adm1opt as ao
for _ in range(2):
    exec(sys.argv[1])
    stamps.append(time.perf_counter())
print(stamps[1] - stamps[0], stamps[2] - stamps[1])
"""


@cache
def brief_observer(plant):
    """Return a briefly trained observer. Training it for longer would not change its speed."""
    return ao.Observer().train(plant, steps=300)


@contextmanager
def prepare_folder(plant, settings, observer=False):
    """Yield a temporary folder with a twin's files."""
    twin = ao.twin(plant, "oscillating", seed=9004, **settings)
    ahead = pd.date_range(twin.table.index[-1], periods=8, name="time")
    with tempfile.TemporaryDirectory() as folder:
        twin.plant.save(Path(folder, "plant.toml"))
        twin.table.to_csv(Path(folder, "log.csv"), float_format="%.6g")
        twin.truth.head(1).to_csv(Path(folder, "initial.csv"))
        pd.DataFrame(twin.table[list(plant.feeds)].mean().to_dict(), ahead).to_csv(Path(folder, "plan.csv"))
        Path(folder, "study.toml").write_text(STUDY)
        if observer:
            brief_observer(twin.plant).save(Path(folder, "observer.npz"))
        del twin
        yield folder


def time_job(folder, job, way, timeout=900):
    """Return a job's seconds, peak megabytes and CPU seconds and, from Python, the seconds of each of two calls."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        Path(scratch, "out").mkdir()
        empty = {"ADM1OPT_CACHE": str(Path(scratch, "cache"))}
        environment = os.environ | {"cold": empty, "no-compiler": empty | {"CC": "none"}}.get(way, {})
        words = ["-c", TWICE, JOBS[job][1]] if way == "python" else ["-m", "adm1opt", *JOBS[job][0].split()]
        command = [sys.executable, "-c", WATCHER, str(timeout), sys.executable, *words]
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if "TimeoutExpired" in done.stderr:
        raise RuntimeError(f"over {timeout:g} s")
    if done.returncode:
        raise RuntimeError(f"{job} failed: {done.stderr.rpartition('Traceback')[0].strip()}")
    figures, last = done.stdout.splitlines()
    return [*map(float, figures.split()), *(map(float, last.split()) if way == "python" else ())]


def warm_up(folder):
    """Fill the cache with this plant's compiled steps."""
    plant = ao.Plant.load(Path(folder, "plant.toml"))
    log = plant.read_log(pd.read_csv(Path(folder, "log.csv"), nrows=100))
    ao.simulate(plant, log, pd.read_csv(Path(folder, "initial.csv")).iloc[0])
    ao.UKF().estimate(plant, log)


def table(logs, jobs, ways, timeout):
    """Print a line for each log and job, with its time and memory in each way of running it."""
    for log in logs:
        with prepare_folder(*LOGS[log], "observer" in jobs) as folder:
            warm_up(folder)
            for job in (job for job in jobs if job not in LOGLESS or log == logs[0]):
                cells = []
                for way in ways:
                    try:
                        found = time_job(folder, job, way, timeout)
                    except RuntimeError as error:
                        cells.append(f"{way} {error}")
                        continue
                    seconds = " then ".join(f"{value:.2f}" for value in found[3:] or found[:1])
                    cells.append(f"{way} {seconds} s, {found[1]:.0f} MB")
                print(f"{log}, {job}: {'; '.join(cells)}", flush=True)


def growth():
    """Measure how warm commands' time and memory grow with ten times the log. The slow methods get shorter logs."""
    factors = []
    for days, jobs in {60: ("simulate", "ukf", "collocation"), 30: ("ukf-smoother", "pinn"), 8: ("mhe",)}.items():
        with prepare_folder(PLANT, {"days": days}) as short, prepare_folder(PLANT, {"days": 10 * days}) as long:
            warm_up(short)
            for job in (job for job in jobs if job in JOBS):
                short_s, short_mb, _ = time_job(short, job, "warm")
                long_s, long_mb, _ = time_job(long, job, "warm")
                figures = f"{short_s:.1f} and {long_s:.1f} s, {short_mb:.0f} and {long_mb:.0f} MB"
                print(f"{job}, {days} and {10 * days} days: {figures}", flush=True)
                factors += [long_s / short_s, long_mb / short_mb]
    return {"worst_growth_at_10x": max(factors)}


def crowd():
    """Run four jobs at once on each core. Each should take the CPU time of one alone."""
    count = 4 * os.cpu_count()
    with prepare_folder(PLANT, {"days": 6}) as folder, ThreadPoolExecutor(count) as pool:
        warm_up(folder)
        for job in ("ukf", "collocation"):
            seconds, _, alone = time_job(folder, job, "warm")
            together = max(cpu for _, _, cpu in pool.map(partial(time_job, folder, job), ["warm"] * count))
            print(f"{job}: alone {seconds:.1f} s and {alone:.1f} CPU s; among {count}, at most {together:.1f} CPU s")
