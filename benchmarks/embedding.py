"""Surrogates and blocks on fresh twins: python benchmarks/embedding.py [--twins 4] [--json]

Each twin's state is estimated from ten days of its log. A surrogate is trained from there and tested against
`ao.simulate` on plans drawn here. Then examples/plan_feed.py plans the feed both ways, under a limit that binds.
The last line has the worst of the twins for each figure, but the median speedup.
"""

import argparse
import json
import runpy
import time
from pathlib import Path

import numpy as np
import pandas as pd

import adm1opt as ao

EXAMPLE = runpy.run_path(f"{Path(__file__).parent.parent}/examples/plan_feed.py")
DAYS = EXAMPLE["DAYS"]
PLANS = 100
REPEATS = 3
PLANT = ao.example_plant().updated(sensors={"VFA": {"rel_std": 0.08}, "TAC": {}})


def measure_errors(now, net, rng):
    """Return what 95% of a surrogate's errors stay within, on new plans."""
    times = pd.date_range("2026-01-01", periods=4 * DAYS + 1, freq="6h", name="time")
    methane = []
    ratio = []
    for _ in range(PLANS):
        feed = {name: rate * rng.uniform(0.5, 2) for name, rate in now.feed.items()}
        true = ao.simulate(now.plant, now.plant.read_log(pd.DataFrame(feed, times), sensors=False), now.state)
        predicted = net(feed, t=np.arange(len(times)) / 4).set_axis(true.index)
        methane.append((predicted["Q_ch4"] / true["Q_ch4"] - 1).abs())
        ratio.append((predicted["FOS_TAC"] - true["FOS_TAC"]).abs())
    return {"methane_error_p95": np.quantile(methane, 0.95), "fos_tac_error_p95": np.quantile(ratio, 0.95)}


def compare_plans(now, net):
    """Plan the feed by the network and by the equations, and return how they differ.

    The limit lies half way between FOS/TAC's peak under the least feed and under the best plan without a limit.
    """

    def time_plan(way, model, limit):
        runs = pd.DataFrame([EXAMPLE["plan"](now, EXAMPLE[way], model, limit) for _ in range(REPEATS)])
        return runs.median()

    free = time_plan("by_network", net, 1e3)["highest FOS/TAC"]
    least = net({name: rate / 2 for name, rate in now.feed.items()}, t=DAYS)["FOS_TAC_max"].item()
    if free < least + 0.04:
        return {}
    limit = (least + free) / 2
    network = time_plan("by_network", net, limit)
    equations = time_plan("by_equations", now, limit)
    seconds = {
        "network_s": network["build s"] + network["solve s"],
        "equations_s": equations["build s"] + equations["solve s"],
    }
    return seconds | {
        "profit_gap": abs(network["€/d"] / equations["€/d"] - 1),
        "limit_excess": max(network["highest FOS/TAC"] - limit, 0.0),
        "speedup": seconds["equations_s"] / seconds["network_s"],
    }


def measure(seed):
    """Return the figures of one twin."""
    twin = ao.twin(PLANT, ("low_high", "stable_low", "oscillating", "stable_high")[seed % 4], seed, days=10)
    fit = ao.PINN().estimate(twin.plant, twin.log)
    started = time.perf_counter()
    now = ao.Snapshot.of(fit)
    net = ao.Surrogate.train(now, DAYS, max_error=np.inf)
    row = {"training_s": time.perf_counter() - started}
    row["parity"] = max(gap for network in (net, ao.Surrogate.of(fit)) for gap in network.parity().values())
    return row | measure_errors(now, net, np.random.default_rng(seed)) | compare_plans(now, net)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--twins", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=8000)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    table = pd.DataFrame({seed: measure(seed) for seed in range(given.first_seed, given.first_seed + given.twins)}).T
    print(table.to_string(float_format="%.3g", na_rep="no limit binds"))
    if given.json:
        print(json.dumps(table.max().to_dict() | {"speedup": table["speedup"].median()}))
