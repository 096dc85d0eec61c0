"""Counters, detection limits, logged conditions, and substrates that come without a Weender analysis."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.adm1da.feedstock import methane_potential

PLANT = ao.example_plant()
RATION = {"maize": 9.0, "manure": 10.0, "litter": 1.0, "slurry": 10.0}


def table(count=60, step="1h", **columns):
    usual = RATION | {"biogas": 100.0, "methane": np.nan, "pH": np.nan, "TS": np.nan}
    return pd.DataFrame(usual | columns, pd.date_range("2026-01-05", periods=count, freq=step, name="time"))


def select_readings(log, sensor):
    return log.readings[log.readings.sensor == log.sensors.index(sensor)]


@pytest.mark.parametrize("wrap", ["never", "daily", "rollover", "lost message"])
def test_a_gas_counter_gives_the_hourly_means(wrap):
    hourly = np.random.default_rng(0).normal(100, 3, 60).round(2)
    count = 97_000 + np.cumsum(hourly)
    shown = {
        "never": count,
        "daily": pd.Series(hourly).groupby(np.arange(60) // 24).cumsum().to_numpy(),
        "rollover": count % 100_000,
        "lost message": np.where(np.arange(60) == 30, 0, count),
    }[wrap]
    read = select_readings(PLANT.updated(sensors={"biogas": {"unit": "m3"}}).read_log(table(biogas=shown)), "biogas")
    assert read.value @ (read.end - read.start) == pytest.approx(hourly[1:].sum())
    assert read.value[:20] == pytest.approx(24 * hourly[1:21]) and (read.arrival == read.end).all()


@pytest.mark.parametrize("wrong", [{20: 0, 21: 0}, {20: 3000}, {0: 0}])
def test_a_glitch_in_a_feed_counter_doses_nothing(wrong):
    count = pd.Series(9000 + 0.5 * np.arange(60))
    count[list(wrong)] = list(wrong.values())
    log = PLANT.updated(feeds={"slurry": {"unit": "m3", "counter": True}}).read_log(table(slurry=count.to_numpy()))
    assert log.feed.values[:, 3] == pytest.approx(12)


def test_tables_may_name_their_times_differently():
    lab = pd.DataFrame({"Datum": ["06.01.2026"], "VFA [g/L]": [1.5]})
    drafted = ao.Plant.from_dict(tomllib.loads(ao.draft(table(), lab, volume=1500, temperature=40)))
    assert select_readings(drafted.read_log(table(), lab), "VFA").end.tolist() == [1]


def test_what_was_counted_across_an_unexplained_reset_is_unknown():
    shown = 5000 + 100.0 * np.arange(60)
    shown[40:] -= shown[40] - 20
    read = select_readings(PLANT.updated(sensors={"biogas": {"unit": "m3"}}).read_log(table(biogas=shown)), "biogas")
    assert len(read) == 58 and read.value == pytest.approx(2400)


def test_a_feed_counter_must_be_declared_and_then_gives_the_doses():
    doses = np.tile([0, 0, 2.0, 0, 0, 1.0], 10)
    plant, log = (
        PLANT.updated(feeds={"maize": {"unit": "t"}}),
        table(maize=np.cumsum(doses) - 15 * (np.arange(60) >= 30)),
    )
    with pytest.raises(ao.InputError, match=r"maize keeps rising.*counter = true"):
        plant.read_log(log)
    counted = plant.updated(feeds={"maize": {"counter": True}}).read_log(log)
    listed = plant.updated(feeds={"maize": {"stamp": "end"}}).read_log(table(maize=doses))
    assert counted.feed.integrate(counted.days) == pytest.approx(listed.feed.integrate(listed.days))


@pytest.mark.parametrize("cell", ["<0.4", "< 0,4", "≤0.4"])
def test_a_value_below_its_limit_is_anywhere_below_it(tmp_path, cell):
    (tmp_path / "lab.csv").write_text(f"time;VFA\n2026-01-05 06:00;{cell}\n2026-01-06 06:00;1\n", encoding="utf-8")
    later = pd.DataFrame({"time": ["2026-01-07"], "VFA": [2.0]})
    read = select_readings(PLANT.updated(sensors={"VFA": {}}).read_log(table(), tmp_path / "lab.csv", later), "VFA")
    assert read.value.tolist() == [0.2, 1, 2] and read.slack == pytest.approx([0.4 / 12**0.5, 0, 0])


@pytest.mark.slow
def test_a_logged_temperature_acts_as_the_plant_files_does():
    logged = PLANT.updated(digester={"logged_temperature": {"column": "T", "unit": "degF"}})
    cooler = PLANT.updated(digester={"temperature_c": 35})
    result = ao.simulate(logged, logged.read_log(table(T=[95.0, -9999, np.nan] * 20)))
    pd.testing.assert_frame_equal(
        result.drop(columns="temperature_c"), ao.simulate(cooler, cooler.read_log(table())), rtol=1e-6
    )
    with pytest.raises(ao.InputError, match="T is about 95, but the plant file allows 20 to 60"):
        PLANT.updated(digester={"logged_temperature": "T"}).read_log(table(T=95.0))


@pytest.mark.parametrize(("measures", "unit", "scale"), [("TS", "%", 1), ("TS", "g/kg", 10), ("COD", "mg/L", None)])
def test_a_logged_content_acts_as_a_strength_does(measures, unit, scale):
    feed = PLANT.feeds["slurry"]
    cod = sum(value for name, value in feed.inlet.items() if name.startswith("X_") or name in ("S_I", "S_ac"))
    content = scale * feed.analysis.TS / 10 if scale else 1000 * cod
    logged = PLANT.updated(feeds={"slurry": {"content": {"column": "c", "measures": measures, "unit": unit}}})
    stronger = PLANT.with_values({"slurry.strength": 1.5})
    result = ao.simulate(logged, logged.read_log(table(c=1.5 * content)))
    pd.testing.assert_frame_equal(result, ao.simulate(stronger, stronger.read_log(table())), rtol=1e-6)


@given(st.floats(2, 90), st.floats(60, 98), st.floats(50, 850))
def test_a_substrate_by_its_methane_potential_has_that_potential(TS, VS, methane):
    figures = {"TS_percent": TS, "VS_percent_of_TS": VS, "methane_L_per_kg_VS": methane}
    plant = PLANT.updated(feeds={"maize": {"substrate": figures}})
    made = plant.feeds["maize"].analysis
    assert (made.TS, made.fRA, methane_potential(made)) == pytest.approx((10 * TS, 1 - VS / 100, methane))
    assert ao.Plant.from_dict(plant.to_dict()) == plant


def test_a_digester_gets_most_of_a_methane_potential():
    figures = {"TS_percent": 8, "VS_percent_of_TS": 80, "methane_L_per_kg_VS": 250}
    plant = ao.Plant.from_dict(
        {"digester": PLANT.digester.model_dump(), "feeds": {"slurry": {"substrate": figures, "unit": "t/d"}}}
    )
    assert 0.75 < ao.simulate(plant, plant.read_log(table(2, slurry=10.0)))["Q_ch4"].iloc[0] / (10 * 64 * 0.25) < 1.05


def test_a_substrate_as_concentrations_is_taken_as_it_is():
    given = {"adm1": {"X_c": 10, "X_ch": 5, "S_IN": 0.05, "S_IC": 0.04, "S_cat": 0.02}, "pH": 7}
    plant = PLANT.updated(feeds={"slurry": {"substrate": given}})
    inlet = plant.feeds["slurry"].inlet
    assert (inlet["X_S_ch"], inlet["X_PF_li"], inlet["X_I"]) == (5, 3, 2) and ao.Plant.from_dict(
        plant.to_dict()
    ) == plant
    assert inlet["S_an"] == pytest.approx(0.02 + 0.05 - 0.04 * 0.817, abs=5e-4)


@pytest.mark.parametrize(
    ("additive", "equivalent"), [("lime", 37.05), ("sodium_bicarbonate", 84.0), ("Sodium Hydroxide", 40)]
)
def test_an_additive_brings_its_alkalinity(additive, equivalent):
    plant = PLANT.updated(feeds={"base": {"substrate": additive, "unit": "kg/d"}})
    start = ao.steady_state(PLANT, RATION)
    without, dosed = (ao.simulate(plant, plant.read_log(table(25, base=dose)), start).iloc[-1] for dose in (0.0, 300.0))
    assert dosed["S_cat"] == pytest.approx(300 / equivalent / 1500, rel=0.02) and dosed["pH"] > without["pH"]
    assert 0.6 < (dosed["TAC"] - without["TAC"]) / (50 * dosed["S_cat"]) <= 1  # the rest goes into more acids


def test_a_meter_may_read_wet_and_at_its_own_conditions():
    def factor(name, **keys):
        return PLANT.updated(sensors={name: keys}).sensor_scale(name) / PLANT.sensor_scale(name)

    assert factor("biogas", reference_c=15, reference_bar=1.0) == pytest.approx(288.15 / 273.15 * 1.01325)
    assert factor("biogas", reference_c=20, wet=True) == pytest.approx(
        293.15 / 273.15 / (1 - 0.0234 / 1.01325), rel=1e-3
    )
    assert factor("methane", wet=True) == pytest.approx(1 - 0.0738 / 1.01325, rel=2e-3)


def test_total_solids_may_follow_the_feeds_own_ash():
    plant = PLANT.updated(digester={"ash": "feeds"})
    row, flows = ao.simulate(plant, plant.read_log(table(2))).iloc[0], plant.flows(RATION)
    fed = flows @ [feed.contents.ash for feed in plant.feeds.values()] / flows.sum()
    assert row["TS"] == pytest.approx(row["VS"] + row["ash"] / 10) and fed < row["ash"] < 1.2 * fed


def test_keys_and_numbers_as_people_type_them():
    typed = {"Digester": {"Liquid_Volume_m3": "1500,0", "gas volume m3": 300, "TEMPERATURE_C": 40}}
    plant = ao.Plant.from_dict(
        typed | {"feeds": {"a": {"Substrate": "Grass Silage", "Unit": "t/d"}}, "sensors": {"ph": {}}}
    )
    assert plant.digester == PLANT.digester and plant.sensors["ph"].measures == "pH"
    with pytest.raises(ao.InputError, match="liquid_volume_m3"):
        PLANT.updated(digester={"liquid_volume_m3": "1,500"})


def test_an_error_code_in_a_feeds_column_is_refused_until_it_is_listed(short_twin):
    table = short_twin.table.copy()
    table.loc["2026-01-07 04:00", "slurry"] = 9999
    with pytest.raises(ao.InputError, match=r"from 2026-01-07T04:00:00, slurry is \d+ times .* \[log\] missing"):
        ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log(table))
    listed = short_twin.plant.updated(log={"missing": [9999]})
    assert not ao.check(listed, listed.read_log(table)).mistakes
