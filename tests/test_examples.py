import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import adm1opt as ao

pytestmark = pytest.mark.usefixtures("quick_start")
EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_estimate_a_twin():
    runpy.run_path(EXAMPLES / "estimate_a_twin.py")
    assert Path("twin.png").exists()


@pytest.mark.slow
def test_own_constraint():
    made = runpy.run_path(EXAMPLES / "own_constraint.py")
    assert made["held"]["acetate"].max() == pytest.approx(made["limit"], rel=0.01)


def test_own_model():
    k = runpy.run_path(EXAMPLES / "own_model.py")["k"]
    assert abs(k["value"] - 0.5) < 3 * k["std"] < 0.02


@pytest.mark.slow
def test_muscatine_on_a_simulated_file_of_the_same_layout(monkeypatch):
    plant = ao.Plant.load(EXAMPLES / "muscatine/plant.toml")
    usual = {"primary": {"usual": 12_000}, "activated": {"usual": 7_000}, "waste": {"usual": 15_000}}
    table = ao.twin(plant.updated(feeds=usual), "stable_low", days=12, step="1D").table
    table = table.rename(columns={name: entry.column for name, entry in (plant.feeds | plant.sensors).items()})
    table.assign(Year=2020, Month=6, Day=range(1, len(table) + 1)).to_csv("LABS-raw.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["predict.py", "LABS-raw.csv", "--since", "2020-06-03"])
    made = runpy.run_path(EXAMPLES / "muscatine/predict.py")
    assert made["fit"].times[0] == pd.Timestamp("2020-06-01") and made["scores"]["Biogas"]["within 2 sigma, %"] > 80


@pytest.mark.slow
def test_moving_horizon():
    made = runpy.run_path(EXAMPLES / "moving_horizon.py")
    assert made["now"]["status"] == "solved" and made["now"].time == made["rows"].index[-1]


@pytest.mark.slow
def test_moving_horizon_with_a_constraint():
    made = runpy.run_path(EXAMPLES / "moving_horizon_constrained.py")
    assert made["held"]["acetate"].max() == pytest.approx(made["limit"], rel=1e-3)
    assert made["free"]["acetate"].max() > 1.1 * made["limit"] and made["errors"][1] < made["errors"][0]


@pytest.mark.slow
def test_beside_a_plant():
    made = runpy.run_path(EXAMPLES / "beside_a_plant.py")
    assert made["run"].now.time == made["now"].time and made["run"].now["VFA"] != made["now"]["VFA"]
    assert Path("forecast.png").exists()


@pytest.mark.slow
def test_plan_feed():
    pytest.importorskip("omlt")
    made = runpy.run_path(f"{EXAMPLES}/plan_feed.py", run_name="__main__")
    network, equations = made["plans"].values()
    assert equations["highest FOS/TAC"] == pytest.approx(made["LIMIT"], abs=2e-3)
    assert network["highest FOS/TAC"] < made["LIMIT"] + 0.02 and network["€/d"] == pytest.approx(
        equations["€/d"], rel=0.02
    )


def test_the_crop_plants_file_reads_days_by_number():
    feeds = {"Maize": 43, "Wholecrop": 24, "Chicken Litter": 25, "Lactose": 47, "Apple Pomace": 16, "Rice bran": 2}
    plant = ao.Plant.load(EXAMPLES / "crop_plant/plant.toml")
    log = plant.read_log(pd.DataFrame({"Day": range(1, 31), **feeds, "Total_Biogas": range(37_000, 37_030)}))
    assert log.times[0] == pd.Timestamp("2022-09-01") and not ao.check(plant, log).mistakes


def test_milanos_file_reads_a_logger_beside_the_hand_feeds():
    times = pd.date_range("2024-01-20", periods=60, freq="min")
    logger = {"2T1 [°C]": 42.5, "2Q1 [pH]": 7.4, "2X11Q2 [V% CO2]": 44, "2X11Q3 [V% CH4]": 54, "2P4": 0}
    table = pd.DataFrame({"Timestamp": times.strftime("%d.%m.%Y %H:%M:%S"), **logger})
    table.assign(**{"2F1.2 [L]": table.index / 100}).to_csv("R2.csv", sep=";", index=False, encoding="cp1252")
    feeds = pd.DataFrame({"time": times[[10]], "maize": 120, "slurry": 490, "slurry_TS": 4.7})
    log = ao.Plant.load(EXAMPLES / "milano/plant.toml").read_log("R2.csv", feeds)
    assert log.readings.value[log.readings.sensor == 0] == pytest.approx(14.4) and not log.gaps
