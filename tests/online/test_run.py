import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.inference import gaussian_sum as bank

HOUR = pd.Timedelta("1h")


def give(run, table):
    """Each row as one call. Returns the last answer."""
    for stamp, row in table.iterrows():
        now = run.step(stamp, row[list(run.plant.sensors)], row[list(run.plant.feeds)])
    return now


def same(now, expected, rtol=0.0):
    row = expected if isinstance(expected, pd.Series) else expected.row
    found = now.row.drop("methane_yield")
    pd.testing.assert_series_equal(
        found, row.drop("methane_yield"), check_exact=not rtol, **{"rtol": rtol} if rtol else {}
    )


@pytest.fixture(scope="module")
def saved(short_twin, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "checkpoint"
    ao.UKF().start(short_twin.plant, short_twin.log.between(end="2026-01-06T05:00"), late="2d").save(path)
    return path


@pytest.fixture
def run(saved):
    """After the short twin's first 30 rows."""
    return ao.resume(saved)


def test_call_by_call_equals_the_whole_log(run, short_twin, short_filtered):
    same(run.now, short_filtered.table.iloc[29], rtol=1e-9)
    now = give(run, short_twin.table.iloc[30:100])
    same(now, short_filtered.table.iloc[99], rtol=1e-9)
    assert (now.time, now["FOS_TAC"], now.std["S_ac"]) == (now.row.name, now.row["FOS_TAC"], now.row["S_ac_std"])
    assert (now.nis, now.alarm_probability, now.lost) == (now["NIS"], now["alarm_probability"], False)
    assert now.innovations["sensor"].tolist() == list(run.plant.sensors) and now.incidents.empty


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"feeds": {"maize": {"unit": "t"}}, "sensors": {"biogas": {"averaged": True, "stamp": "end"}}},
        {"feeds": {"maize": {"unit": "t", "period": "2h"}}, "sensors": {"biogas": {"averaged": True, "period": "6h"}}},
        {"feeds": {"maize": {"unit": "t", "stamp": "end"}, "slurry": {"stamp": "end"}}},
        {"feeds": {"maize": {"logged": False}}, "sensors": {"biogas": {"averaged": True}}},
    ],
    ids=["doses", "periods", "stamped at the end", "not logged"],
)
def test_a_call_means_what_a_row_means(changes):
    plant = ao.example_plant().updated(**changes)
    table = ao.twin(plant, "stable_low", 0, days=1.6, step="2h").table
    whole = ao.UKF().estimate(plant, plant.read_log(table))
    run = ao.UKF().start(plant, plant.read_log(table.iloc[:14]))
    unlogged = [name for name, feed in plant.feeds.items() if not feed.logged]
    now = give(run, table.iloc[14:].assign(**dict.fromkeys(unlogged, np.nan)))
    assert now.values.to_numpy() == pytest.approx(whole.values.iloc[-1], rel=1e-4)
    assert now.std.to_numpy() == pytest.approx(whole.std.iloc[-1], rel=1e-3)


@pytest.mark.slow
@settings(max_examples=8)
@given(data=st.data())
def test_the_order_in_which_values_arrive_does_not_matter(saved, short_twin, data):
    minutes = sorted(data.draw(st.sets(st.integers(1, 600), min_size=2, max_size=6)))
    table = short_twin.table.iloc[30 : 30 + len(minutes)]
    table = table.set_axis(short_twin.table.index[29] + pd.to_timedelta(minutes, "min"))
    punctual, piecemeal, late = ao.resume(saved), ao.resume(saved), []
    give(punctual, table)
    for stamp, row in table.iterrows():
        piecemeal.step(stamp, feed=row[list(piecemeal.plant.feeds)])
        for name in data.draw(st.permutations(list(piecemeal.plant.sensors))):
            if data.draw(st.booleans()):
                piecemeal.step(stamp, {name: row[name]})
            else:
                late.append((stamp, {name: row[name]}))
    for stamp, reading in data.draw(st.permutations(late)):
        piecemeal.add_late(stamp, reading)
    same(piecemeal.now, punctual.now)


