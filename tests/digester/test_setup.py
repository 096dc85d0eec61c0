import numpy as np
import pytest

import adm1opt as ao
from adm1opt.adm1da.parameters import KINETICS
from adm1opt.digester import plans
from adm1opt.digester.setup import build_problem
from adm1opt.digester.system import get_plant

SLOW = ("X_PS_ch", "X_PS_pr", "X_PS_li")


def estimate(plant, table):
    return ao.Collocation().estimate(plant, plant.read_log(table))


@pytest.fixture(scope="module")
def known_kinetics(short_twin):
    """The twin's plant as if its kinetics and first solids had been measured, so that other unknowns stand out."""
    solids = {name: {"value": short_twin.truth[name].iloc[0], "rel_std": 0.02} for name in SLOW}
    return short_twin.plant.updated(prior={"state": solids}).with_values(
        {name: short_twin.plant.value(name) * f for name, f in short_twin.kinetics.items()}
    )


@pytest.mark.slow
def test_no_parameters_at_all(short_twin, short_fit, known_kinetics):
    fit = estimate(known_kinetics.updated(estimate={"parameters": []}), short_twin.table)
    assert fit.parameters.empty and fit.correlation.empty and fit.uninformed == []
    assert fit.fitted_plant() == get_plant(fit.problem)
    assert (
        ao.score([(fit.table, short_twin.truth)])["overall"]
        < 0.7 * ao.score([(short_fit.table, short_twin.truth)])["overall"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column", "change", "expected"),
    [
        ("biogas.gain", "biogas", lambda x: 1.2 * x, 1.2),
        ("pH.offset", "pH", lambda x: x - 0.3, -0.3),
    ],
)
def test_a_sensors_gain_or_offset_is_found(short_twin, known_kinetics, name, column, change, expected):
    known = {"S_hco3": {"value": short_twin.truth["S_hco3"].iloc[0], "rel_std": 0.02}}
    plant = known_kinetics.updated(estimate={"parameters": [name]}, prior={"state": known})
    found = estimate(plant, short_twin.table.assign(**{column: change(short_twin.table[column])})).parameters.loc[name]
    assert abs(found["value"] - expected) < min(3 * found["std"], abs(found["prior"] - expected) / 2)


@pytest.mark.slow
def test_a_feeds_strength_is_found(short_twin, known_kinetics):
    plant = known_kinetics.updated(feeds={"litter": {"strength": 0.75}}, estimate={"parameters": ["litter.strength"]})
    found = estimate(plant, short_twin.table).parameters.loc["litter.strength"]
    assert found["prior"] == 0.75 and abs(found["value"] - 1) < min(3 * found["std"], 0.1)


@pytest.mark.slow
def test_a_known_state_narrows_the_estimate(short_twin, short_fit):
    true = short_twin.truth["S_I"].iloc[0]
    fit = estimate(
        short_twin.plant.updated(prior={"state": {"S_I": {"value": true, "rel_std": 0.01}}}), short_twin.table
    )
    assert fit["S_I"].iloc[0] == pytest.approx(true, rel=0.01)
    assert fit.std["S_I"].iloc[0] < 0.3 * short_fit.std["S_I"].iloc[0]


@pytest.mark.slow
def test_a_known_history_narrows_the_prior(short_twin):
    feed = {"maize": 9, "manure": 10, "slurry": 10}
    unstated = short_twin.plant.updated(estimate={"parameters": ["kinetics"]})
    plant = unstated.updated(prior={"history": [{"days": 900, "feed": feed}]})
    problems = [build_problem(each, short_twin.log) for each in (plant, unstated)]
    known, unknown = (ao.EnsembleStart()(problem, 1.0).best.unread for problem in problems)
    place = problems[0].model.point_names.index("S_I")
    assert np.exp(known.mean[place]) == pytest.approx(ao.steady_state(plant, feed)["S_I"], rel=0.02)
    assert known.variance[place] < 0.05 * unknown.variance[place]


def test_the_spread_that_parameters_are_compared_with_has_seen_no_reading(short_fit):
    kinetics = short_fit.parameters.loc[list(KINETICS)]
    assert (kinetics["prior_std"] / kinetics["prior"]).to_numpy() == pytest.approx(0.25, rel=0.15)
    assert kinetics["narrowing"]["k_dis_PF"] < 0.7 < kinetics["narrowing"]["K_S_su"]


@pytest.mark.slow
def test_bands_widen_across_a_gap(short_twin, short_fit):
    table = short_twin.table.drop(short_twin.table.index[60:108])
    fit = estimate(short_twin.plant, table)
    assert fit.table.index.equals(table.index)
    assert fit.std.loc[table.index[60], "X_PF_ch"] > 1.5 * short_fit.std.loc[table.index[60], "X_PF_ch"]


def test_a_single_row_gives_an_estimate(short_twin):
    fit = estimate(short_twin.plant, short_twin.table.iloc[:1])
    assert len(fit.table) == 1 and abs(fit["pH"].iloc[0] - short_twin.truth["pH"].iloc[0]) < 0.1


def test_what_cannot_be_estimated_is_refused(short_twin, monkeypatch):
    plant, log = short_twin.plant, short_twin.log
    with pytest.raises(ao.InputError, match="no readings"):
        build_problem(plant, plant.read_log(short_twin.table, sensors=False))
    with pytest.raises(ao.InputError, match="other feeds or sensors"):
        build_problem(plant.updated(sensors={"biogas": None}), log)
    with pytest.raises(ao.InputError, match="feeds' units"):
        build_problem(plant, plant.read_log(short_twin.table.assign(slurry=10_000)))
    monkeypatch.setattr(plans, "MAX_TIMES", 100)
    with pytest.raises(ao.InputError, match="at most 100"):
        build_problem(plant, log)
