import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.dae.data import Quality
from adm1opt.plant.resample import LogArrays, pool_rows
from adm1opt.plant.screening import screen_readings

PLANT = ao.example_plant().updated(sensors={"CO2": {}, "flow": {"measures": "Q_ch4", "rel_std": 0.04}})
LEVELS = {"biogas": 100, "methane": 55, "pH": 7.5, "TS": 9, "CO2": 45, "flow": 1320}


def make_rows(seed=0, count=300, step="1h"):
    rng = np.random.default_rng(seed)
    times = pd.date_range("2026-01-05", periods=count, freq=step, name="time")
    errors = {name: np.hypot(s.std, s.rel_std * LEVELS[name]) for name, s in PLANT.sensors.items()}
    feeds = {name: rng.normal(1, 0.05, count) * feed.usual for name, feed in PLANT.feeds.items()}
    return pd.DataFrame(feeds | {name: rng.normal(LEVELS[name], errors[name], count) for name in LEVELS}, times)


def find_faults(rows, hindsight=False, plant=PLANT):
    """Return the hours of the readings that are set aside, by sensor and reason."""
    readings = screen_readings(plant, plant.read_log(rows).readings, hindsight)
    faulty = readings[readings.quality != Quality.GOOD]
    sensors = np.array([*plant.sensors])[faulty.sensor]
    found = pd.Series(np.round(faulty.end * 24).astype(int)).groupby([sensors, faulty.reasons])
    return {key: numbers.tolist() for key, numbers in found}


@given(st.integers(0, 1000), st.sampled_from([1, 2, 6]))
def test_sound_readings_are_left_alone_however_they_are_rounded(seed, decimals):
    assert sum(map(len, find_faults(make_rows(seed).round(decimals), hindsight=True).values())) <= 6


def test_values_that_are_carried_forward_count_once_and_are_not_stuck():
    rows = make_rows()
    found = find_faults(rows.assign(methane=np.repeat(rows["methane"].to_numpy()[::6], 6)), hindsight=True)
    assert list(found) == [("methane", "carried forward")] and not any(
        row % 6 == 0 for row in found["methane", "carried forward"]
    )
    assert 200 < len(found["methane", "carried forward"]) <= 250


def test_high_spikes_do_not_make_the_good_readings_after_them_look_faulty():
    rows = make_rows()
    rows.loc[rows.index[[0, 100, 101]], ["biogas", "methane"]] = [[1800, 80], [1700, 82], [1750, 85]]
    assert not find_faults(rows)


def test_a_meter_that_dies_over_two_readings_or_before_the_log_is_found():
    rows = make_rows()
    rows.loc[rows.index[100], "biogas"] = 40
    rows.loc[rows.index[101] :, "biogas"] = 0
    rows.loc[: rows.index[9], ["flow", "methane"]] = 0, 0.05
    found = find_faults(rows)
    assert found["biogas", "reads zero"] == list(range(101, 300))
    assert found["flow", "reads zero"] == found["methane", "reads zero"] == list(range(10))


def test_methane_that_falls_while_gas_leaps_is_an_upset():
    rows = make_rows().drop(columns=["CO2", "flow"]).assign(CO2=np.nan, flow=np.nan)
    rows.loc[rows.index[100] :, ["biogas", "methane"]] *= [1.8, 0.7]
    assert not find_faults(rows)


@pytest.mark.parametrize(
    ("columns", "spoil", "reason", "unseen"),
    [
        (["TS"], lambda values: 0 * values - 9999, "impossible value", 0),
        (["pH"], lambda values: 0 * values, "reads zero", 0),
        (["biogas"], lambda values: 0.001 * values, "reads zero", 0),
        (["biogas"], lambda values: 0 * values + 999, "stuck", 3),
        (["biogas"], lambda values: 0 * values + values.iloc[0], "stuck", 3),
        (["methane", "CO2"], lambda values: 0.5 * values, "air in the analyser", 0),
    ],
)
def test_each_fault_is_set_aside_with_its_reason_and_no_longer_than_it_lasts(columns, spoil, reason, unseen):
    rows = make_rows()
    rows.loc[rows.index[100:130], columns] = spoil(rows.loc[rows.index[100:130], columns])
    assert find_faults(rows) == {(name, reason): list(range(100 + unseen, 130)) for name in columns}
    assert {numbers[0] for numbers in find_faults(rows, hindsight=True).values()} == {100 + (reason == "stuck")}
    assert find_faults(rows.iloc[:110]) == {(name, reason): list(range(100 + unseen, 110)) for name in columns}


def test_air_is_found_in_the_flows_of_both_gases_while_the_gas_meter_is_stuck():
    plant = PLANT.updated(sensors={"other": {"measures": "Q_co2", "rel_std": 0.04}})
    rows = make_rows()
    rows["other"] = rows["flow"].to_numpy()[::-1] * 45 / 55
    rows.loc[rows.index[80:150], "biogas"] = rows["biogas"].iloc[79]
    rows.loc[rows.index[100:130], ["flow", "other"]] *= 0.4
    found = find_faults(rows, plant=plant)
    assert found["flow", "air in the analyser"] == found["other", "air in the analyser"] == list(range(100, 130))


def test_the_noise_in_the_flows_of_a_wet_gas_is_not_taken_for_air():
    plant = PLANT.updated(sensors={"other": {"measures": "Q_co2", "rel_std": 0.04}})
    rows = make_rows()
    rows["other"] = rows["flow"].to_numpy()[::-1] * 45 / 55
    rows["biogas"] /= 0.91
    assert not find_faults(rows, plant=plant)


