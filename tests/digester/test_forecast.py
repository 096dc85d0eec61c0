from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao

STATES = list(ao.STATES)


@pytest.fixture(scope="module")
def halfway(short_twin):
    return ao.UKF().estimate(short_twin.plant, short_twin.log.between(end="2026-01-08"))


def test_the_band_holds_what_then_happened(short_twin, halfway):
    ahead = halfway.forecast(short_twin.table.iloc[72:][list(short_twin.plant.feeds)])
    assert ahead.times.equals(short_twin.table.index[72:])
    assert ahead.values.iloc[0].to_numpy() == pytest.approx(halfway.values.iloc[-1])
    error = (ahead["Q_gas"] - short_twin.truth["Q_gas"]).dropna()
    assert (error.abs() < 3 * ahead.std["Q_gas"]).all() and (ahead.std["Q_gas"] / ahead["Q_gas"]).max() < 0.1
    assert ahead.std["Q_gas"].iloc[-1] > 1.5 * ahead.std["Q_gas"].iloc[0]


def test_any_estimate_forecasts_as_the_simulator_runs(short_twin, short_fit):
    ahead = short_fit.forecast(feed={"maize": 0}, days=2)
    lately = short_twin.table[list(short_twin.plant.feeds)].iloc[-1]
    assert ahead.table.filter(regex="_estimated$").iloc[-1].to_numpy() == pytest.approx(
        lately.mask(lately.index == "maize", 0), rel=0.15
    )
    lately = ahead.table.filter(regex="_estimated$").iloc[-1].set_axis(lately.index)
    plant = short_fit.fitted_plant()
    plan = plant.read_log(pd.DataFrame({**lately, "maize": 0.0}, ahead.times), sensors=False)
    simulated = ao.simulate(plant, plan, short_fit.values[STATES].iloc[-1])
    assert len(ahead.table) == 49 and ahead["Q_gas"].to_numpy() == pytest.approx(simulated["Q_gas"], rel=0.03)


@pytest.mark.slow
def test_an_overload_raises_the_alarm():
    twin = ao.twin(ao.example_plant().updated(sensors={"VFA": {}}), "stable_low", days=2, step="6h")
    fit, others = ao.UKF().estimate(twin.plant, twin.log), {"manure": 0, "litter": 0, "slurry": 15}
    calm, flooded = (fit.forecast(feed=others | {"maize": t}, days=15)["alarm_probability"] for t in (3, 110))
    assert calm.max() < 0.2 and flooded.iloc[0] < 0.2 and flooded.iloc[4 * 24 : 8 * 24].min() > 0.9


def test_the_feed_before_a_later_plan_is_unknown_and_rows_that_are_past_are_left_out(short_twin, halfway):
    plan = short_twin.table[list(short_twin.plant.feeds)]
    plan = plan * 0 + plan.iloc[:72].mean()
    whole, later = halfway.forecast(plan), halfway.forecast(plan.iloc[120:])
    assert (whole.times[0], later.times[0]) == (plan.index[72], plan.index[120])
    assert later.std["Q_gas"].iloc[0] > 2 * whole.std.loc[plan.index[120], "Q_gas"]


def test_a_plans_row_lasts_until_the_next_however_long(halfway):
    times = pd.to_datetime(["2026-01-08", "2026-01-09", "2026-01-10", "2026-01-11", "2026-01-21"])
    plan = pd.DataFrame({"maize": [9, 9, 9, 14, 14], "manure": 5, "litter": 0, "slurry": 10}, times)
    assert halfway.forecast(plan)["maize_estimated"].iloc[-1] == pytest.approx(14, rel=0.01)


def test_an_estimate_that_is_lost_does_not_forecast(halfway):
    with pytest.raises(ao.SolverError, match="lost track"):
        replace(halfway, extra_columns={"lost": np.ones(len(halfway.times))}).forecast()


@pytest.mark.slow
def test_a_run_forecasts_as_its_log_does(short_twin, halfway):
    run = ao.UKF().start(short_twin.plant, halfway.problem.system.log)
    one, other = (source.forecast(feed={"maize": 10}, days=1).table for source in (run.now, halfway))
    assert np.allclose(one[STATES], other[STATES], rtol=1e-6)


def test_what_cannot_be_forecast_is_refused(short_twin, halfway):
    plan = short_twin.table
    for arguments, cause in [
        ({"plan": plan.iloc[:10]}, "nothing to forecast"),
        ({"plan": plan.drop(columns="maize")}, "maize"),
        ({"plan": plan.tz_localize("UTC")}, "UTC offsets"),
        ({"plan": plan.shift(9000, freq="D")}, "at most"),
        ({"plan": plan, "feed": {}}, "not both"),
        ({"feed": {"maise": 1}}, "did you mean 'maize'"),
        ({"days": 0}, "days"),
        ({"days": "7d"}, "days"),
        ({"plan": plan, "days": 3}, "not both"),
    ]:
        with pytest.raises(ao.InputError, match=cause):
            halfway.forecast(**arguments)
