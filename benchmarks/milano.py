"""Forecast each day's mean gas flow of a measured 12 L reactor, from the midnight before and the day's feed.

    python benchmarks/milano.py FOLDER FEED.csv [--method mhe]

FOLDER has the logger files that examples/milano/plant.toml names, and FEED.csv the hand feeds. The estimator gets
hourly means from 8 January 2024 on, and the days from 19 February on are scored.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import adm1opt as ao
from adm1opt.estimators.registry import get_estimator_class

PLANT = Path(__file__).parents[1] / "examples/milano/plant.toml"
LOGGED = pd.date_range("2024-01-08", "2024-03-18")
SCORED = LOGGED[LOGGED >= "2024-02-19"]
DAY = pd.Timedelta(days=1)


def read_hourly(plant, folder):
    """Return the logger's hourly means, with the pump's minutes added up and the gas counter as it stood."""
    files = (path for day in LOGGED for path in folder.glob(f"{day:%Y-%m-%d}*.csv"))
    raw = pd.concat(pd.read_csv(path, sep=";", encoding="cp1252") for path in files)
    raw.index = pd.to_datetime(raw["Timestamp"], dayfirst=True)
    counter = plant.sensors["gas"].column
    raw[counter] = raw[counter].diff().clip(lower=0).fillna(0).cumsum()  # It is reset now and then.
    how = {sensor.column: "mean" for sensor in plant.sensors.values()}
    return raw.resample("1h").agg(how | {counter: "first", plant.feeds["tomato"].column: "sum"})


def forecast_days(estimator, plant, log):
    """Return each scored day's forecast mean flow, and the estimate at each midnight."""
    run = estimator.start(plant, log.between(end=LOGGED[1]))
    rows = {}
    for day in LOGGED[2:]:
        *_, now = run.catch_up(log.between(end=day))
        rows[day] = {"FOS/TAC": now["FOS_TAC"], "acetate": now["acetate"], "alarm": now.alarm_probability}
        if day in SCORED:
            flow = now.forecast(log.between(end=day + DAY))["gas_predicted"]
            days = (flow.index - day) / DAY
            rows[day]["forecast"] = np.trapezoid(flow, days) / (days[-1] - days[0])
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("feed", type=Path)
    parser.add_argument("--method", choices=("ukf", "mhe"), default="ukf")
    arguments = parser.parse_args()
    plant = ao.Plant.load(PLANT)
    hourly = read_hourly(plant, arguments.folder)
    days = forecast_days(get_estimator_class(arguments.method)(), plant, plant.read_log(hourly, arguments.feed))
    days["read"] = -hourly[plant.sensors["gas"].column].asfreq("1D").diff(-1)
    errors = pd.DataFrame({"forecast": days["forecast"], "the day before": days["read"].shift()}).sub(
        days["read"], axis=0
    )
    print(days.round(2).to_string())
    print(f"\nRMSE in L/d\n{((errors.loc[SCORED] ** 2).mean() ** 0.5).round(2).to_string()}")


if __name__ == "__main__":
    main()
