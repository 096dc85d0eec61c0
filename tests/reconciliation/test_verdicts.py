import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.adm1da.acid_base import Solution
from adm1opt.dae.equations import NUMPY
from adm1opt.digester.system import DigesterSystem
from adm1opt.inference.noise import Upset
from adm1opt.reconciliation import reconcile as module
from adm1opt.reconciliation.checks import compute_residuals
from adm1opt.reconciliation.comparison import MethodResult
from adm1opt.reconciliation.physics import check_physics
from adm1opt.reconciliation.result import FOLDER
from adm1opt.reconciliation.verdict import explain_log, reach_verdict

pytestmark = pytest.mark.slow

HOSTILE = '<script>alert(1)</script> $\\frac$ "x"'


class Failing:
    def estimate(self, plant, log):
        raise ao.SolverError("no luck")


@pytest.fixture(scope="module")
def fits(short_fit):
    return {"nlp": short_fit, "smoother": ao.UKFSmoother().solve(short_fit.problem)}


@pytest.fixture(scope="module")
def clean(fits):
    return ao.reconcile(fits)


@pytest.fixture
def check(short_twin, clean, monkeypatch):
    """Reconcile on the clean log, whose diagnosis is known already."""
    monkeypatch.setattr(module, "_diagnose", lambda *_: (clean.reference.problem, clean.diagnosis))
    return lambda methods: ao.reconcile(short_twin.plant, short_twin.log, methods)


def list_causes(check):
    return [(finding.cause, finding.names) for finding in check.findings]


def test_a_clean_twin_agrees_and_its_fusion_is_accurate(clean, fits, short_twin):
    assert clean.agree and not clean.left_out and clean.weights.sum(axis=1).to_numpy() == pytest.approx(1)
    fused, *each = (ao.score([(result.table, short_twin.truth)]) for result in (clean, *fits.values()))
    assert fused["overall"] < 1.1 * max(score["overall"] for score in each)
    assert min(score["coverage"] for score in each) <= fused["coverage"]
    assert (clean["S_ac_std"] < 1.6 * np.maximum(*(fit["S_ac_std"] for fit in fits.values()))).all()


def test_an_agreement_says_what_a_stated_drift_can_hide(clean, fits, short_twin):
    plant = short_twin.plant.updated(feeds={"manure": {"drift": 0.03}})
    problem = fits["nlp"].problem.replace(system=DigesterSystem.from_plant(plant, short_twin.log))
    notes = reach_verdict(clean.diagnosis, problem, clean.checks, clean.distances, []).notes
    assert any("lets manure drift" in note for note in notes) and "drift" not in str(clean)


def test_the_fused_state_keeps_the_charge_balance_and_the_equilibria(clean):
    c = clean.table
    water = Solution.from_temperature(313.15, 10 ** -clean["pH"], NUMPY)
    assert water.imbalance(c).abs().max() < 1e-9
    assert c["S_ac_ion"].to_numpy() == pytest.approx(c["S_ac"] * water.base_share("S_ac"))
    assert c["p_total"].to_numpy() == pytest.approx(c[["p_h2", "p_ch4", "p_co2"]].sum(axis=1))
    assert c["FOS_TAC"].to_numpy() == pytest.approx(c["VFA"] / c["TAC"])


def test_the_sensors_see_gas_and_not_the_sugars_kinetics(clean):
    assert clean.narrowing["Q_gas"] < 0.4 and "K_S_su" in clean.unseen and "pH" not in clean.unseen


