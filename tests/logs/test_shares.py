"""Feeds that are logged as shares of a total."""

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao

PLAIN = ao.example_plant().updated(feeds={"manure": None, "litter": None})
SHARED = PLAIN.updated(feeds={"maize": {"total": "all"}, "slurry": {"total": "all"}})
TIMES = pd.date_range("2026-01-01", periods=4, name="time")


def read(plant, **columns):
    return plant.read_log(pd.DataFrame(columns, TIMES), sensors=False)


@pytest.mark.parametrize(
    "shares",
    [
        {"maize": [0.25, 0.25, 0, 0.5], "slurry": [0.75, 0.75, 1, 0.5]},
        {"maize": [25, 25, 0, 50], "slurry": [75, 75, 100, 50]},
        {"maize": ["25%", "25 %", "0%", "50%"], "slurry": ["75%", "75 %", "100%", "50%"]},
        {"maize": [25, None, None, 50], "slurry": [75, None, 100, 50]},
    ],
)
def test_shares_give_the_log_of_the_feeds_themselves(shares):
    log = read(SHARED, all=[40, 48, 30, 20], **shares)
    plain = read(PLAIN, maize=[10, 12, 0, 10], slurry=[30, 36, 30, 10])
    assert log.feed.values == pytest.approx(plain.feed.values) and not log.notes


@pytest.mark.parametrize(
    "columns", [{"all": [40, "#N/A", 40, 40]}, {"all": [40, None, 40, 40]}, {"maize": [0.25, "#N/A", 0.25, 0.25]}]
)
def test_an_unknown_total_or_share_is_a_gap(columns):
    assert read(SHARED, **{"all": 40, "maize": 0.25, "slurry": 0.75} | columns).gaps == ((TIMES[1], TIMES[2]),)


def test_shares_that_do_not_add_up_are_noted_or_refused():
    assert "less than 1" in read(SHARED, all=40, maize=0.25, slurry=0.5).notes[0]
    with pytest.raises(ao.InputError, match=r"row 3: all .* add up to more than 100"):
        read(SHARED, all=40, maize=[25, 25, 52, 25], slurry=75)


def test_shares_need_their_total_in_the_same_table():
    tables = (pd.DataFrame(columns, TIMES) for columns in ({"maize": 25, "slurry": 75}, {"all": np.arange(40, 44)}))
    with pytest.raises(ao.InputError, match="has shares of all, so it also needs 'all'"):
        SHARED.read_log(*tables, sensors=False)