def test_a_second_update_at_one_time_counts_as_much_as_the_first_unless_it_is_a_repeat(short_twin):
    plant = short_twin.plant.without_default_doubts()  # Otherwise a reading also tells of the probe's own error.
    run = ao.UKF().start(plant, plant.read_log(short_twin.table.iloc[:30]))
    stamp, reading, other = run.now.time + HOUR, {"pH": run.now["pH"]}, {"pH": run.now["pH"] + 0.01}
    precisions = [run.step(stamp, given).std["pH"] ** -2 for given in ({}, reading, other, other)]
    first, second, repeat = np.diff(precisions) * run.plant.sensors["pH"].std ** 2
    # A reading also shifts the weights of the hypotheses, so it is worth a little more or less than its precision.
    assert 0.7 < first < 1.4 and second == pytest.approx(first, rel=0.05) and repeat == 0


@pytest.mark.slow
def test_a_late_value_lands_between_rows_and_before_a_review(short_twin):
    plant, table = short_twin.plant.updated(sensors={"VFA": {"rel_std": 0.05}}), short_twin.table.iloc[:100]
    drawn = table.index[60] + HOUR / 3
    value = short_twin.truth["VFA"].iloc[60]
    run = ao.UKF().start(plant, plant.read_log(table.assign(VFA=np.nan)))
    before, now = run.now, run.add_late(drawn, {"VFA": value})
    whole = ao.UKF().estimate(plant, plant.read_log(table, pd.DataFrame({"VFA": [value]}, [drawn])))
    same(now, whole.table.iloc[-1], rtol=1e-9)
    assert now.std["VFA"] < 0.7 * before.std["VFA"]


@pytest.mark.slow
def test_an_unknown_feed_widens_the_bands_until_it_is_told_again(tmp_path):
    """The pressure decides which run the seed draws, and these bounds were set on this one."""
    twin = ao.twin(ao.example_plant().updated(digester={"pressure_bar": 0.940035}), "low_high", seed=3, days=6)
    (run := ao.UKF().start(twin.plant, twin.log.between(end="2026-01-06T05:00"))).save(tmp_path / "run")
    known, start = ao.resume(tmp_path / "run"), run.now.time
    run.step(start + HOUR, feed={"litter": None})
    assert run.step(start + 60 * HOUR)["litter_estimated_std"] > 0.4 * run.now["litter_estimated"] > 0
    assert run.now.std["Q_gas"] > 1.1 * known.step(start + 60 * HOUR).std["Q_gas"]
    run.step(start + 61 * HOUR, feed={"litter": 5.0})
    assert run.step(start + 62 * HOUR)["litter_estimated"] == pytest.approx(5.0, rel=0.01)


@pytest.mark.slow
def test_a_live_meter_is_followed_through_an_unknown_feed_and_forecasts(short_twin):
    plant = short_twin.plant.updated(sensors={"biogas": {"averaged": True, "stamp": "end"}})
    table = short_twin.table
    run = ao.UKF().start(plant, plant.read_log(table.iloc[:26]))
    run.step(table.index[26], feed={"litter": None})
    for stamp in table.index[27:56]:
        now = run.step(stamp, {"biogas": table.loc[stamp, "biogas"], "pH": pd.NA})
    assert now["NIS_count"] == 1 and len(now.forecast(table.iloc[56:60]).table) == 4


def test_a_run_from_one_row_finds_its_prior_again_after_a_day(short_twin, short_filtered):
    run = ao.UKF().start(short_twin.plant, short_twin.plant.read_log(short_twin.table.iloc[:1]))
    now, whole = give(run, short_twin.table.iloc[1:40]), short_filtered.table.iloc[39]
    assert 0.4 < now.std["FOS_TAC"] / whole["FOS_TAC_std"] < 2.5
    assert abs(now["FOS_TAC"] - whole["FOS_TAC"]) < 2 * whole["FOS_TAC_std"]


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(short_twin, tmp_path):
    table = short_twin.table.tz_localize("Europe/Berlin")
    plant = short_twin.plant.updated(log={"zone": "Europe/Berlin"})
    unbroken = ao.UKF(limit=0.3, radius=1).start(plant, plant.read_log(table.iloc[:12]))
    for first, last in ((12, 30), (30, 45)):  # the first crosses a review
        unbroken.save(tmp_path / "checkpoint")
        resumed = ao.resume(tmp_path / "checkpoint")
        same(resumed.now, unbroken.now)
        for run in (unbroken, resumed):
            give(run, table.iloc[first:last])
            run.add_late(table.index[first - 3], {"pH": table["pH"].iloc[first]})
        same(resumed.now, unbroken.now)
    assert str(resumed.now.time.tz) == "Europe/Berlin" and [path.name for path in tmp_path.iterdir()] == ["checkpoint"]
    with pytest.raises(ao.InputError, match="give its UTC offset"):
        resumed.step("2026-10-25T02:30")


