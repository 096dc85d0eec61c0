"""Score an estimator on whole plants that have a gas store and engines, but no gas meter.

    python benchmarks/sites.py --method ukf
    python benchmarks/sites.py --method collocation --series FOLDER
    python benchmarks/sites.py --method ukf --mismatch

Each twin has a plant of its own, and the layouts take turns. FOLDER holds plant.toml and one folder for each series,
with log.csv, a truth_TANK.csv.gz for each tank, and gas.csv.gz for the plant.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
from cases import make_parser, print_by_group
from mismatch import CROPS

import adm1opt as ao
from adm1opt.estimators.registry import get_estimator_class

# Each layout has its tanks with their overflows, and its streams as (from, to, the share of solids removed).
LAYOUTS = {
    "series": ({"main": "post", "post": None}, []),
    "recirculated": ({"main": "post", "post": None}, [("post", "main", 0.0)]),
    "parallel": ({"left": "post", "right": "post", "post": None}, [("post", "left", 0.0)]),
    "separated": ({"main": "post", "post": None}, [("post", "main", 0.6)]),
    "single": ({"main": None}, []),
    "chain": ({"main": "post", "post": "storage", "storage": None}, [("post", "main", 0.0)]),
}
FOUR_TANKS = (
    {"left": "post", "right": "post", "post": "storage", "storage": None},
    [("post", "left", 0.0), ("post", "right", 0.0)],
)
FED = ("main", "left", "right")


def draw_site(layout, rng):
    """Draw a plant of a layout, and how often its sensors are read. Each fed tank is sampled for a laboratory."""
    overflows, pumps = layout
    volume = float(10 ** rng.uniform(3, 3.5))
    celsius = rng.uniform(38, 43)
    crop, slurry = str(rng.choice(CROPS)), str(rng.choice(["cattle_manure", "swine_manure"]))
    rations = {"crop": (crop, rng.uniform(5, 9)), "slurry": (slurry, rng.uniform(7, 14))}  # In t/d for 1,000 m³.
    if rng.random() < 0.5:
        rations["dung"] = "cattle_manure_solid", rng.uniform(1, 3)
    laboratory = str(rng.choice(["3d", "7d"]))
    tanks, feeds = {}, {}
    sensors = {"level": {"measures": "store_level", "std": rng.uniform(1, 2.5)}, "CH4": {"std": rng.uniform(0.6, 1.2)}}
    every = {"CH4": str(rng.choice(["1h", "4h", "12h"]))}
    for name, to in overflows.items():
        size = volume * (rng.uniform(0.85, 1.15) if name in FED else rng.uniform(0.8, 1.6))
        cooler = 0 if name in FED else rng.uniform(12, 20) if name == "storage" else rng.uniform(0, 4)
        tanks[name] = {
            "liquid_volume_m3": size,
            "gas_volume_m3": 0.12 * size,
            "temperature_c": celsius - cooler,
            "to": to,
        }
        read = {"TS": ({"rel_std": 0.03}, "7d")} if name != "storage" else {}
        if name in FED:
            read["pH"] = {"std": 0.05}, str(rng.choice(["1h", "1d"]))
            read |= {"VFA": ({"rel_std": 0.08}, laboratory), "TAC": ({"rel_std": 0.03}, laboratory)}
            for feed, (substrate, usual) in rations.items():
                keys = {
                    "into": name,
                    "unit": "t/d",
                    "rel_std": 0.03,
                    "usual": usual * size / 1e3 * rng.uniform(0.9, 1.1),
                }
                feeds[f"{feed}_{name}"] = {"substrate": substrate, **keys}
        for quantity, (error, span) in read.items():
            sensors[f"{quantity}_{name}"] = {"measures": quantity, "at": name, **error}
            every[f"{quantity}_{name}"] = span
    streams = {
        f"{source}_to_{target}": {"from": source, "to": target, "unit": "m3/d", "solids_removed": removed}
        | {"usual": rng.uniform(4, 12) * volume / 1e3}
        for source, target, removed in pumps
    }
    fed_volume = sum(tank["liquid_volume_m3"] for name, tank in tanks.items() if name in FED)
    store = {"capacity_m3": fed_volume * rng.uniform(0.5, 1.5), "temperature_c": rng.uniform(20, 32)}
    engines = {f"chp{i + 1}": {"efficiency": rng.uniform(0.36, 0.42)} for i in range(rng.integers(1, 3))}
    flares = {"flare": {"unit": "m3/h"}} if rng.random() < 0.4 else {}
    tables = {"tanks": tanks, "feeds": feeds, "streams": streams, "gas_store": store, "engines": engines}
    return ao.Plant.from_dict(tables | {"flares": flares, "sensors": sensors}), every


def score_twin(method, days, mismatch, start_up, seed):
    """Score a method on a drawn twin."""
    layout = list(LAYOUTS)[seed % len(LAYOUTS)]
    plant, every = draw_site(LAYOUTS[layout], np.random.default_rng(seed))
    mode = ("usual", "oscillating", "usual", "low_high")[seed // len(LAYOUTS) % 4]
    twin = ao.twin(plant, "start_up" if start_up else mode, seed, days=days, every=every, mismatch=mismatch)
    return score_log(method, layout, f"{layout}_{seed}", twin.plant, twin.log, twin.truth)


def score_series(method, plant, folder):
    """Score a method on the stored series in a folder."""
    read = partial(pd.read_csv, index_col="time", parse_dates=True)
    tanks = {tank: read(folder / f"truth_{tank}.csv.gz") for tank in plant.tanks}
    whole = [read(folder / "gas.csv.gz"), next(iter(tanks.values()))["transient"]]
    truth = pd.concat([*whole, *(table.add_prefix(f"{tank}.") for tank, table in tanks.items())], axis=1)
    return score_log(method, "all", folder.name, plant, plant.read_log(folder / "log.csv"), truth)


def score_log(method, group, name, plant, log, truth):
    """Estimate a log, and return its figures."""
    started = time.process_time()
    try:
        fit = get_estimator_class(method)().estimate(plant, log)
    except ao.SolverError as error:
        print(f"{name} FAILED: {error}", flush=True)
        return {"name": name, "group": group, "failed": 1}
    seconds = time.process_time() - started
    fed = ao.score([(fit.table, truth)], [tank for tank in plant.tanks if plant.list_feeds(tank)])
    every = ao.score([(fit.table, truth)])
    row = {"name": name, "failed": 0, "fed": fed["overall"], "all": every["overall"], "fos_tac": fed["fos_tac_rmse"]}
    row |= {"coverage": every["coverage"], "gas": ao.nrmse(fit.table, truth, ["Q_gas"]).item()}
    row["gas_coverage"] = 100 * ((fit["Q_gas"] - truth["Q_gas"]).abs() <= 2 * fit["Q_gas_std"]).mean()
    if "Q_vented" in truth:  # In percent of all gas.
        true, found = (100 * table["Q_vented"].sum() / table["Q_gas"].sum() for table in (truth, fit.table))
        row |= {"vented": true, "vented_miss": abs(found - true)}
    row |= {"false_upset": 100 * (fit["upset_probability"] > 0.5).mean(), "seconds": seconds}
    print(*(f"{value:.3g}" if isinstance(value, float) else value for value in row.values()), flush=True)
    return row | {"group": group}


def main():
    parser = make_parser(__doc__, "ukf", twins=24, first_seed=6000)
    parser.add_argument("--days", type=float, default=40)
    parser.add_argument("--mismatch", action="store_true", help="let each plant be only roughly as its file says")
    parser.add_argument("--start-up", action="store_true", help="let each plant start from an inoculum")
    arguments = parser.parse_args()
    if arguments.series:
        job = partial(score_series, arguments.method, ao.Plant.load(arguments.series / "plant.toml"))
    else:
        job = partial(score_twin, arguments.method, arguments.days, arguments.mismatch, arguments.start_up)
    print_by_group(job, arguments)


if __name__ == "__main__":
    main()
