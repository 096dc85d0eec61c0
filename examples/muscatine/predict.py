"""Predict each day at the Muscatine plant from the days before it."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import adm1opt as ao

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("log", help="LABS-raw.csv")
parser.add_argument("--method", choices=("ukf", "mhe"), default="ukf")
parser.add_argument("--since", default="2022-01-01", help="the first day that is scored")
path, method, since = vars(parser.parse_args()).values()

plant = ao.Plant.load(Path(__file__).with_name("plant.toml"))
fit = {"ukf": ao.UKF, "mhe": ao.MHE}[method]().estimate(plant, plant.read_log(path))

# Every reading counts, even one that the filter set aside.
raw = pd.read_csv(path)
raw.index = pd.to_datetime(raw[["Year", "Month", "Day"]])
scores, figure = {}, Figure(figsize=(11, 8), layout="constrained")
panels = dict(zip(("Biogas", "Dig1-pH", "Dig1-VFA", "Dig1-alk"), figure.subplots(4, sharex=True), strict=True))
for name, sensor in plant.sensors.items():
    every = raw[sensor.column].dropna()
    read = every[since:]
    predicted, std = (fit[f"{name}_{column}"][read.index] for column in ("predicted", "predicted_std"))
    scores[name] = {
        "RMSE": ((read - predicted) ** 2).mean() ** 0.5,
        "last reading's RMSE": (every.diff()[since:] ** 2).mean() ** 0.5,
        "within 2 sigma, %": 100 * ((read - predicted).abs() <= 2 * std).mean(),
    }
    if axes := panels.get(name):
        axes.fill_between(read.index, predicted - 2 * std, predicted + 2 * std, alpha=0.25, linewidth=0, label="±2σ")
        axes.plot(predicted, linewidth=1, label="predicted the day before")
        axes.plot(read, ".", color="black", markersize=2.5, label="read")
        axes.set_title(f"{name} ({sensor.unit})".removesuffix(" ()"), loc="left")
figure.legend(*panels["Biogas"].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
figure.savefig("muscatine.png")
print(pd.DataFrame(scores).T.to_string(float_format="{:.4g}".format))