def test_a_table_fuses_as_its_estimate_does(check, clean, fits, tmp_path):
    fits["smoother"].to_csv(tmp_path / "smoother.csv")
    again = check(fits | {"smoother": tmp_path / "smoother.csv"})
    assert again.agree and np.isnan(again.gaps["smoother"])
    pd.testing.assert_frame_equal(again.table, clean.table, rtol=1e-5)
    # A table holds no calibration of the sensors, so it is given another method's.
    pd.testing.assert_frame_equal(again.readings[["count", "NIS"]], clean.readings[["count", "NIS"]], rtol=0.01)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda table: table.filter(regex="^(?!.*_std$)"), "uncertainty"),
        (lambda table: table.assign(S_ac_std=0.0), "uncertainty"),
        (lambda table: table.assign(pH_std=np.nan), "uncertainty"),
        (lambda table: table.iloc[::2], "time stamps"),
        (lambda table: table.shift(1, "min"), "none of the log's times"),
        (lambda table: table.tz_localize("UTC"), "UTC offsets"),
    ],
)
def test_no_uncertainty_or_other_times_are_never_fused(check, fits, spoil, reason):
    done = check({"nlp": fits["nlp"], "other": spoil(fits["smoother"].table)})
    assert reason in done.left_out["other"] and list(done.weights) == ["nlp"]
    assert not done.agree and list_causes(done)[-1][0] == "methods"


def test_a_causal_estimate_is_compared_but_kept_apart(check, fits, short_filtered):
    done = check({"nlp": fits["nlp"], "ukf": short_filtered})
    assert ("nlp", "ukf") in done.distances and "causal" in done.left_out["ukf"]
    twice = check({"ukf": short_filtered, "again": short_filtered.table})
    assert list(twice.weights) == ["ukf", "again"] and list_causes(twice) == [("methods", ("ukf", "again"))]
    assert check({"nlp": fits["nlp"], "fused": twice.table}).checks["fused"].result.is_causal


def test_tables_that_miss_a_sound_log_are_to_blame_even_if_they_agree(check, fits):
    done = check({"nlp": fits["nlp"]} | {name: fits["nlp"].table.assign(TS=5.0) for name in "ab"})
    assert list_causes(done) == [("estimator", ("a",)), ("estimator", ("b",))] and list(done.weights) == ["nlp"]


def test_a_wrong_model_is_blamed_with_or_without_its_plant(check, fits, short_twin):
    wrong = short_twin.plant.updated(digester={"liquid_volume_m3": 2200}, estimate={"parameters": ["kinetics"]})
    fit = ao.UKFSmoother().estimate(wrong, wrong.read_log(short_twin.table))
    for result in (fit, fit.table):
        done = check({"wrong": result} | fits)
        assert list_causes(done) == [("estimator", ("wrong",))] and "wrong" not in done.weights
    assert "digester.liquid_volume_m3" in ao.reconcile({"wrong": fit} | fits).findings[0].text


def test_the_odd_one_of_three_is_blamed_and_one_of_two_is_not(check, fits):
    table = fits["nlp"].table.copy()
    table.loc["2026-01-08":, ["X_c4", "X_c4_std"]] *= [0.02, 0.002]
    done = check(fits | {"odd": table})
    assert list_causes(done) == [("estimator", ("odd",))] and done.findings[0].since == pd.Timestamp("2026-01-08")
    assert "X_c4" in done.findings[0].text
    assert list_causes(check({"nlp": fits["nlp"], "odd": table})) == [("methods", ("nlp", "odd"))]


def test_the_balances_close_on_the_truth_and_show_a_leak(short_fit, short_twin):
    truth = short_twin.truth
    assert check_physics(MethodResult("truth", truth), short_fit).closure["overall"].abs().max() < 2
    leaking = truth.assign(X_I=truth["X_I"] * np.linspace(1, 0.9, len(truth)))
    assert set(check_physics(MethodResult("leak", leaking), short_fit).open_balances.index) == {
        "COD",
        "carbon",
        "nitrogen",
    }
    assert list(
        check_physics(MethodResult("salty", truth.assign(S_an=truth["S_an"] + 0.03)), short_fit).open_balances.index
    ) == ["charge"]


