"""A DAE of your own goes through every estimator, a forecast and an online run, as the digester does.

The model is ADM1-R3 (Weinrich and Nelles 2021, Bioresource Technology 333, 125124), with the acids and bases at
equilibrium. Concentrations are in kg/m³, pressures in bar and time in days.
"""

import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import adm1opt as ao

V_LIQUID, V_GAS = 100.0, 10.0
RT = 0.08315 * 311
P_ATM, P_WATER = 1.0313, 0.0657  # The published reference run has this ambient pressure.
INLET = {
    "S_ac": 2.1450058,
    "S_IN": 0.5922945,
    "S_h2o": 960.51175,
    "X_ch": 21.252807,
    "X_pr": 4.7493135,
    "X_li": 1.380964,
}
STRONG_IONS = 0.05625 - 0.0075  # Cations less anions, in kmol/m³.
# The steady state for a feed of 4 m³/d.
START = {
    **{"S_ac": 0.049466757, "S_ch4": 0.011651281, "S_IC": 4.975218, "S_IN": 0.96385643, "S_h2o": 957.1023},
    **{"X_ch": 2.9617996, "X_pr": 0.94857527, "X_li": 0.41204053, "X_bac": 1.9255858, "X_ac": 0.52152615},
    **{"gas_ch4": 0.35826779, "gas_co2": 0.66049413},
}
KINETICS = {"k_ch": 0.25, "k_m_ac": 0.4}
# What each process makes of these species, for each unit of its rate.
MADE = ("S_ac", "S_ch4", "S_IC", "S_IN", "S_h2o", "X_ch", "X_pr", "X_li", "X_bac", "X_ac")
STOICHIOMETRY = {
    "carbohydrate": (0.6555, 0.081837, 0.2245, -0.016932, -0.057375, -1, 0, 0, 0.11246, 0),
    "protein": (0.9947, 0.069636, 0.10291, 0.17456, -0.47666, 0, -1, 0, 0.13486, 0),
    "lipid": (1.7651, 0.19133, -0.64716, -0.024406, -0.44695, 0, 0, -1, 0.1621, 0),
    "acetate": (-26.5447, 6.7367, 18.4808, -0.15056, 0.4778, 0, 0, 0, 0, 1),
    "decay_bac": (0, 0, 0, 0, 0, 0.18, 0.77, 0.05, -1, 0),
    "decay_ac": (0, 0, 0, 0, 0, 0.18, 0.77, 0.05, 0, -1),
}


def adm1_r3(v, ops):
    h = ops.exp(-np.log(10) * v["pH"])
    acetate = v["S_ac"] / (1 + h / 1.737801e-5)
    bicarbonate = v["S_IC"] / (1 + h / 4.937073e-7)
    ammonia = v["S_IN"] / (1 + h / 1.110287e-9)
    charge = STRONG_IONS + (v["S_IN"] - ammonia) / 17 - bicarbonate / 44 - acetate / 60 + h - 2.078771e-14 / h

    inhibition = v["S_IN"] / (v["S_IN"] + 0.0017) / (1 + h**3 / 10**-19.5) * 0.0306 / (0.0306 + ammonia)
    process = {
        "carbohydrate": v["k_ch"] * v["X_ch"],
        "protein": 0.2 * v["X_pr"],
        "lipid": 0.1 * v["X_li"],
        "acetate": v["k_m_ac"] * v["S_ac"] / (0.14 + v["S_ac"]) * v["X_ac"] * inhibition,
        "decay_bac": 0.02 * v["X_bac"],
        "decay_ac": 0.02 * v["X_ac"],
    }
    rates = {name: v["feed"] / V_LIQUID * (INLET.get(name, 0.0) - v[name]) for name in MADE}
    for name, row in STOICHIOMETRY.items():
        for species, share in zip(MADE, row, strict=True):
            rates[species] = rates[species] + share * process[name]

    p_ch4 = v["gas_ch4"] * RT / 16
    p_co2 = v["gas_co2"] * RT / 44
    transfer = {
        ("S_ch4", "gas_ch4"): 200 * (v["S_ch4"] - 16 * 0.0011 * p_ch4),
        ("S_IC", "gas_co2"): 200 * (v["S_IC"] - bicarbonate - 44 * 0.025 * p_co2),
    }
    for (liquid, gas), flux in transfer.items():
        rates[liquid] = rates[liquid] - flux
        rates[gas] = (flux * V_LIQUID - v[gas] * v["q_gas"]) / V_GAS
    pressure = p_ch4 + p_co2 + P_WATER
    outflow = v["q_gas"] - 5e4 * (pressure - P_ATM) * pressure / P_ATM

    outputs = {name: v[name] for name in (*START, "pH", "q_gas")} | {"CH4": 100 * p_ch4 / (p_ch4 + p_co2)}
    return ao.Equations(rates, {"pH": charge, "q_gas": outflow}, outputs)