def test_air_that_creeps_in_over_a_day_is_found():
    rows = make_rows()
    rows.loc[rows.index[100:125], ["methane", "CO2"]] *= np.linspace(1, 0.43, 25)[:, None]
    assert set(range(107, 125)) <= set(find_faults(rows)["methane", "air in the analyser"]) <= set(range(103, 125))


def test_a_steady_sensor_that_is_rounded_as_coarsely_as_its_error_is_not_stuck():
    rows = make_rows()
    rows["methane"] = np.where(np.arange(300) < 60, rows["methane"].round(), 55)
    assert not find_faults(rows, hindsight=True)


def test_a_hand_read_ph_that_falls_and_stays_down_is_kept():
    rows = make_rows(count=12, step="1D").assign(pH=[7.3, 7.4, 7.3, 7.2, 7.3, 7.4, 7.3, 7.0, 6.2, 6.2, 6.2, 6.2])
    assert not find_faults(rows, hindsight=True)


@pytest.mark.filterwarnings("error")
def test_a_methane_flow_that_goes_on_and_off_raises_no_warning():
    rows = make_rows(step="1min")
    rows["flow"] *= np.arange(300) % 9 < 5
    assert {sensor for sensor, _ in find_faults(rows)} == {"flow"}


def test_a_meter_that_jumps_is_not_taken_for_air():
    rows = make_rows()
    rows.loc[rows.index[100] :, "biogas"] *= 1.4
    assert not find_faults(rows)


@pytest.mark.parametrize("step", ["1h", "1D"])
def test_a_digester_that_sours_is_not_taken_for_a_fault(step):
    rows = make_rows(count=480 if step == "1h" else 20, step=step)
    rows.loc["2026-01-10":, "maize"] *= 25
    start = ao.steady_state(PLANT, {name: feed.usual for name, feed in PLANT.feeds.items()})
    truth = ao.simulate(PLANT, PLANT.read_log(rows), start)
    for name, sensor in PLANT.sensors.items():
        rows[name] *= truth[sensor.measures] * sensor.scale / LEVELS[name]
    assert truth["pH"].min() < 6 and truth["CH4"].min() < 20 and not find_faults(rows, hindsight=True)


def read_and_pool(rows):
    log = PLANT.read_log(rows)
    return log, pool_rows(PLANT, LogArrays(log.days, log.feed, screen_readings(PLANT, log.readings)))


def test_pooling_keeps_the_feed_and_shrinks_white_noise_as_it_should():
    log, (times, feed, readings) = read_and_pool(make_rows(count=6001, step="1min"))
    assert times == pytest.approx(np.arange(101) / 24) and feed.integrate(times) == pytest.approx(
        log.feed.integrate(times)
    )
    assert feed.rel_std[1:-1] == pytest.approx(0.05 / 60**0.5, rel=0.02)
    pH = readings[(readings.sensor == 2) & (readings.end > 0)]
    assert pH.end - pH.start == pytest.approx(1 / 24) and np.median(pH.scale) == 0.5
    assert np.std(pH.value) == pytest.approx(0.03 / 60**0.5, rel=0.2)
    readings = read_and_pool(make_rows(count=1001, step="12min"))[1].readings
    pH = readings[readings.sensor == 2]
    assert np.std((pH.value - 7.5) / pH.combine_std(0.03)) == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize("kind", ["on and off", "bursts", "whole m3", "tens of m3"])
def test_a_flow_that_is_uneven_from_minute_to_minute_keeps_its_mean(kind):
    rows = make_rows(count=2881, step="1min")
    minute = np.arange(2881)
    plant = PLANT.updated(sensors={"biogas": {"unit": "m3"}}) if "m3" in kind else PLANT
    rows["biogas"] = {
        "on and off": rows["biogas"] * 1.5 * (minute % 60 < 40),
        "bursts": rows["biogas"] * np.where(minute % 60 < 10, 2.0, 0.8),
        "whole m3": np.floor(minute * 100 / 60),
        "tens of m3": 10 * np.floor(minute * 10 / 60),
    }[kind]
    log = plant.read_log(rows)
    readings = pool_rows(plant, LogArrays(log.days, log.feed, screen_readings(plant, log.readings))).readings
    gas = readings[(readings.sensor == 0) & (readings.quality == Quality.GOOD) & (readings.end > 0.2)]
    assert (
        gas.value.mean() == pytest.approx(2400 * plant.sensor_scale("biogas"), rel=0.015)
        and not ao.check(plant, log).mistakes
    )


def test_an_error_that_neighbours_share_does_not_average_out():
    rows = make_rows(count=601, step="1min")
    readings = read_and_pool(rows.assign(pH=7.5 + 0.03 * np.sin(np.arange(601) / 200)))[1].readings
    assert readings.scale[readings.sensor == 2].min() > 0.99


def test_pooling_leaves_out_spikes_and_leaves_slow_rows_and_lone_readings_alone():
    rows = make_rows(count=181, step="1min").assign(TS=np.nan)
    rows.loc[rows.index[77], ["biogas", "TS"]] = 900, 8.5
    readings = read_and_pool(rows)[1].readings
    assert readings.value[readings.quality == Quality.WILD].tolist() == [900]
    assert readings[readings.sensor == 3].end.tolist() == [77 / 1440]
    log, slow = read_and_pool(make_rows(count=50, step="15min"))
    assert slow.times is log.days and slow.schedule is log.feed
