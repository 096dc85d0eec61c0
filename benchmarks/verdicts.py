"""Count how often reconciliation is right, on clean twins and on twins with a planted fault.

    python benchmarks/verdicts.py --twins 24
    python benchmarks/verdicts.py --twins 12 --causal --observer OBSERVER.npz --plants benchmark

Each twin is checked clean; with its gas meter 30% high, and its main feed logged at half, from mid-run; and with one
method given a wrong model. That method's result is checked as an estimate and, blind to its plant, as a bare table.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from accuracy import draw_plant
from drift import with_stated_drift

import adm1opt as ao
from adm1opt.digester.indicators import degradable_cod
from adm1opt.estimators.registry import ONLINE, WHOLE_RECORD, get_estimator_class
from adm1opt.files import read_shipped
from adm1opt.twins.scenarios import BENCHMARK_MODES

KINDS = ("clean", "gas", "feed", "estimator")
PLANTS = {
    "benchmark": lambda seed: ao.Plant.from_dict(read_shipped("models", "benchmark_plant")),
    "example": lambda seed: ao.example_plant(),
    "titrated": lambda seed: ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.08}, "TAC": {}}),
    "drawn": lambda seed: draw_plant(np.random.default_rng(seed)),
}


def list_model_errors(plant, main):
    """Return, by name, changes that make a plant's model wrong. `main` is its main feed."""
    tank = plant.digester
    held = {"k_m_ac": 2.5, "k_dis_PF": 0.4}
    return {
        "volume": {"digester": {"liquid_volume_m3": 1.5 * tank.liquid_volume_m3}},
        "temperature": {"digester": {"temperature_c": tank.temperature_c - 6}},
        "substrate": {"feeds": {main: {"strength": 1.4}}},
        "kinetics": {
            "parameters": {name: factor * plant.value(name) for name, factor in held.items()},
            "estimate": {"parameters": [name for name in plant.unknowns if name not in held]},
        },
        "convention": {"digester": {"convention": {"conservative": "pyadm1ode"}.get(tank.convention, "conservative")}},
    }


def check_twin(arguments, seed):
    """Return a row for each verdict on one twin, and each method's scores on its clean log."""
    chosen = arguments.plants[seed // len(BENCHMARK_MODES) % len(arguments.plants)]
    plant = PLANTS[chosen](seed) if chosen in PLANTS else ao.Plant.load(chosen)
    twin = ao.twin(plant, BENCHMARK_MODES[seed % len(BENCHMARK_MODES)], seed, days=arguments.days)
    plant = with_stated_drift(twin.plant) if arguments.drift else twin.plant
    table = twin.table
    rows = []
    late = table.index >= table.index[len(table) // 2]
    loads = (
        table.loc[late, list(plant.feeds)].mean() * [f.to_model for f in plant.feeds.values()] * degradable_cod(plant)
    )
    methods = dict.fromkeys(ONLINE if arguments.causal else WHOLE_RECORD)
    if arguments.causal and arguments.observer:
        methods["observer"] = ao.Observer.load(arguments.observer)

    def reconcile(kind, log, methods, cause=None, name=None, detail=""):
        started = time.process_time()
        check = ao.reconcile(plant, log, methods)
        first = check.findings[0] if check.findings else None
        right = check.agree if cause is None else not check.agree and first.cause == cause
        row = {"kind": kind, "agree": check.agree, "right": right, "seconds": time.process_time() - started}
        if cause:
            row["named"] = right and first.names == (name,)
        if cause in ("sensor", "feed") and right:
            row["hours off"] = abs(first.since - table.index[late][0]) / pd.Timedelta(hours=1)
        rows.append(row)
        print(
            seed, kind, detail, "right" if right else "WRONG", *(finding.text for finding in check.findings), flush=True
        )
        print(*(f"    {reason}\n" for reason in check.reasons if "it failed:" in reason), sep="", end="")
        return check

    clean = reconcile("clean", plant.read_log(table), methods)
    results = clean.estimates | ({} if clean.fused is None else {"fused": clean})
    scores = {name: ao.score([(result.table, twin.truth)]) for name, result in results.items()}
    gas = next(name for name, sensor in plant.sensors.items() if sensor.measures == "Q_gas")
    for kind, cause, column, factor in (("gas", "sensor", gas, 1.3), ("feed", "feed", loads.idxmax(), 0.5)):
        if kind in arguments.kinds:
            log = plant.read_log(table.assign(**{column: table[column] * np.where(late, factor, 1)}))
            reconcile(kind, log, methods, cause, column, column)
    if "estimator" in arguments.kinds:
        ways = list_model_errors(plant, loads.idxmax())
        way = list(ways)[seed % len(ways)]
        names = [name for name in methods if name != "observer"]
        name = names[seed % len(names)]
        wrong = plant.updated(**ways[way])
        fit = get_estimator_class(name)(max_misfit=np.inf).estimate(wrong, wrong.read_log(table))
        for kind, result in (("estimator", fit), ("estimator, as a table", fit.table)):
            reconcile(kind, twin.log, clean.estimates | {name: result}, "estimator", name, way)
    return rows, scores


def try_twin(arguments, seed):
    """Call `check_twin`, and only report it if a solver fails."""
    try:
        return check_twin(arguments, seed)
    except ao.SolverError as error:
        print(seed, "FAILED:", error, flush=True)
        return [], {}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--twins", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--days", type=float, default=10)
    parser.add_argument("--plants", nargs="+", default=list(PLANTS)[:3], help=f"of {', '.join(PLANTS)}; or plant files")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--drift", action="store_true", help="the plant file states the drifts of drift.py")
    parser.add_argument("--causal", action="store_true")
    parser.add_argument("--observer")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.workers) as pool:
        done = list(
            pool.map(partial(try_twin, arguments), range(arguments.first_seed, arguments.first_seed + arguments.twins))
        )

    verdicts = pd.DataFrame([row for rows, _ in done for row in rows]).groupby("kind", sort=False)
    counts = verdicts.agg({key: "sum" for key in ("agree", "right", "named") if key in verdicts.obj})
    medians = verdicts.agg({key: "median" for key in ("hours off", "seconds") if key in verdicts.obj})
    print(f"\n{counts.assign(of=verdicts.size()).join(medians.round(1)).to_string()}")
    scores = pd.concat({i: pd.DataFrame(by_method).T for i, (_, by_method) in enumerate(done) if by_method})
    means = scores.groupby(level=1, sort=False)[["overall", "coverage", "coverage_1sigma", "fos_tac_rmse"]].mean()
    print(f"\nClean twins\n{means.round(3).to_string()}")
    best = scores["overall"].unstack().drop(columns="fused").min(axis=1).mean()
    print(f"Picking each twin's best method with the truth in hand: {best:.3f}")


if __name__ == "__main__":
    main()
