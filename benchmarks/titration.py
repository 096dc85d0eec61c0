"""Score estimators on a titrator with an unknown offset, taken once for what it is and once for the true acids.

python benchmarks/titration.py [TWINS] [METHOD...]
"""

import sys

import numpy as np
import pandas as pd

import adm1opt as ao
from adm1opt.estimators.registry import get_estimator_class
from adm1opt.twins.scenarios import BENCHMARK_MODES

DAYS = 20
LIMIT = 0.6
OFFSETS = {"FOS": (-0.5, 1.5), "FOS_TAC_titrated": (-0.07, 0.2)}  # The true ones are uniform in these ranges.
MISTAKEN_FOR = {"FOS": "VFA", "FOS_TAC_titrated": "FOS_TAC"}


def compare(table: pd.DataFrame, truth: pd.DataFrame, ratio: str) -> pd.DataFrame:
    """Return each row's errors. Whichever `ratio` the alarm is about, the operator holds it against the titrator."""
    shown = truth["FOS_TAC_titrated"]
    acids = table["VFA"] - truth["VFA"]
    columns = {
        "VFA bias": acids,
        "VFA error": acids.abs(),
        "VFA in 2 sigma": acids.abs() < 2 * table["VFA_std"],
        "ratio error": (table[ratio] - shown).abs(),
        "ratio in 2 sigma": (table[ratio] - shown).abs() < 2 * table[f"{ratio}_std"],
        "Brier": (table["alarm_probability"] - (shown > LIMIT)) ** 2,
        "sure and wrong": (table["alarm_probability"] - (shown > LIMIT)).abs() > 0.95,
    }
    return pd.DataFrame(columns, dtype=float)


def main(count: int, methods: list[str]) -> None:
    rows = {}
    for seed in range(count):
        quantity = list(OFFSETS)[seed // len(BENCHMARK_MODES) % 2]
        mode = BENCHMARK_MODES[seed % len(BENCHMARK_MODES)]
        offset = np.random.default_rng(seed).uniform(*OFFSETS[quantity])
        titrator = {"measures": quantity, "rel_std": 0.08, "offset": offset}
        sensors = {"titrator": titrator} | ({"TAC": {}} if quantity == "FOS" else {})
        twin = ao.twin(ao.example_plant().updated(sensors=sensors), mode, seed, days=DAYS)
        for reading, measures in (("titrated", quantity), ("true acids", MISTAKEN_FOR[quantity])):
            plant = twin.plant.updated(sensors={"titrator": {"measures": measures, "offset": None}})
            for method in methods:
                fit = get_estimator_class(method)(max_misfit=1e9).estimate(plant, plant.read_log(twin.table))
                rows[method, reading, mode, seed] = compare(fit.table, twin.truth, fit.alarm_quantity).mean()
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string(), table.groupby(level=[0, 1]).mean().round(3).to_string(), sep="\n\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 16, sys.argv[2:] or ["ukf", "collocation"])