# A tiny change in the headspace's gases makes a large one in the gas flow. A Gaussian in both gases would cover flows
# that cannot be, so the flow stands in for one of them.
DAE = ao.Dae(
    states=tuple(START),
    inputs=("feed", *KINETICS),
    equations=adm1_r3,
    algebraics={"pH": 7.3, "q_gas": 81.5},
    positive={*START, "q_gas"},
    stand_ins={"gas_co2": "q_gas"},
    step_limits={"pH": 0.4},
)
MODEL = ao.Model(
    DAE,
    controls=["feed"],
    parameters=[ao.Parameter(name, value, std=0.3) for name, value in KINETICS.items()],
    instruments=[
        ao.Instrument("biogas", "q_gas", rel_std=0.02),
        ao.Instrument("methane", "CH4", std=0.5),
        ao.Instrument("pH", "pH", std=0.01),
        ao.Instrument("acids", "S_ac", rel_std=0.05),
    ],
    noise=dict.fromkeys(("X_ch", "X_pr", "X_li", "X_ac"), 0.002),
    alarm="S_ac",
    alarm_limit=0.2,
)
FEED = ao.Schedule.exact(["feed"], edges=[0, 10, 30, 50, 70, 100], values=[4, 8, 4, 2, 4])
FIRST = {**START, "q_gas": 81.51}


def make_prior(kinetics, relative_std):
    """Return a belief about the start, in the logarithms of the model's coordinates and parameters."""
    mean = np.log([(FIRST | kinetics)[name] for name in MODEL.point_names])
    return ao.Gaussian.of(mean, np.diag([relative_std.get(name, 0.0) ** 2 for name in MODEL.point_names]))


def simulate(kinetics, days):
    """Return the outputs on some days. A filter that is sure of its prior, and gets no reading, only simulates."""
    problem = ao.Problem(replace(MODEL, noise={}), make_prior(kinetics, {}), FEED, ao.Readings.merge(), 0, days)
    return ao.UKF().solve(problem).values


def make_twin(kinetics, seed=0):
    """Return a problem with 16 days of noisy readings of a digester that has these kinetics, and its true outputs."""
    rng = np.random.default_rng(seed)
    days = np.arange(1, 65) / 4
    truth = simulate(kinetics, days)
    readings = []
    for position, instrument in enumerate(MODEL.instruments):
        sampled = truth[instrument.output].iloc[:: 8 if instrument.name == "acids" else 1]
        noisy = rng.normal(sampled, instrument.noise(sampled.to_numpy()))
        readings.append(ao.Readings.of(position, sampled.index, sampled.index, noisy))
    doubts = dict.fromkeys(("S_ac", "X_ch", "X_pr", "X_li", "X_ac", "q_gas"), 0.1) | dict.fromkeys(KINETICS, 0.3)
    prior = make_prior(KINETICS, doubts | {"S_IC": 0.005, "S_IN": 0.005})
    return ao.Problem(MODEL, prior, FEED, ao.Readings.merge(*readings), start=0, times=days), truth


if __name__ == "__main__":
    print("The published reference run:")
    print(simulate(KINETICS, [0, 20, 29, 49, 69, 100])[["q_gas", "pH", "S_ac"]].round(4).T)

    kinetics = {"k_ch": 0.32, "k_m_ac": 0.31}
    problem, truth = make_twin(kinetics)
    estimators = [ao.UKF(), ao.UKFSmoother(), ao.Collocation(), ao.MHE()]
    estimators += [ao.PINN()] if find_spec("torch") else []
    fits = {estimator.method: estimator.solve(problem) for estimator in estimators}
    print("\nThe kinetics of a twin, and what each estimator makes of them:")
    print(pd.DataFrame({"truth": kinetics} | {name: fit.parameters["value"] for name, fit in fits.items()}).round(3))

    risk = fits["ukf"].forecast(feed={"feed": 9}, days=3)["alarm_probability"].max()
    print(f"\nAt 9 m³/d for three days, acetate passes 0.2 kg/m³ with a chance of {risk:.0%}")

    run = ao.UKF().start(problem)
    run.step(16.25, readings={"biogas": truth["q_gas"].iloc[-1]}, feed={"feed": 8})
    with tempfile.TemporaryDirectory() as folder:
        run.save(checkpoint := Path(folder) / "run.npz")
        resumed = ao.resume(checkpoint, model=MODEL)
    print("After a restart:", resumed.step(16.5, readings={"pH": truth["pH"].iloc[-1]}))
