import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from oracles import assert_honest_bands
from pyomo.dae import ContinuousSet, DerivativeVar

import adm1opt as ao
from adm1opt.inference.rts import smooth


def estimate(plant, table, **settings):
    return ao.Collocation(**settings).estimate(plant, plant.read_log(table))


@pytest.mark.parametrize("options", [{}, {"noise": 0.2}])
def test_a_linear_model_gives_the_kalman_smoother(linear_problem, options):
    problem = linear_problem(**options)
    fit, (exact, spread) = ao.Collocation(element="3h").transcribe(problem).solve(), smooth(problem)
    assert fit.values.to_numpy() == pytest.approx(exact.outputs, abs=2e-3)
    assert fit.std.to_numpy() == pytest.approx(spread.outputs, rel=1e-4)
    assert fit.parameters.loc["leak", "value"] == pytest.approx(exact.points[-1, 2], abs=2e-3)
    assert fit.covariance().loc["sum", "sum"] == pytest.approx(fit.std["sum"].iloc[-1] ** 2, rel=1e-4)


def test_control_errors_and_drift_are_weighed_as_in_the_smoother(linear_problem):
    problem = linear_problem(drift=0.01, rel_std=0.2)
    fit = ao.Collocation(element="3h").transcribe(problem).solve()
    assert np.abs(fit.trajectory.errors).max() > 0.1
    assert smooth(problem, fit.trajectory)[0].errors == pytest.approx(fit.trajectory.errors, abs=3e-3)


@pytest.mark.slow
def test_twins_of_every_mode_are_recovered_within_their_bands():
    plant, runs = ao.example_plant().updated(sensors={"VFA": {}, "TAC": {}}), []
    for mode in ("stable_low", "low_high", "oscillating", "stable_high"):
        twin = ao.twin(plant, mode, seed=11, days=20, step="3h")
        fit = ao.Collocation().estimate(twin.plant, twin.log)
        assert fit.misfit.loc[["biogas", "pH"], "sigmas"].between(0.8, 1.2).all()
        runs.append((fit.table, twin.truth))
    figures = ao.score(runs)
    assert figures["overall"] < 11 and figures["fos_tac_rmse"] < 0.04
    assert_honest_bands(runs, least=80)


@pytest.fixture
def built(short_twin, short_fit):
    return ao.Collocation().transcribe(short_fit.problem)


def test_the_model_is_pyomo_dae(built):
    m = built.pyomo
    assert isinstance(m.t, ContinuousSet) and isinstance(m.dxdt, DerivativeVar)
    assert m.t.get_discretization_info()["scheme"] == "LAGRANGE-RADAU"
    assert all(width.parent_component().mutable for width in m.width.values())
    built.solve()
    assert max(abs(row.body() - row.upper) for row in m.component_data_objects(pyo.Constraint)) < 1e-4


@pytest.mark.slow
def test_a_users_constraint_and_variable_change_the_solution(built, short_fit):
    m, limit = built.pyomo, 0.8 * short_fit["S_ac"].max()
    m.cap = pyo.Constraint(m.t, rule=lambda m, t: m.output["S_ac", t] <= limit)
    m.made = pyo.Var(initialize=1)
    m.sum_up = pyo.Constraint(expr=m.made == sum(m.width[k] * m.output["Q_ch4", k + 1] for k in m.elements))
    fit = built.solve()
    assert fit["S_ac"].max() == pytest.approx(limit, rel=0.01)
    assert fit.statistics["objective"] > short_fit.statistics["objective"]
    assert m.made.value == pytest.approx(6 * fit["Q_ch4"].mean(), rel=0.1)

    m.cap.deactivate()
    assert built.solve()["S_ac"].to_numpy() == pytest.approx(short_fit["S_ac"].to_numpy(), rel=1e-3)


def test_editing_our_own_equations_changes_the_solution(built, short_fit):
    m = built.pyomo
    for t in list(m.t)[1:]:
        m.balance["S_I", t].set_value(m.dxdt["S_I", t] == 0)
    assert built.solve()["S_I"].std() < 1e-6 < short_fit["S_I"].std()


@pytest.mark.slow
@pytest.mark.parametrize("program", ["pounce", "ipopt"])
def test_an_executable_finds_the_same_estimate(short_fit, program):
    try:
        settings = ao.Collocation(solver=program)
    except ao.InputError:
        pytest.skip(f"{program} is not installed")
    fit = settings.transcribe(short_fit.problem).solve()
    assert ao.nrmse(fit.table, short_fit.table).drop("S_cat").max() < 0.1


def test_a_failed_solve_is_never_an_estimate(short_fit):
    with pytest.raises(ao.SolverError, match="maximum iterations"):
        ao.Collocation(options={"max_iter": 1}).transcribe(short_fit.problem).solve()