@pytest.mark.parametrize(("column", "factor", "cause"), [("biogas", 1.3, "sensor"), ("maize", 0.5, "feed")])
def test_a_planted_fault_is_named_with_its_time_and_size(short_twin, column, factor, cause):
    table = short_twin.table.copy()
    begun = pd.Timestamp("2026-01-08")
    table.loc[begun:, column] *= factor
    done = ao.reconcile(short_twin.plant, short_twin.plant.read_log(table), {"ukf-smoother": None})
    assert list_causes(done)[0] == (cause, (column,)) and abs(done.findings[0].since - begun) < pd.Timedelta(hours=12)
    fit = done.estimates["ukf-smoother"]
    if cause == "sensor":
        found = fit.readings.query("sensor == 'biogas'")["fitted"] * 24 / fit["Q_gas"]
    else:
        found = 1 / fit.parameter_paths["maize.strength"]
    assert found.iloc[-1] / found.iloc[0] == pytest.approx(factor, rel=0.2)


def test_a_failed_method_is_named_and_leaves_no_old_table(check, fits, tmp_path):
    FOLDER.write(tmp_path, {"broken.csv": "old"}, {"format": 1, "provenance": {}})
    done = check({"broken": Failing(), HOSTILE: fits["nlp"], "smoother": fits["smoother"]})
    done.save(tmp_path)
    assert done.agree and "broken is left out: it failed: no luck" in repr(done)
    verdict = json.loads((tmp_path / "verdict.json").read_text(), parse_constant=pytest.fail)
    assert verdict["agree"] is True and verdict["methods"]["broken"]["table"] is None
    tables = {"reconciled.csv", "smoother.csv", verdict["methods"][HOSTILE]["table"]}
    assert {path.name for path in tmp_path.glob("*.csv")} == tables

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in dict(tags) and "&lt;script&gt;" in page
    assert all(values[key].startswith("data:") for _, values in tags for key in values.keys() & {"src", "href"})
    headings = re.findall("<h[12]>(.*?)[:<]", page)
    assert "The methods agree" in page and "It does not show that they are right" in page
    assert headings[:7] == [
        done.health.headline,
        "Methane",
        "FOS/TAC",
        "Feed",
        "Sensors against the fit",
        "States",
        "Parameters against their prior",
    ]


def test_when_every_method_fails_nothing_passes_for_an_estimate(check, fits, monkeypatch, tmp_path):
    monkeypatch.setattr(module, "initialise", lambda *_: fits["nlp"].problem)
    FOLDER.write(tmp_path, {"reconciled.csv": "old"}, {"format": 1, "provenance": {}})
    done = check({"broken": Failing()})
    done.save(tmp_path)
    assert not done.agree and {path.name for path in tmp_path.iterdir()} == {"report.html", "verdict.json"}
    with pytest.raises(ao.SolverError, match="no estimate"):
        done["pH"]


def test_bad_arguments_and_tables(check, fits, short_twin):
    table = fits["nlp"].table
    for call, message in (
        (lambda: ao.reconcile({}), "by name"),
        (lambda: ao.reconcile(short_twin.plant), "needs its log"),
        (lambda: ao.reconcile({"a": table}), "plant and a log"),
        (lambda: check({"colocation": None}), "did you mean"),
        (lambda: check({"a": table.assign(S_su=-1e-3)}), "S_su .* is not above 0"),
        (lambda: check({"a": fits["nlp"].forecast(days=0.1)}), "forecast"),
        (lambda: check({"a": ao.UKF}), "should be an estimator"),
        (lambda: check({"a": table.drop(columns="X_ac")}), "X_ac"),
        (lambda: check({"a": table.assign(pH=table["pH"].shift())}), "pH is empty"),
    ):
        with pytest.raises(ao.InputError, match=message):
            call()


def test_readings_that_were_set_aside_count_as_evidence(short_twin):
    table = short_twin.table.iloc[:49].copy()
    table.loc[table.index[30] :, "biogas"] = 0
    done = ao.reconcile(short_twin.plant, short_twin.plant.read_log(table), {"ukf-smoother": None})
    assert list_causes(done)[0] == ("sensor", ("biogas",)) and done.findings[0].since == table.index[30]
    assert "reads zero (19)" in done.findings[0].text and not done.diagnosis.upsets


