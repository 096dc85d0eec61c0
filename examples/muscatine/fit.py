"""Fit one summer of measured data: python fit.py LABS-raw.csv

The file is part of Schroer and Just (2024), https://doi.org/10.25820/data.006715.
"""

import sys
from pathlib import Path

import adm1opt as ao

plant = ao.Plant.load(Path(__file__).with_name("plant.toml"))
log = plant.read_log(sys.argv[1], start="2020-06-01", end="2020-08-31")
fit = ao.Collocation().estimate(plant, log)

spread = fit.readings.groupby("sensor")["value"].std().rename("spread of readings")
print(fit.misfit.join(spread), fit.parameters.query("informed"), fit.statistics, sep="\n\n")
fit.plot(["Q_gas", "pH", "VFA", "TAC"]).savefig("muscatine.png")