def test_a_wrong_unit_is_never_an_estimate(short_twin):
    plant = short_twin.plant.updated(sensors={"biogas": {"unit": "m3/min"}})
    for rows in (20, 48):  # less and more than the day that a gas yield needs
        with pytest.raises(ao.InputError, match=r"biogas .* check its unit"):
            estimate(plant, short_twin.table.iloc[:rows])


@pytest.mark.slow
def test_spikes_are_set_aside_and_change_nothing_else(short_twin):
    spiked, clean = short_twin.table.iloc[:72].copy(), short_twin.table.iloc[:72].copy()
    for time, name, value in (("2026-01-05 20:00", "biogas", 0), ("2026-01-06 09:00", "pH", 9999)):
        spiked.loc[time, name], clean.loc[time, name] = value, np.nan
    fit, expected = estimate(short_twin.plant, spiked), estimate(short_twin.plant, clean)
    assert fit.set_aside[["sensor", "value"]].to_numpy().tolist() == [["biogas", 0], ["pH", 9999]]
    assert expected.set_aside.empty
    assert ao.nrmse(fit.table, expected.table).drop("S_cat").max() < 0.1


@pytest.mark.slow
def test_a_fault_of_some_hours_does_not_bend_the_estimate(short_twin):
    table = short_twin.table.iloc[:48].copy()
    table.loc["2026-01-05 20:00":"2026-01-05 23:00", "pH"] -= 1
    fit = estimate(short_twin.plant, table)
    assert fit.upsets.query("probability > 0.5")["subject"].tolist() == ["pH"] or len(fit.set_aside) == 4
    assert fit["pH"].to_numpy() == pytest.approx(short_twin.truth["pH"].iloc[:48], abs=0.05)


@pytest.mark.slow
def test_a_true_overload_is_followed_and_not_taken_for_spikes(short_twin):
    plant, rng = short_twin.plant, np.random.default_rng(0)
    table = short_twin.table[list(plant.feeds)].iloc[:97:2].copy()
    table.iloc[12:, 0] = 100.0
    truth = ao.simulate(plant, plant.read_log(table, sensors=False), short_twin.truth.iloc[0])
    table["biogas"], table["TS"] = (truth[q] * rng.normal(1, 0.03, len(truth)) for q in ("Q_gas", "TS"))
    table = table.assign(biogas=table["biogas"] / 24, methane=truth["CH4"], pH=rng.normal(truth["pH"], 0.03))
    fit = estimate(plant.updated(estimate={"parameters": ["kinetics"]}), table)  # So the meter is known to be true.
    assert truth["pH"].iloc[-1] < truth["pH"].iloc[0] - 0.3 and fit.set_aside.empty
    assert fit["Q_gas"].iloc[-1] == pytest.approx(truth["Q_gas"].iloc[-1], rel=0.05)
    assert fit["pH"].iloc[-1] == pytest.approx(truth["pH"].iloc[-1], abs=0.05)


def test_gas_alone_cannot_declare_a_digester_dead(short_twin):
    plant = short_twin.plant.updated(sensors={"biogas": {"unit": "m3/d"}, "pH": None, "TS": None, "methane": None})
    with pytest.raises(ao.InputError, match="units"):
        estimate(plant, short_twin.table.iloc[:48:2])


@pytest.mark.slow
def test_a_reading_of_zero_means_below_detection(short_twin):
    plant = short_twin.plant.updated(sensors={"S_cat": {}})
    assert estimate(plant, short_twin.table.iloc[:24].assign(S_cat=0.0)).misfit.loc["S_cat", "sigmas"] < 0.1


@pytest.mark.slow
def test_a_repeat_gives_the_same_numbers(short_twin, short_fit):
    pd.testing.assert_frame_equal(estimate(short_twin.plant, short_twin.table).table, short_fit.table, check_exact=True)


@pytest.mark.slow
def test_pulses_amounts_and_averages():
    small = {"liquid_volume_m3": 0.015, "gas_volume_m3": 0.003}
    feeds = {
        name: {"unit": "g", "usual": 10 * feed.usual, "rel_std": 0.01}
        for name, feed in ao.example_plant().feeds.items()
    }
    plant = ao.example_plant().updated(
        digester=small, feeds=feeds, sensors={"biogas": {"unit": "L/h", "averaged": True}}
    )
    plant = plant.updated(estimate={"parameters": ["kinetics"]})  # So the meter is known to be true.
    twin = ao.twin(plant, "stable_low", seed=2, days=4, step="30min", every={"methane": "12h", "TS": "2d"})
    fit = ao.Collocation().estimate(twin.plant, twin.log)
    assert (twin.table["maize"] > 0).sum() <= 4 and twin.truth["Q_gas"].pct_change().max() > 0.01
    assert ((fit["Q_gas"] / twin.truth["Q_gas"] - 1) ** 2).mean() ** 0.5 < 0.02
    assert fit.misfit.loc["biogas", "sigmas"] < 1.15