def test_a_checkpoint_of_the_first_format_still_opens(data):
    run = ao.resume(data / "checkpoint-1.npz")
    before = run.now
    now = run.step(before.time + HOUR, {"pH": before["pH"]}, {"maize": 8.0})
    assert now["Q_gas"] == pytest.approx(before["Q_gas"], rel=0.05) and now.std["pH"] < 0.02


def test_a_kill_during_a_save_leaves_the_last_checkpoint_whole(run, tmp_path):
    run.save(path := tmp_path / "checkpoint")
    script = (
        "import os, sys, time, adm1opt as ao\n"
        "run = ao.resume(sys.argv[1]); run.step('2026-01-07')\n"
        "os.fsync = lambda file: (os.ftruncate(file, 999), print('saving', flush=True), time.sleep(60))\n"
        "run.save(sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"saving"
        process.kill()
    same(ao.resume(path).now, run.now)


@pytest.mark.slow
def test_what_a_run_holds_does_not_grow(short_twin, tmp_path, monkeypatch):
    monkeypatch.setattr(bank, "REINITIALISATION_DAYS", ())
    one_hypothesis = {"parameters": ["kinetics"], "std": {"kinetics": 0.25}, "upsets": False}
    plant = short_twin.plant.updated(estimate=one_hypothesis)
    run = ao.UKF().start(plant, short_twin.log.between(end="2026-01-06"), late="1d")
    feed, sizes = short_twin.table[list(run.plant.feeds)].iloc[0], []
    for _ in range(3):
        for _ in range(10):
            for _ in range(16):
                run.step(run.now.time + 3 * HOUR, {"pH": run.now["pH"]}, feed)
            run.save(tmp_path / "checkpoint")
            run = ao.resume(tmp_path / "checkpoint")
        sizes.append((tmp_path / "checkpoint").stat().st_size)
        assert len(run._history.states) < 12
    assert max(sizes) < 1.02 * sizes[0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda run, t: run.step(t + HOUR, {"biogaz": 1.0}), "unknown sensor 'biogaz'; did you mean 'biogas'"),
        (lambda run, t: run.step(t + HOUR, feed={"maise": 1.0}), "did you mean 'maize'"),
        (lambda run, t: run.step(t + HOUR, {"pH": "7.1"}), "should be a number"),
        (lambda run, t: run.step(t + HOUR, {"pH": np.inf}), "should be a number"),
        (lambda run, t: run.step(t + HOUR, feed={"maize": -1}), "cannot be -1 t/d"),
        (lambda run, t: run.step(t + HOUR, feed={"maize": 1e9}), "cannot be 1e"),
        (lambda run, t: run.step(t + HOUR, [7.4]), "by name"),
        (lambda run, t: run.step(t - HOUR), "add_late"),
        (lambda run, t: run.step("2062-01-06"), "days after the last row"),
        (lambda run, t: run.step("yesterday"), "not a time"),
        (lambda run, t: run.step("2026-01-07T00:00+01:00"), "UTC offset"),
        (lambda run, t: run.add_late(t + HOUR, {"pH": 7}), "should lie from"),
        (lambda run, t: run.add_late(t - 40 * HOUR, {"pH": 7}), "should lie from"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(saved, run, call, cause):
    stamp = run.now.time
    with pytest.raises(ao.InputError, match=cause):
        call(run, stamp)
    same(run.step(stamp + HOUR), ao.resume(saved).step(stamp + HOUR))


def test_a_value_may_be_as_late_as_stated_and_no_later(run):
    stamp = run.step(run.now.time + 50 * HOUR).time
    assert run.add_late(stamp - 48 * HOUR, {"pH": 7.3}).time == stamp
    with pytest.raises(ao.InputError, match="see `late`"):
        run.add_late(stamp - 49 * HOUR, {"pH": 7.3})


def test_what_is_no_checkpoint_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "bent").write_bytes(whole[:90_000] + b"x" * 8 + whole[90_008:])
    np.savez(tmp_path / "pickled.npz", checkpoint=np.array([{}], dtype=object))
    np.savez(tmp_path / "newer.npz", checkpoint=np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8))
    causes = {"cut": "damaged", "bent": "damaged", "pickled.npz": "damaged", "newer.npz": "upgrade", "no": "be read"}
    for name, cause in causes.items():
        with pytest.raises(ao.InputError, match=f"{name}: .*{cause}"):
            ao.resume(tmp_path / name)
