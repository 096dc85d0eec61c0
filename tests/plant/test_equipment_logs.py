"""Engines, pumps and tank levels as plants really log them."""

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.digester.plans import read_plan

HOURS = np.arange(240)
DAYTIME = HOURS % 24 >= 8


def read(plant, **columns):
    """Return ten days of a log in hourly rows."""
    usual = {"maize": 11, "slurry": 20, "recirculation": 12, "chp": 220.0, "level": [40, 50, 60, 50] * 60}
    times = pd.date_range("2026-01-01", periods=len(HOURS), freq="h", name="time")
    return plant.read_log(pd.DataFrame(dict.fromkeys(plant.sensors) | usual | columns, times))


def list_mistakes(plant, **columns):
    return ao.check(plant, read(plant, **columns)).mistakes


@pytest.mark.parametrize("factor", [24, 1 / 24])
def test_power_in_the_wrong_unit_is_found(site, factor):
    assert not list_mistakes(site)
    assert "chp" in list_mistakes(site, chp=220 * factor)[0]


def test_an_error_code_is_not_taken_for_power(site):
    assert not list_mistakes(site, chp=np.where(DAYTIME, 330, 0))
    (mistake,) = list_mistakes(site, chp=np.where(HOURS == 30, 9999, 220))
    assert "from 2026-01-02T06:00:00, chp gives 45 times" in mistake


def test_a_daily_energy_in_an_hourly_log_needs_its_period(site):
    energy = np.where(HOURS % 24 == 0, 5280, np.nan)
    with pytest.raises(ao.InputError, match=r"chp .* is an energy, but most rows have none.*period"):
        read(site.updated(engines={"chp": {"unit": "kWh"}}), chp=energy)
    assert not list_mistakes(site.updated(engines={"chp": {"unit": "kWh", "period": "1d"}}), chp=energy)


@pytest.mark.parametrize("unit", ["kW", "kWh"])
def test_an_engine_that_is_blank_each_night_but_never_zero_is_asked_about(site, unit):
    plant = site.updated(engines={"chp": {"unit": unit}})
    power = np.where(DAYTIME, 330, np.nan)
    with pytest.raises(ao.InputError, match=r"chp .* is blank time and again, but never zero"):
        read(plant, chp=power)
    log = read(plant.updated(engines={"chp": {"blank": "zero"}}), chp=power)
    assert log.feed.select(["chp"]).initial_mean(10) == pytest.approx(220)


@pytest.mark.parametrize("unit", ["kW", "kWh"])
def test_an_engine_that_is_blank_once_is_unknown_there(site, unit):
    log = read(site.updated(engines={"chp": {"unit": unit}}), chp=np.where(HOURS // 6 == 8, np.nan, 220))
    assert log.gaps == ((log.times[48], log.times[54]),)


def test_an_energy_that_is_written_afterwards_is_unknown_until_then(site):
    plant = site.updated(engines={"chp": {"unit": "kWh", "period": "1d", "stamp": "end"}})
    log = read(plant, chp=np.where(HOURS % 24 == 0, 5280 * (HOURS != 48), np.nan))
    assert log.gaps == ((log.times[216], log.times[-1]),)
    assert log.feed.select(["chp"]).average(np.array([0, 1, 9]), np.array([1, 2, 10]))[:, 0] == pytest.approx(
        [220, 0, 220]
    )


def test_a_pump_may_not_empty_a_tank_that_is_taken_to_be_full(site):
    spreading = site.updated(streams={"recirculation": {"to": "outside"}})
    pumped = np.where(HOURS // 24 == 5, 900, 0)
    assert not list_mistakes(spreading)
    assert "more from post than comes in" in list_mistakes(spreading, recirculation=pumped)[0]
    assert not list_mistakes(spreading.updated(tanks={"post": {"min_fill": 0.2}}), recirculation=pumped)


def test_a_height_is_not_taken_for_a_level_in_percent(site):
    assert "never more than 5% full" in list_mistakes(site.updated(tanks={"post": {"logged_level": "h"}}), h=5.4)[0]
    level = {"column": "h", "unit": "m", "full": 6}
    assert not list_mistakes(site.updated(tanks={"post": {"logged_level": level}}), h=5.4)


@pytest.mark.slow
def test_a_tank_starts_at_its_first_logged_level_and_a_lone_spike_does_not_drain_it(site):
    plant = site.updated(tanks={"post": {"logged_level": "fill"}})
    fill = np.select([HOURS < 48, HOURS == 100], [np.nan, 8], 60)
    volume = ao.simulate(plant, read(plant, fill=fill))["post.V_liquid"]
    assert volume.to_numpy() == pytest.approx(0.6 * 1800, rel=0.02)


def test_a_plan_whose_engine_is_headed_otherwise_is_refused(site):
    times = pd.date_range("2026-01-11", periods=3, name="time")
    plan = pd.DataFrame({"maize": 11, "slurry": 20, "chp power": 0}, times)
    with pytest.raises(ao.InputError, match="has 'chp power' but no column 'chp'"):
        read_plan(site, plan)
    assert read_plan(site, plan.drop(columns="chp power")).times.equals(times)
