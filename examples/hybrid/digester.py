"""A digester whose acetate uptake is inhibited by propionate, which ADM1da lacks. Learn that from its log.

Prior knowledge: that it is the acetate uptake which is off, and three quantities that may be to blame.
"""

import numpy as np
import pandas as pd

import adm1opt as ao

PLANT = ao.example_plant().updated(sensors={"acetate": {"rel_std": 0.05}, "propionate": {"rel_std": 0.05}, "TAC": {}})
INHIBITION = ao.Formula(["propionate"], [1.6, np.log(0.4)], products=[[("inhibition", "propionate")]])
CANDIDATES = ["propionate", "S_fa", "S_bu"]


def main(seed=0, days=60):
    real = PLANT.updated(learned={"uptake_ac": INHIBITION})
    twin = ao.twin(real, "oscillating", seed, days=days, step="3h")
    log = PLANT.read_log(twin.table)
    hybrid = ao.learn(PLANT, log, {"uptake_ac": ao.Network(CANDIDATES, hidden=(4,))}, seed=seed)
    fitted = ao.Collocation(max_misfit=np.inf).estimate(PLANT, log)

    # A plan that neither has seen: the log's feeds in another mix, a week at a high load and a week at a low one.
    rng = np.random.default_rng(seed)
    times = pd.date_range(log.times[-1], periods=57, freq="6h", name="time")
    shares = np.repeat([1.4, 0.6], [28, 29])[:, None] * rng.uniform(0.7, 1.3, len(PLANT.feeds))
    plan = pd.DataFrame(shares * twin.table[list(PLANT.feeds)].mean().to_numpy(), times, list(PLANT.feeds))

    def forecast(plant, table):
        return ao.simulate(plant, plant.read_log(plan, sensors=False), table.iloc[-1])["FOS_TAC"]

    kinetics = {name: real.value(name) * factor for name, factor in twin.kinetics.items()}
    truth = forecast(real.with_values(kinetics), twin.truth)
    forecasts = {
        "fitted": forecast(fitted.fitted_plant(), fitted.values),
        "hybrid": forecast(hybrid.plant, hybrid.tables[0]),
    }
    errors = {f"{name}_rmse": ((values - truth) ** 2).mean() ** 0.5 for name, values in forecasts.items()}
    return errors | {"ratio": errors["hybrid_rmse"] / errors["fitted_rmse"]}, hybrid, plan


if __name__ == "__main__":
    print(pd.Series(main()[0]).to_string())
