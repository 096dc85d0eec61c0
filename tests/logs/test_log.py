"""What a log's rows mean."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adm1opt.errors import InputError

MONDAY = pd.Timestamp("2026-06-01")


def table(days, **columns):
    return pd.DataFrame(columns, index=MONDAY + pd.to_timedelta(np.round(np.array(days) * 1440), unit="min"))


def scada(days, **columns):
    return table(np.arange(days * 24 + 1) / 24, Q_gas=1000.0, pH=7.5, **columns)


def with_feed_keys(plant, **keys):
    return plant.updated(feeds={"slurry": keys})


def flows(log, *days):
    return log.feed.regrid(np.array([*days, np.inf])).values[:, 0].tolist()


def gap_days(log):
    return [tuple((time - MONDAY) / pd.Timedelta("1D") for time in gap) for gap in log.gaps]


def test_a_rate_holds_to_its_next_value_with_one_error(plant):
    frame = scada(2, slurry=np.nan)
    frame.iloc[[0, 24, 36], -1] = [10, 10, 20]
    feed = plant.read_log(frame).feed
    assert feed.edges.tolist() == [0, 1, 1.5, 49 / 24]
    assert (feed.values.T.tolist(), feed.record.T.tolist()) == ([[10, 10, 20]], [[0, 1, 2]])
    assert (feed.rel_std == 0.05).all()


def test_feeds_keep_their_own_records(plant):
    two = plant.updated(feeds={"water": {"substrate": "swine_manure", "unit": "m3"}})
    feed = two.read_log(scada(2, slurry=1.0), table([0, 1, 2], water=[3, 4, 5])).feed
    assert feed.record[[0, 23, 24]].tolist() == [[0, 0], [23, 0], [24, 1]]
    assert feed.values[24].tolist() == [1, 4]


@pytest.mark.parametrize(
    ("keys", "edges", "values"),
    [
        ({}, [0, 1, 2, 3, 4], [0, 6, 0, 2]),
        ({"period": "6h"}, [0, 1, 1.25, 3, 3.25], [0, 24, 0, 8]),
        ({"period": "3d"}, [0, 1, 3, 4, 6], [0, 2, 2 + 2 / 3, 2 / 3]),
        ({"stamp": "end"}, [0, 1, 2, 3], [6, 0, 2]),
        ({"stamp": "end", "unit": "t/d"}, [0, 1, 3], [6, 2]),
    ],
)
def test_periods_of_a_feed(plant, keys, edges, values):
    frame = table(range(4), slurry=[None, 6, None, 2])
    feed = with_feed_keys(plant, **{"unit": "t", **keys}).read_log(frame, sensors=False).feed
    assert feed.edges.tolist() == edges
    assert feed.values[:, 0] == pytest.approx(values)


@pytest.mark.parametrize(
    ("keys", "periods"),
    [
        ({"averaged": False}, [(0, 0), (2, 2), (9, 9)]),
        ({}, [(0, 1), (2, 3), (9, 10)]),
        ({"stamp": "end"}, [(1, 2), (8, 9)]),
        ({"period": "12h"}, [(0, 0.5), (2, 2.5), (9, 9.5)]),
    ],
)
def test_periods_of_a_reading(plant, keys, periods):
    frame = table([0, 1, 2, 9], Q_gas=[1, None, 2, 3], pH=None, slurry=1)
    log = plant.updated(sensors={"Q_gas": {"averaged": True, **keys}}).read_log(frame)
    assert list(zip(log.readings.start, log.readings.end, strict=True)) == periods
    assert log.feed.edges[-1] >= periods[-1][1]


def test_a_gap_takes_the_mean_of_the_week_before(plant):
    days = np.array([*range(10), *range(13, 20)])
    log = with_feed_keys(plant, unit="t", counter=False).read_log(table(days, slurry=days + 1, Q_gas=1, pH=7))
    assert gap_days(log) == [(10, 13)]
    assert log.feed.values[9:14, 0] == pytest.approx([10, 7, 7, 7, 14])
    assert log.feed.rel_std[9:14, 0].tolist() == [0.05, 0.5, 0.5, 0.5, 0.05]
    assert log.feed.record[9:14, 0].tolist() == [9, 10, 11, 12, 13]


def test_the_feed_is_unknown_outside_its_regular_table(plant):
    log = plant.read_log(scada(20), table(range(2, 12), slurry=range(10)))
    assert gap_days(log) == [(0, 2), (12, 20)]
    assert flows(log, 0, 15) == pytest.approx([3, 6])


def test_a_missing_day_in_an_hourly_feed_table(plant):
    frame = scada(5, slurry=np.arange(121.0))[["slurry"]]
    assert gap_days(plant.read_log(frame.drop(frame.index[48:72]), sensors=False)) == [(2, 3)]


@pytest.mark.parametrize(
    "days",
    [
        [day for day in range(26) if day % 7 < 5],
        [day + hour / 24 for day in range(20) for hour in range(6, 22)],
        [1, 2, 6, 14, 15],
        [3],
    ],
    ids=["weekdays", "daytime", "irregular", "single"],
)
@pytest.mark.parametrize("extra", [{}, {"pH": 7.5}])
def test_a_list_of_doses_has_no_gaps(plant, days, extra):
    log = with_feed_keys(plant, unit="t").read_log(scada(30), table(days, slurry=2, **extra))
    assert log.gaps == ()
    assert log.feed.integrate(np.array([30.0])).item() == pytest.approx(2 * len(days))


@pytest.mark.parametrize("days", [[0, 10], [0, 1, 2, 3, 12], list(range(0, 20, 2))])
def test_a_list_of_changes_has_no_gaps(plant, days):
    log = plant.read_log(scada(30), table(days, slurry=days))
    assert (log.gaps, flows(log, 29)) == ((), days[-1:])


def test_a_list_of_doses_with_their_solids_has_no_gaps(plant):
    doses = table([1, 3, 5, 8, 10, 12, 15], slurry=2, solids=8.0)
    assert with_feed_keys(plant, unit="t", content="solids").read_log(scada(20), doses).gaps == ()


def test_the_gaps_key_settles_it(plant):
    frame = table([*range(20), 25], slurry=6)
    assert gap_days(with_feed_keys(plant, unit="t").read_log(frame, sensors=False)) == [(20, 25)]
    assert flows(with_feed_keys(plant, unit="t", gaps=False).read_log(frame, sensors=False), 22) == [1]
    assert gap_days(with_feed_keys(plant, gaps=True).read_log(scada(9), table([0, 1], slurry=[1, 2]))) == [(2, 9)]


def test_a_slower_logging_rate_is_no_gap(plant):
    assert plant.read_log(table([*np.arange(96) / 96, *np.arange(24, 48) / 24], slurry=1, Q_gas=1, pH=7)).gaps == ()


def test_rows_outside_the_window_are_not_used(plant):
    frame = table(range(5), slurry=[-1, 1, 2, 3, 4], Q_gas=["broken", 1, 2, 3, "?"], pH=None)
    log = plant.read_log(frame, start="2026-06-02", end=MONDAY + pd.Timedelta("3D"))
    assert (log.days.tolist(), log.readings.value.tolist()) == ([0, 1, 2], [1, 2, 3])
    later = pickle.loads(pickle.dumps(log)).between("2026-06-03", None)
    assert (later.readings.end.tolist(), later.feed.values.tolist()) == ([0, 1], [[2], [3]])
    for start, message in [("2027-01-01", "no rows from"), ("01/02/2026", "not a time"), ("2026-06-02T00:00Z", "zone")]:
        with pytest.raises(InputError, match=message):
            log.between(start, None)


def test_feeds_alone_need_no_sensor_columns(plant):
    log = plant.read_log(table([0], slurry=3, pH="broken"), table([0, 0], pH=[1, 2]), sensors=False)
    assert (len(log.readings), log.sensors, log.feed.edges.tolist()) == (0, ("Q_gas", "pH"), [0, 1])


@settings(derandomize=True, max_examples=30, database=None, deadline=None)
@given(
    st.dictionaries(st.integers(0, 20_000), st.integers(0, 50), min_size=1, max_size=12),
    st.sampled_from([None, "1min", "2d"]),
)
def test_every_dose_is_fed_once(plant, doses, period):
    frame = table(np.array(list(doses)) / 1440, slurry=list(doses.values()), Q_gas=1, pH=None)
    log = with_feed_keys(plant, unit="m3", period=period, gaps=False).read_log(frame)
    assert (np.diff(log.feed.edges) > 0).all()
    assert (log.feed.values >= 0).all()
    assert log.feed.integrate(log.feed.edges[-1:]).item() == pytest.approx(sum(doses.values()))
    assert log.readings.end.tolist() == log.days.tolist()
    assert set(log.days[frame["slurry"].sort_index() > 0]) <= set(log.feed.edges)


def test_cutting_a_log_counts_each_row_once(plant):
    log = plant.read_log(table(range(5), slurry=1, Q_gas=1, pH=7))
    cut = log.between("2026-06-02").between(end="2026-06-03")
    assert {str(status): count for (_, status), count in cut.remarks.row_counts.items()} == {
        "used": 2,
        "outside start and end": 3,
    }
    assert log.remarks.row_counts.total() == 5
