"""Rows that are given one by one, against the same rows read as a log."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.dae.data import GAP_REL_STD
from adm1opt.digester.system import DigesterSystem
from adm1opt.online.journal import Journal

STAMPS, PERIODS = st.sampled_from(["start", "end"]), st.sampled_from([None, "10min", "3h"])


def plant_with(feed, sensor=None):
    return ao.Plant.from_dict(
        {
            "digester": {"liquid_volume_m3": 100, "gas_volume_m3": 10, "temperature_c": 38},
            "feeds": {"a": {"substrate": "cattle_manure", "gaps": False, **feed}},
            "sensors": {"pH": sensor or {}},
            "log": {"missing": [-9999]},
        }
    )


def begun(plant, table):
    log = plant.read_log(table)
    return Journal.from_data(DigesterSystem.from_plant(plant), log.feed, log.readings, log.days)


def rows(count, step="1h", **columns):
    return pd.DataFrame(columns, pd.date_range("2026-03-01", periods=count, freq=step, name="time"))


@settings(max_examples=60)
@given(
    feed=st.fixed_dictionaries({"unit": st.sampled_from(["m3", "m3/d"]), "stamp": STAMPS, "period": PERIODS}),
    sensor=st.fixed_dictionaries({"averaged": st.booleans(), "stamp": STAMPS, "period": PERIODS}),
    step=st.sampled_from(["10min", "1h", "24h"]),
    seed=st.integers(0, 999),
)
def test_calls_mean_what_rows_mean_even_when_repeated(feed, sensor, step, seed):
    rng = np.random.default_rng(seed)
    feed["period"] = feed["period"] if feed["unit"] == "m3" else None
    plant, cells = plant_with(feed, sensor), rng.uniform(1, 8, (2, 40))
    cells[:, 20:-1][rng.random((2, 19)) < 0.4] = np.nan
    table = rows(40, step, a=cells[0], pH=cells[1])
    log, journal = plant.read_log(table), begun(plant, table.iloc[:20])
    for day, (_, row) in zip(log.days[20:], table.iloc[20:].iterrows(), strict=True):
        for _ in range(rng.integers(1, 3)):
            journal, holds = journal.with_row(DigesterSystem.from_plant(plant), day, row[["pH"]], row[["a"]])
            assert holds <= day
    assert journal.feeder.schedule.integrate(log.days) == pytest.approx(log.feed.integrate(log.days))
    ours, theirs = (readings[readings.end <= log.days[-1]] for readings in (journal.readings, log.readings))
    assert all(np.array_equal(getattr(ours, key), getattr(theirs, key)) for key in ("start", "end", "arrival", "value"))


def test_a_lone_rows_dose_and_average_last_until_the_next():
    plant = plant_with({"unit": "m3"}, {"averaged": True})
    journal, holds = begun(plant, rows(1, a=10.0, pH=7.0)).with_row(DigesterSystem.from_plant(plant), 0.25, {}, {})
    assert journal.feeder.schedule.integrate(np.array([0.25, 2]))[:, 0] == pytest.approx([10, 10])
    assert holds == 0 and journal.readings.end.tolist() == [0.25]


def test_a_dose_is_checked_when_it_is_given_and_can_be_corrected():
    plant = plant_with({"unit": "m3"})
    journal = begun(plant, rows(3, "24h", a=0.0, pH=7.0))
    for impossible in (5000, -0.01):
        with pytest.raises(ao.InputError, match="cannot be"):
            journal.with_row(DigesterSystem.from_plant(plant), 3, {}, {"a": impossible})
    for day, feed in ((3, {"a": 50}), (3, {"a": 5}), (4, {"a": -9999}), (5, {})):
        journal, _ = journal.with_row(DigesterSystem.from_plant(plant), day, {"pH": -9999}, feed)
    assert journal.feeder.schedule.integrate(np.array([4.0])) == pytest.approx(5) and len(journal.readings) == 3
    assert journal.feeder.schedule.regrid(np.array([4.0, 5.0])).rel_std.item() == 0.5  # a code means unknown, not zero
    journal, _ = journal.with_row(DigesterSystem.from_plant(plant), 6, {}, {"a": -0.01})
    assert journal.feeder.row.item() == 0


def test_a_missing_dose_that_is_stamped_at_its_end_is_unknown_and_not_zero():
    plant = plant_with({"unit": "m3", "stamp": "end"})
    journal, holds = begun(plant, rows(3, "24h", a=2.0, pH=7.0)).with_row(
        DigesterSystem.from_plant(plant), 3, {}, {"a": None}
    )
    days = journal.with_row(DigesterSystem.from_plant(plant), 4, {}, {"a": 1})[0].feeder.schedule.regrid(
        np.arange(1.0, 6)
    )
    assert holds == 2 and days.values[:, 0] == pytest.approx([2, 2, 1, 0])
    assert (days.rel_std[:, 0] == GAP_REL_STD).tolist() == [False, True, False, False]


def test_a_feed_that_is_not_logged_takes_no_value():
    plant = plant_with({"unit": "m3/d", "logged": False, "usual": 3})
    with pytest.raises(ao.InputError, match="logged = false"):
        begun(plant, rows(3, pH=7.0)).with_row(DigesterSystem.from_plant(plant), 1, {}, {"a": 3})