@pytest.mark.parametrize(
    ("upset", "finding", "words"),
    [
        (("sensor", "biogas", "biogas.wander", -46), ("sensor", ("biogas",)), "biogas reads about 50% too low, or gas"),
        (("sensor", "pH", "pH.wander", 20), ("sensor", ("pH",)), "pH reads about 0.3 too high"),
        (("feed", "maize", "maize.strength", -0.69), ("feed", ("maize",)), "as if it got 0.5 times the maize"),
        (("inhibition", "", "methanogen_trend", -0.1), ("upset", ("inhibition",)), "the methanogens are inhibited"),
        (("temperature", "", "temperature_trend", -1), ("upset", ("temperature",)), "the tank is cooling"),
    ],
)
def test_each_kind_of_upset_is_put_into_words_with_its_rival(clean, upset, finding, words):
    rival = Upset("load", "", 2.0, 6.0, 0.2, "lasting_load", 3.0)
    diagnosis = replace(clean.diagnosis, upsets=(Upset(*upset[:2], 1.0, 6.0, 0.8, *upset[2:]), rival))
    (found,) = explain_log(diagnosis, clean.reference.problem, [])
    assert found[:3] == (*finding, pd.Timestamp("2026-01-06")) and words in found.text
    assert "(probability 80%)" in found.text and "may also be that organic matter has come in" in found.text


@pytest.mark.parametrize(("names", "cause"), [(["biogas"], "sensor"), (["biogas", "pH"], "model")])
def test_one_sensor_that_keeps_being_missed_is_at_fault_and_of_several_the_model_is(clean, names, cause):
    innovations = clean.diagnosis.innovations
    biased = innovations.assign(sigmas=innovations["sigmas"] + 2 * innovations["sensor"].isin(names))
    (found,) = explain_log(replace(clean.diagnosis, innovations=biased), clean.reference.problem, [])
    assert (found.cause, set(found.names)) == (cause, set(names))


def test_an_estimate_of_a_model_that_is_no_plant_is_refused(linear_problem, short_twin, tmp_path):
    fit = ao.UKF().solve(linear_problem())
    with pytest.raises(ao.InputError, match=r"mine: .* only a plant's can be reconciled"):
        ao.reconcile({"mine": fit, "again": fit})
    with pytest.raises(ao.InputError, match=r"mine: .* only a plant's can be reconciled"):
        ao.reconcile(short_twin.plant, short_twin.log, {"mine": fit})
    for log in (None, short_twin.log):
        with pytest.raises(ao.InputError, match="estimate of a plant"):
            ao.report(fit, tmp_path / "report.html", log)


def test_a_table_of_one_row_is_held_against_the_readings_at_its_time(short_fit):
    table = short_fit.table.iloc[:1]
    residuals = compute_residuals(MethodResult("table", table), short_fit)
    assert residuals.query("sensor == 'pH'")["fitted"].tolist() == pytest.approx(
        (table["pH"] + short_fit.parameters.loc["pH.offset", "value"]).tolist(), abs=1e-4
    )


@pytest.mark.parametrize(("count", "causes"), [(2, []), (3, ["sensor"])])
def test_a_sensor_is_at_fault_once_three_of_its_readings_are_set_aside(clean, count, causes):
    set_aside = pd.DataFrame({"sensor": "pH", "reason": "stuck"}, clean.reference.times[:count])
    found = explain_log(replace(clean.diagnosis, set_aside=set_aside), clean.reference.problem, [])
    assert [finding.cause for finding in found] == causes


def test_a_filters_report_needs_no_second_pass_through_the_log(short_filtered, monkeypatch, tmp_path):
    monkeypatch.setattr(module, "initialise", None)
    check = ao.report(short_filtered, tmp_path / "report.html")
    assert check.agree and len(check.diagnosis.innovations) == len(short_filtered.readings)


@pytest.mark.parametrize(("limit", "grade", "colour"), [(0.01, "bad", "no"), (5.0, "good", "yes")])
def test_the_headline_is_the_digesters_condition_even_if_all_agree(fits, limit, grade, colour):
    check = ao.reconcile(fits, limit=limit)
    assert check.agree and check.health.grade == grade and repr(check).startswith(check.health.headline)
    assert re.search(r'<section class="verdict (\w+)">\s*<h1>The digester is', check.page())[1] == colour
