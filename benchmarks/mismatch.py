"""Score an estimator on farm plants that are only roughly as their files say, or that go wrong.

    python benchmarks/mismatch.py mismatch --method ukf
    python benchmarks/mismatch.py upset --method collocation
    python benchmarks/mismatch.py upset --series FOLDER

Each twin has a plant of its own. Mismatched ones are scored from day 7 on. The kinds of upset take turns, and half of
those twins are mismatched too. FOLDER is as for accuracy.py, and an upset's series begins with a name from CAUSES.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
from accuracy import read_truth
from cases import make_parser, print_by_group

import adm1opt as ao
from adm1opt.estimators.registry import get_estimator_class
from adm1opt.twins.upsets import UPSETS

CROPS = (
    *("maize_silage_milk_ripeness", "maize_silage_gummersbach", "grass_silage"),
    *("cereal_gps_silage", "wheat_whole_plant_silage"),
)
CAUSES = {kind: cause for kind, (cause, _) in UPSETS.items()}
CAUSES |= {"ammonia": "nitrogen", "false_alarm": "sensor", "heating": "temperature", "shock": "load"}
SETTLING = pd.Timedelta(days=7)
NAMING = pd.Timedelta(days=5)
FIGURES = ["overall", "coverage", "event_rmse", "event_coverage", "falsely_calm"]


def draw_farm(rng):
    """Draw a plant with two or three feeds, and how often its sensors are read. Seven in ten have a laboratory."""
    volume = float(10 ** rng.uniform(2.7, 3.7))
    crop, slurry = str(rng.choice(CROPS)), str(rng.choice(["cattle_manure", "swine_manure"]))
    rations = {"crop": (crop, rng.uniform(4, 8)), "slurry": (slurry, rng.uniform(7, 16))}  # In t/d for 1,000 m³.
    if rng.random() < 0.6:
        dungs = ("chicken_manure_dry", rng.uniform(0.5, 1.5)), ("cattle_manure_solid", rng.uniform(2, 5))
        rations["dung"] = dungs[rng.integers(2)]
    sensors = {
        "biogas": {"measures": "Q_gas", "rel_std": rng.uniform(0.02, 0.05)},
        "CH4": {"std": rng.uniform(0.6, 1.2)},
        "pH": {"std": rng.uniform(0.03, 0.06)},
    }
    every = {name: span for name, span in (("pH", "1d"), ("CH4", "6h")) if rng.random() < 0.3}
    if rng.random() < 0.7:
        sensors |= {"VFA": {"rel_std": 0.08}, "TAC": {"rel_std": 0.03}}
        every |= dict.fromkeys(("VFA", "TAC"), str(rng.choice(["3d", "7d", "7d"])))
    tank = {"liquid_volume_m3": volume, "gas_volume_m3": volume * rng.uniform(0.12, 0.25)}
    feeds = {
        name: {"substrate": substrate, "unit": "t/d", "rel_std": rng.uniform(0.02, 0.05), "usual": usual * volume / 1e3}
        for name, (substrate, usual) in rations.items()
    }
    sections = {"digester": tank | {"temperature_c": rng.uniform(37, 43)}, "feeds": feeds, "sensors": sensors}
    return ao.Plant.from_dict(sections), every


def score_twin(method, kind, seed):
    """Score a method on a drawn twin."""
    plant, every = draw_farm(np.random.default_rng(seed))
    if kind == "mismatch":
        twin = ao.twin(
            plant, "usual" if seed % 4 else "oscillating", seed, days=36, step="2h", every=every, mismatch=True
        )
    else:
        turn, upset = divmod(seed, len(UPSETS))
        options = {"step": "24h" if turn % 2 else "2h", "mismatch": bool(turn // 2 % 2), "upset": list(UPSETS)[upset]}
        twin = ao.twin(plant, "usual", seed, days=40, every=every, **options)
    name = f"{twin.upset.kind if twin.upset else 'twin'}_{seed}"
    return score_log(method, kind, name, twin.plant, twin.log, twin.truth)


def score_series(method, kind, plant, folder):
    """Score a method on the stored series in a folder."""
    return score_log(method, kind, folder.name, plant, plant.read_log(folder / "log.csv"), read_truth(folder))


def score_log(method, kind, name, plant, log, truth):
    """Estimate a log, and return its figures."""
    started = time.process_time()
    try:
        fit = get_estimator_class(method)().estimate(plant, log)
    except ao.SolverError as error:
        print(f"{name} FAILED: {error}", flush=True)
        return {"name": name, "group": "failed", "failed": 1}
    table = fit.table.loc[fit.times[0] + SETTLING :] if kind == "mismatch" else fit.table
    figures = ao.score([(table, truth)])
    row = {"name": name, "failed": 0, **{key: figures[key] for key in FIGURES}}
    if kind == "mismatch":
        laboratory = any(plant.sensors[name].measures in ("VFA", "FOS") for name in set(fit.readings["sensor"]))
        row |= {"group": "laboratory" if laboratory else "none", "false_upset": find_named(table).notna().mean() * 100}
    else:
        row |= score_upset(name.rpartition("_")[0], table, truth)
    print(*(f"{value:.3g}" if isinstance(value, float) else value for value in row.values()), flush=True)
    return row | {"seconds": time.process_time() - started}


def find_named(table):
    """Return each row's cause, where it is more likely than not."""
    return table["upset"].where(table["upset_probability"] > 0.5)


def score_upset(kind, table, truth):
    """Return whether the last cause named within five days is right, and the rows that a sensor's fault alarms."""
    onset = truth["transient"].idxmax()
    named = find_named(table)
    row = {"group": kind, "false_upset": named[:onset].notna().mean() * 100}
    row["named"] = 100.0 * (named[onset : onset + NAMING].dropna().tail(1) == CAUSES[kind]).any()
    if CAUSES[kind] == "sensor":
        row["alarmed"] = 100 * ((table["alarm_probability"] > 0.5) & (truth["VFA"] / truth["TAC"] < 0.6))[onset:].mean()
    return row


def main():
    parser = make_parser(__doc__, "ukf", twins=49, first_seed=9000)
    parser.add_argument("kind", choices=("mismatch", "upset"))
    arguments = parser.parse_args()
    if arguments.series:
        job = partial(score_series, arguments.method, arguments.kind, ao.Plant.load(arguments.series / "plant.toml"))
    else:
        job = partial(score_twin, arguments.method, arguments.kind)
    print_by_group(job, arguments)


if __name__ == "__main__":
    main()
