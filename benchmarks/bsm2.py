"""Score the estimators on a truth that is none of ours: the digester of Benchmark Simulation Model no. 2.

    pip install bsm2-python
    python benchmarks/bsm2.py [METHOD ...]

That package runs the original ADM1, with its own constants, on the 50 days of sludge that it ships. The plant file has
the tank and the sludge's mean composition, and nothing of the kinetics. The composition's swings are not logged.
"""

import sys
from importlib.resources import files

import numpy as np
import pandas as pd
from bsm2_python.bsm2.adm1_bsm2 import ADM1Reactor
from bsm2_python.bsm2.init import adm1init_bsm2 as bsm2

import adm1opt as ao
from adm1opt.estimators.registry import get_estimator_class

# The first entries of that package's inlet and outlet, and the others that are needed here.
STATES = [f"S_{name}" for name in ("su", "aa", "fa", "va", "bu", "pro", "ac", "h2", "ch4", "IC", "IN", "I")]
STATES += [f"X_{name}" for name in ("c", "ch", "pr", "li", "su", "aa", "fa", "c4", "pro", "ac", "h2", "I")]
STATES += ["S_cat", "S_an", "flow"]
OUTLET = {33: "pH", 35: "va-", 36: "bu-", 37: "pro-", 38: "ac-", 39: "hco3-", 41: "nh3"}
OUTLET |= {46: "p_h2", 47: "p_ch4", 48: "p_co2", 49: "p", 50: "wet_gas"}
ACIDS = {"va": (208, 4.86), "bu": (160, 4.82), "pro": (112, 4.88), "ac": (64, 4.76)}  # The kg COD/kmol, and pKa.
PKA_CO2 = 6.31
SENSORS = {"Q_gas": {"rel_std": 0.03}, "pH": {"std": 0.03}, "VFA": {"rel_std": 0.08}, "TAC": {"rel_std": 0.03}}
LABORATORY_HOURS = 72


def run_bsm2():
    """Return the hourly inlet and outlet of a second pass through the sludge. The first pass is the digester's past."""
    sludge = np.loadtxt(files("bsm2_python") / "data/dynsludge_bsm2.csv", delimiter=",")[:-1]
    reactor = ADM1Reactor(bsm2.DIGESTERINIT.copy(), bsm2.DIGESTERPAR, bsm2.INTERFACEPAR, bsm2.DIM_D)
    for _ in range(2):
        steps = [reactor.output(1 / 96, row[0], row[1:], bsm2.t_op) for row in sludge]
    times = pd.date_range("2026-01-01", periods=len(sludge), freq="15min", name="time")
    inlet = pd.DataFrame([step[2][: len(STATES)] for step in steps], times, STATES)
    outlet = pd.DataFrame([step[1] for step in steps], times + times.freq)
    return inlet, outlet.rename(columns=dict(enumerate(STATES)) | OUTLET).asfreq("15min").iloc[3::4]


def measure(outlet):
    """Return the dry gas at 0 °C, the pH, the acids as acetic acid, and the alkalinity to pH 5 as CaCO₃."""
    dry = outlet[["p_h2", "p_ch4", "p_co2"]].sum(axis=1) / outlet["p"]
    acids = sum(outlet[f"S_{acid}"] / cod for acid, (cod, _) in ACIDS.items())
    titrated = outlet["nh3"] + outlet["hco3-"] - outlet["S_IC"] / (1 + 10 ** (PKA_CO2 - 5))
    for acid, (cod, pKa) in ACIDS.items():
        titrated += (outlet[f"{acid}-"] - outlet[f"S_{acid}"] / (1 + 10 ** (pKa - 5))) / cod
    gas = outlet["wet_gas"] * dry * 273.15 / bsm2.t_op
    return pd.DataFrame({"Q_gas": gas, "pH": outlet["pH"], "VFA": 60 * acids, "TAC": 50 * titrated})


def main(methods):
    inlet, outlet = run_bsm2()
    truth = measure(outlet).iloc[:-1]
    flow = inlet.pop("flow")
    sludge = (inlet.T @ flow / flow.sum()).to_dict()
    liquid, gas = bsm2.DIM_D.tolist()
    plant = ao.Plant.from_dict(
        {
            "digester": {"liquid_volume_m3": liquid, "gas_volume_m3": gas, "temperature_c": bsm2.t_op - 273.15},
            "feeds": {"sludge": {"substrate": {"adm1": sludge}, "unit": "m3/d"}},
            "sensors": SENSORS,
        }
    )
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sludge": flow.resample("1h").mean()}).loc[truth.index]
    for name, sensor in plant.sensors.items():
        table[name] = rng.normal(truth[name], np.hypot(sensor.std, sensor.rel_std * truth[name]))
    table.loc[np.arange(len(table)) % LABORATORY_HOURS > 0, ["VFA", "TAC"]] = np.nan

    print(truth.describe().loc[["min", "mean", "max"]].round(3).to_string())
    for method in methods:
        fit = get_estimator_class(method)().estimate(plant, plant.read_log(table))
        errors = fit.values[list(truth)] - truth
        within = 100 * (errors.abs() <= 2 * fit.std[list(truth)]).mean()
        figures = pd.DataFrame({"RMSE": (errors**2).mean() ** 0.5, "bias": errors.mean(), "% within 2 sigma": within})
        print(f"\n{method}\n{figures.T.round(3).to_string()}", *fit.upsets.query("probability > 0.5")["text"], sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ukf", "mhe", "collocation"])
